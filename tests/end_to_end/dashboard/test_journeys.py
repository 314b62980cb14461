"""What an admin, an approver and an auditor each come to do, from signing in to the end."""

import json
import shlex
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.support.browser import PHONE, check_page
from tests.support.mcp_client import text_of
from tests.support.provider import PROVIDER_KEY
from tests.support.server import standard_config


def go_to(page, section):
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=section).click()


def test_an_admin_goes_from_a_first_sign_in_to_a_refused_call(new_tenant, visit_as, provider, install):
    page = visit_as(new_tenant(agents=[]), "admin")
    page.get_by_role("link", name="Get started").click()
    page.get_by_label("Provider").select_option("custom")
    page.get_by_role("button", name="Test and add").click()
    expect(page.get_by_label("Base URL")).to_be_focused()
    page.keyboard.type(provider.url)
    page.get_by_label("API key").fill(PROVIDER_KEY)
    page.get_by_role("button", name="Test and add").click()
    expect(page.get_by_text("passed its test")).to_be_visible()
    page.get_by_role("button", name="Add agent and key").click()

    page.get_by_role("radio", name="curl").check()
    pasted = [page.get_by_text("export COUNTERSIGN_KEY="), page.locator("#snippet-curl code")]
    script = "\n".join(each.inner_text() for each in pasted)

    def call():
        return json.loads(
            subprocess.check_output(["sh", "-c", script], env={"PATH": install.environment["PATH"]})
        )

    expect(page.get_by_text("Waiting for the first call")).to_be_visible()
    check_page(page, "start-waiting")
    assert call()["choices"][0]["message"]["content"] == "Hello there."
    expect(page.get_by_role("link", name="first-session")).to_be_visible()

    page.get_by_role("link", name="set a budget or a rule").click()
    page.get_by_role("link", name="Add policy").click()
    page.locator("a[href$='?kind=budget']").click()
    page.get_by_label("Name", exact=True).fill("one-turn")
    page.get_by_label("Model calls").first.fill("1")
    page.get_by_role("button", name="Add policy").click()
    expect(page.get_by_text('"one-turn" was added')).to_be_visible()

    assert "choices" in call()
    assert call()["error"]["code"] == "budget_exceeded"
    assert len(provider.received) == 2
    go_to(page, "Sessions")
    page.get_by_role("link", name="first-session").click()
    expect(page.get_by_text('The policy "one-turn"').first).to_be_visible()
    go_to(page, "Change log")
    expect(page.get_by_role("group").filter(has_text="one-turn")).to_contain_text("admin@")


def test_an_approver_releases_a_parked_call_from_a_phone(new_tenant, visit_as, scripted):
    shop = scripted("modern")
    shop.add("refund")
    tenant = new_tenant({"shop": shop})
    page, approver = visit_as(tenant, "approver", viewport=PHONE), f"approver@{tenant.slug}.example.com"
    tenant.add(
        "policies", name="refunds", kind="approval", tools=["*"], approvers=[approver], wait_seconds=50
    )
    page.get_by_role("button", name="Menu").click()
    go_to(page, "Inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    client = tenant.client("shop", headers={"X-Countersign-Session": "ticket-7"})
    with ThreadPoolExecutor() as agent:
        parked = agent.submit(client.call, "refund", {"amount": 900})
        page.get_by_role("link", name="shop__refund").click()
        expect(page.get_by_text('"amount": 900')).to_be_visible()
        assert not parked.done()
        page.get_by_label("Reason").fill("The parcel was lost.")
        page.get_by_role("button", name="Approve").click()
        assert json.loads(text_of(parked.result())) == {"amount": 900}
    ((approval,),) = (
        event["approvals"] for event in tenant.agent().evidence("ticket-7").of_type("tool.started")
    )
    assert (approval["by"], approval["reason"]) == (approver, "The parcel was lost.")


def test_an_auditor_finds_downloads_and_verifies_a_receipt(new_tenant, visit_as, provider, install, tmp_path):
    config = standard_config(provider.url)
    tenant = new_tenant(config["backends"], models=config["models"])
    for agent, session in (("bot", "refund-1042"), ("other-bot", "small-talk")):
        tenant.agent(agent).chat(session=session)
        tenant.agent(agent).close(session)

    def download(label):
        with page.expect_download() as started:
            page.get_by_role("link", name=label).first.click()
        started.value.save_as(saved := install.folder / started.value.suggested_filename)
        return saved

    page = visit_as(tenant, "auditor")
    go_to(page, "Receipts")
    page.get_by_role("combobox", name="Agent").select_option("bot")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("link", name="small-talk")).to_have_count(0)
    page.get_by_role("link", name="refund-1042").first.click()
    bundle, keys = download("Download bundle"), download("Public keys")
    _, *command = shlex.split(page.get_by_text("countersign verify").inner_text())
    assert "refund-1042" in install.run(*command).stdout
    bundle.write_text(bundle.read_text().replace("Hello there.", "Hello where."))
    assert install.run(*command, check=False).returncode == 1

    go_to(page, "Content log")
    expect(page.get_by_role("row").filter(has_text="auditor@").first).to_be_visible()
    go_to(page, "Receipts")
    page.get_by_role("link", name="Archives").click()
    page.get_by_role("button", name="Build archive").click()
    with zipfile.ZipFile(download("Download")) as archive:
        bundles = [archive.extract(name, tmp_path) for name in archive.namelist() if "bundle" in name]
    assert len(bundles) == 2
    assert "small-talk" in install.run("verify", bundles[1], "--keys", keys).stdout
