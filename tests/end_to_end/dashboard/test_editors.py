from playwright.sync_api import expect

from tests.support.browser import check_page
from tests.support.provider import PROVIDER_KEY


def test_an_admin_tests_backends_orders_targets_and_picks_among_many_agents(
    new_tenant, visit_as, provider, scripted
):
    agents = [{"name": f"bot-{number}"} for number in range(40)]
    tenant = new_tenant({"shop": scripted()}, agents=agents)
    page = visit_as(tenant, "admin")

    page.goto("backends/shop/edit/")
    expect(page.get_by_label("Client id")).to_be_hidden()
    page.get_by_label("Credential that it gets").select_option("consent")
    expect(page.get_by_label("Client id")).to_be_visible()
    page.get_by_role("button", name="Test backend").click()
    expect(page.locator("#trial")).to_contain_text("It speaks MCP")

    page.goto("backends/new/?template=openai")
    expect(page.get_by_label("Pin its tools")).to_be_hidden()
    page.get_by_label("URL", exact=True).fill(provider.url)
    page.get_by_label("Key", exact=True).fill(PROVIDER_KEY)
    page.get_by_role("button", name="Add backend").click()
    page.get_by_role("button", name="Test backend").click()
    page.locator("#trial").get_by_role("link", name=provider.models[0], exact=True).click()

    for model in ("dropped", "gpt-4o-mini"):
        page.get_by_role("button", name="Add target").click()
        page.get_by_label("Backend", exact=True).last.select_option("openai")
        page.get_by_label("Model", exact=True).last.fill(model)
    page.get_by_label("Remove this target").nth(1).click()
    page.get_by_label("Move this target up").last.click()
    expect(page.locator("#prices tbody tr").first).to_contain_text("gpt-4o-mini $0.15", use_inner_text=True)
    check_page(page, "model-targets")
    page.get_by_role("button", name="Add model").click()
    page.wait_for_url("**/models/")
    [route] = tenant.rest.get("models/").json()["results"]
    assert [target["model"] for target in route["targets"]] == ["gpt-4o-mini", ""]

    page.goto("issuers/new/?template=github")
    page.get_by_label("Patterns", exact=True).fill("acme/*")
    page.get_by_label("Name to add").press_sequentially("bot-39")
    expect(page.locator("#suggestions option")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.get_by_label("bot-39")).to_be_checked()
    page.get_by_role("button", name="Add issuer").click()
    page.wait_for_url("**/issuers/")
    assert tenant.rest.get("issuers/github-actions/").json()["agents"] == ["bot-39"]

    page.goto("agents/")
    page.get_by_role("searchbox").fill("bot-17")
    expect(page.locator("tbody tr")).to_have_count(1)
