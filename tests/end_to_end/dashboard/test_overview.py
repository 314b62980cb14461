import re

from playwright.sync_api import expect

from tests.support.browser import check_page


def test_a_relayed_call_reaches_the_charts_and_their_tooltips(new_tenant, provider, visit_as):
    tenant = new_tenant(
        [{"name": "provider", "kind": "openai", "url": provider.url}],
        models=[{"name": "m", "targets": [{"backend": "provider", "model": "gpt-4o-mini"}]}],
    )
    page = visit_as(tenant, "auditor")
    assert tenant.agent().chat().status_code == 200
    expect(page.get_by_role("region", name="Backends")).to_contain_text("Up")

    calls = page.get_by_role("region", name="Calls by agent")
    plot, tip = calls.get_by_role("img"), calls.locator(".tip")
    plot.hover(position={"x": 50, "y": 50})
    expect(tip).to_contain_text("bot0")
    plot.press("End")
    if "bot0" in tip.text_content():  # the next six hours have begun since the call
        plot.press("ArrowLeft")
    expect(tip).to_have_text(re.compile(r":00bot1Total1$"))
    calls.get_by_text("Table").click()
    expect(calls.get_by_role("row")).to_have_count(29)
    check_page(page, "overview-first-call")

    assert tenant.agent("other-bot").chat().status_code == 200
    expect(calls.get_by_role("columnheader", name="other-bot")).to_be_visible()
