from playwright.sync_api import expect

from tests.support.browser import PHONE, check_page, new_page


def test_the_reference_is_browsed_without_signing_in(browser, server):
    permissions = ["clipboard-read", "clipboard-write"]
    with new_page(browser, base_url=server.origin, permissions=permissions) as page:
        page.goto("/api/v1/docs/")
        check_page(page, "api")
        page.get_by_role("table").get_by_role("link", name="Models", exact=True).click()
        adding = page.locator("#models_create")
        expect(adding).to_contain_text("targets[].backend string required")
        adding.get_by_role("button", name="Copy").click()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied.startswith(f"curl {server.origin}/api/v1/tenants/-/models/ ")
        check_page(page, "api-models")
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size(PHONE)
        page.goto("/api/v1/docs/?resource=policies")
        page.locator("#policies_create").get_by_text("kind: budget").first.click()
        check_page(page, "api-policies-phone")
