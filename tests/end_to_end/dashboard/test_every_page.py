"""Every page in Chromium, full and empty: nothing serious for axe, no failed script, no user's markup."""

import re

import pytest

from tests.support.browser import DESK, PHONE, check_page, new_page
from tests.support.furnished import MARKUP
from tests.support.server import Install

ACCOUNT_PAGES = {
    None: ["login/", "password/reset/", "signup/", "inactive/", "link/", "invitation/", "nowhere/"],
    "owner": ["", "logout/", "password/set/", "authenticator/add/", "passkeys/add/"],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Install(tmp_path_factory.mktemp("furnished"), COUNTERSIGN_PRIVATE_NETWORKS="") as install:
        # The address is private, so nothing is ever sent there.
        furnished = install.furnish("http://127.0.0.1:9", 150, MARKUP)
        server = install.serve()
        yield server, furnished
        assert "Traceback" not in server.log


def pages_of(furnished):
    yield from ((each["title"], each["url"], each["who"]) for each in furnished["visits"] if each["is_page"])
    yield from [("tenants", "/", "owner"), ("api reference", "/api/v1/docs/", None)]
    for who, paths in ACCOUNT_PAGES.items():
        yield from ((f"account {path}", f"/accounts/{path}", who) for path in paths)


def check(browser, site, look, wanted, **options):
    (server, furnished), faults = site, []
    with new_page(browser, base_url=server.origin, **options) as page:
        for title, url, who in pages_of(furnished):
            if wanted(title):
                page.context.clear_cookies()
                if who:
                    name, value = furnished["headers"][who]["Cookie"].split("=")
                    page.context.add_cookies([{"name": name, "value": value, "url": server.origin}])
                page.goto(url)
                try:
                    check_page(page, f"{look}-{re.sub(r'[^a-z0-9]+', '-', title)}")
                    assert not page.locator("marquee").count(), f"{title} shows markup"
                except AssertionError as fault:
                    faults.append(str(fault))
    assert not faults, "\n".join(faults)


def test_the_dashboards_pages_when_full(browser, site):
    check(browser, site, "light", lambda title: re.fullmatch(r"\w+", title))


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "viewport"), [("light", DESK), ("dark", PHONE)], ids=["desk", "phone"])
def test_every_page(browser, site, scheme, viewport):
    check(browser, site, scheme, lambda title: True, color_scheme=scheme, viewport=viewport)
