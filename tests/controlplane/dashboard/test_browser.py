"""A real browser against a real server."""

import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.missing import skip_missing
from tests.support.provider import Provider
from tests.support.server import Install, standard_config

PROMPT = "<script>document.title = 'ran'</script> Is this text?"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        skip_missing("Chromium")
    with sync_playwright() as playwright:
        # No host name resolves, so the browser can reach only the server's own address.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline, "--disable-quic"])
        yield browser.new_page()
        browser.close()


def test_from_a_sign_in_link_to_a_verified_bundle(page, tmp_path):
    complaints, referrers = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: referrers.append(request.headers.get("referer", "")))
    with Provider() as provider, Install(tmp_path) as install:
        install.apply(standard_config(provider.url))
        server = install.serve()
        rest_key = install.run("key", "create", "--tenant", "acme", "--role", "owner").stdout.strip()
        rest = {"Authorization": f"Bearer {rest_key}"}

        def create(path, **body):
            return server.http.post(f"/api/v1/tenants/acme/{path}/", json=body, headers=rest).json()

        create("members", email="admin@example.com", role="admin")
        agent = server.agent(create("agent-keys", agent="bot")["key"])
        agent.chat(session="first-chat", messages=[{"role": "user", "content": PROMPT}], stream=True)
        link = install.run(
            "sign-in-link", "--email", "admin@example.com", "--url", server.origin
        ).stdout.strip()

        page.goto(link)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="Sessions").first.click()
        page.get_by_role("link", name="first-chat").click()
        expect(page.get_by_text(PROMPT)).to_be_visible()
        expect(page.get_by_text("Hello there.")).to_be_visible()
        page.get_by_role("button", name="Close and sign").click()
        for label in ("Download bundle", "Public keys"):
            with page.expect_download() as download:
                page.get_by_role("link", name=label).click()
            download.value.save_as(tmp_path / download.value.suggested_filename)

        _, *arguments = shlex.split(page.get_by_text("countersign verify").inner_text())
        assert "first-chat" in install.run(*arguments).stdout
        assert complaints == []
        assert not [referrer for referrer in referrers if "token" in referrer]
        assert "Warning" not in server.log


def test_a_policy_made_in_the_admin_binds_calls_and_shows_in_the_evidence(page, tmp_path):
    complaints = []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    policies = [
        {"name": "trial", "kind": "models", "mode": "observe", "deny": ["m"]},
        {"name": "no-shell", "kind": "tools", "deny": ["shell"]},
    ]
    with Provider() as provider, Install(tmp_path) as install:
        install.apply(standard_config(provider.url) | {"policies": policies})
        server = install.serve()
        agent = server.agent(install.agent_key())
        install.run("createsuperuser", "--noinput", "--email", "operator@example.com")
        page.goto(
            install.run(
                "sign-in-link", "--email", "operator@example.com", "--url", server.origin
            ).stdout.strip()
        )
        page.get_by_role("button", name="Sign in").click()

        page.goto(f"{server.origin}/admin/tenants/policy/add/")
        page.get_by_role("link", name="budget Caps").click()
        page.get_by_label("Tenant").select_option(label="acme")
        page.get_by_label("Name").fill("one-turn")
        page.get_by_label("Max turns").fill("one")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_text("Use a whole number")).to_be_visible()
        page.get_by_label("Max turns").fill("1")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_text("was added successfully")).to_be_visible()

        assert [agent.chat(session="chat").status_code for _ in range(2)] == [200, 403]
        check = {"tool": "shell", "arguments": {"command": PROMPT}}
        checked = agent.http.post("/v1/tools/check", json=check, headers={"X-Countersign-Session": "chat"})

        page.goto(f"{server.origin}/admin/gateway/alert/")
        expect(page.get_by_text("100% of 1 model turn")).to_be_visible()
        page.goto(f"{server.origin}/tenants/acme/sessions/{checked.headers['x-countersign-session-id']}/")
        for shown in ("Would have refused", 'The policy "one-turn"', "Blocked", PROMPT):
            expect(page.get_by_text(shown).first).to_be_visible()
        assert complaints == []
        assert "Traceback" not in server.log
