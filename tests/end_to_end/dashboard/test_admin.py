"""The switch, the settings and the admin, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, check_page, new_page
from tests.support.operators import operator_link
from tests.support.server import standard_config


@pytest.fixture
def tenant(new_tenant, provider):
    config = standard_config(provider.url)
    return new_tenant(config["backends"], models=config["models"])


def test_an_admin_suspends_the_tenant_and_resumes_it(tenant, visit_as):
    page, agent = visit_as(tenant, "admin"), tenant.agent()
    page.goto("settings/")
    page.get_by_label("Reason").fill("A provider's key leaked.")
    page.get_by_role("button", name="Suspend tenant").click()
    expect(page.locator("#suspended")).to_contain_text("is suspended")
    assert agent.chat().status_code == 403
    tenant.add("suspensions", agent="other-bot", reason="It answers wrongly.")
    page.reload()
    check_page(page, "settings-suspended")
    page.get_by_role("button", name="Resume tenant").click()
    expect(page.locator("#suspended")).to_be_hidden()
    assert agent.chat().status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize(
    "look",
    [{"color_scheme": "light"}, {"color_scheme": "dark"}, {"viewport": PHONE}],
    ids=["light", "dark", "phone"],
)
def test_each_kind_of_admin_page_has_nothing_serious_for_axe(tenant, browser, install, request, look):
    origin, session = tenant.servers[0].origin, tenant.agent().chat().headers["x-countersign-session-id"]
    ((pk,),) = install.sql(f"SELECT id FROM tenants_tenant WHERE slug = '{tenant.slug}'")
    paths = ["", "tenants/tenant/", f"tenants/tenant/{pk}/change/", f"tenants/tenant/{pk}/delete/"]
    paths += ["gateway/session/", f"gateway/session/{session}/change/", "gateway/event/", "gateway/mail/"]
    paths += [
        f"tenants/{model}/add/" for model in ("suspension", "backend", "modelroute", "agentkey", "issuer")
    ]
    paths += [
        "tenants/policy/add/",
        "tenants/policy/add/?kind=budget",
        "tenants/user/",
        "tenants/agent/?q=bot",
    ]
    with new_page(browser, **look) as page:
        page.goto(operator_link(tenant))
        page.get_by_role("button", name="Sign in").click()
        for number, path in enumerate(paths):
            assert page.goto(f"{origin}/admin/{path}").ok
            check_page(page, f"admin-{request.node.callspec.id}-{number}")
