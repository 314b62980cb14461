"""Writing a policy in a real browser: rows, a mistake, a trial and the link to its example."""

from playwright.sync_api import expect

from tests.support.browser import check_page


def test_an_admin_builds_a_rule_from_rows_and_tries_it(new_tenant, scripted, visit_as):
    shop = scripted()
    shop.add("refund")
    tenant = new_tenant({"shop": shop})
    client = tenant.client(headers={"X-Countersign-Session": "ticket-7"})
    for amount, currency in ((20, "EUR"), (900, "EUR"), (5, "BTC")):
        client.call("shop__refund", {"amount": amount, "currency": currency})

    page = visit_as(tenant, "admin")
    page.goto("policies/new/")
    page.get_by_role("link", name="Only small refunds").click()
    rules = page.get_by_role("group", name="Rule", exact=True)
    rules.first.get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Add rule").click()
    page.keyboard.type("currency")
    rules.last.get_by_label("Test").select_option(label="is one of")
    expect(rules.last.get_by_label("Value")).to_be_hidden()
    page.get_by_role("button", name="Try on past sessions").click()
    expect(rules.last).to_contain_text("This is required.")

    rules.last.get_by_label("Texts").fill("EUR\nUSD")
    page.get_by_role("button", name="Try on past sessions").click()
    examples = page.locator("#trial tbody tr")
    expect(examples).to_have_count(2)
    expect(page.locator(".errorlist")).to_have_count(0)
    check_page(page, "policy-tried")
    with page.context.expect_page() as opened:
        examples.last.get_by_role("link").click()
    expect(opened.value.locator(":target")).to_contain_text("900")

    page.get_by_role("button", name="Add policy").click()
    page.wait_for_url("**/policies/")
    amount, currency = {"type": "number", "minimum": 0, "maximum": 500}, {"enum": ["EUR", "USD"]}
    saved = tenant.rest.get("policies/small-refunds/").json()
    assert saved["schema"] == {"properties": {"amount": amount, "currency": currency}}
