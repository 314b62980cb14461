import json

from playwright.sync_api import expect

from tests.support.browser import PHONE, check_page
from tests.support.mcp_client import text_of

ARGUMENTS = {"amount": 900, "note": "<script>document.title = 'ran'</script>\u202eevil" + "x" * 200}


def test_the_inbox_is_live_and_a_reason_being_typed_stays(new_tenant, scripted, visit_as):
    shop = scripted("modern")
    shop.add("refund")
    tenant = new_tenant({"shop": shop})
    page = visit_as(tenant, "member", viewport=PHONE)
    approvers = [f"member@{tenant.slug}.example.com"]
    tenant.add("policies", name="ask", kind="approval", tools=["*"], approvers=approvers, wait_seconds=0)
    page.goto("approvals/")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    client = tenant.client("shop")
    client.try_call("refund", ARGUMENTS)
    page.get_by_role("link", name="shop__refund").click()

    expect(page.get_by_text("</script>\\u202eevil")).to_be_visible()
    reason = page.get_by_label("Reason")
    reason.fill("Looks right.")
    reason.press("Enter")
    with page.expect_response(page.url):
        client.try_call("refund", {"amount": 5})
    expect(reason).to_have_value("Looks right.\n")
    check_page(page, "approval-phone")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status").filter(has_text="You approved")).to_be_visible()
    assert json.loads(text_of(client.call("refund", ARGUMENTS))) == ARGUMENTS
