"""A real browser on a real server, with a fresh tenant for each test."""

from contextlib import ExitStack

import pytest

from tests.support.browser import chromium, new_page


# Not for the whole run: while Playwright is on, its thread has an event loop, and Django refuses queries.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit_as(browser):
    """visit_as(tenant, "admin") is a page signed in as a new member of that role, at the tenant's start."""
    with ExitStack() as stack:

        def visit(tenant, role, **options):
            email, origin = f"{role}@{tenant.slug}.example.com", tenant.servers[0].origin
            if tenant.rest.get(f"members/{email}/").status_code == 404:
                tenant.add("members", email=email, role=role)
            page = stack.enter_context(
                new_page(browser, base_url=f"{origin}/tenants/{tenant.slug}/", **options)
            )
            page.goto(tenant.operator.run("sign_in_link", "--email", email, "--url", origin))
            page.get_by_role("button", name="Sign in").click()
            page.wait_for_url("**/tenants/**")
            return page

        yield visit
