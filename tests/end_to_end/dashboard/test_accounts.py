"""Joining and signing in, in a real browser."""

import email
import email.policy
import queue
import socketserver
from contextlib import contextmanager
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.controlplane.accounts.people import PASSWORD, code_for, link_in
from tests.support.browser import check_page, new_page
from tests.support.identity_provider import identity_provider
from tests.support.processes import free_port
from tests.support.server import Install
from tests.support.tenants import Operator, Tenant

DEVICE = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_password(page, button):
    for name in ("password1", "password2"):
        page.fill(f"[name={name}]", PASSWORD)
    press(page, button)
    page.wait_for_url("**/tenants/**")


def sign_out(page, origin):
    page.goto(f"{origin}/accounts/logout/")
    press(page, "Sign out")
    page.wait_for_url("**/login/")


def test_a_passkey_signs_in_alone_and_as_a_second_factor(browser, new_tenant, visit_as):
    tenant = new_tenant()
    address = f"new@{tenant.slug}.example.com"
    owner = visit_as(tenant, "owner")
    owner.goto("members/invite/")
    owner.get_by_label("Email").fill(address)
    owner.get_by_label("Admin:").check()
    press(owner, "Create the link")
    # An IP address can have no passkeys.
    link = owner.inner_text(".command code").replace("127.0.0.1", "localhost")
    check_page(owner, "invitation-link")
    origin = link.partition("/accounts/")[0]
    with new_page(browser) as page:
        devtools = page.context.new_cdp_session(page)
        devtools.send("WebAuthn.enable")
        devtools.send("WebAuthn.addVirtualAuthenticator", {"options": DEVICE})
        page.goto(link)
        choose_password(page, "Create account and join")
        page.goto(f"{origin}/accounts/passkeys/add/")
        press(page, "Create passkey")
        expect(page.get_by_role("heading", name="Recovery codes")).to_be_visible()

        sign_out(page, origin)
        page.goto(f"{origin}/tenants/{tenant.slug}/members/")
        press(page, "Use a passkey")
        expect(page.get_by_role("row", name=address)).to_contain_text("Passkey")

        sign_out(page, origin)
        page.fill("[name=login]", address)
        page.fill("[name=password]", PASSWORD)
        press(page, "Sign in")
        page.wait_for_url("**/second-factor/")
        check_page(page, "second-factor")
        press(page, "Use a passkey")
        page.wait_for_url("**/tenants/**")


class MailHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                raw = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mails.put(email.message_from_bytes(raw, policy=email.policy.default))
            self.wfile.write(b"250 ok\r\n")


@contextmanager
def mail_server():
    with socketserver.TCPServer(("127.0.0.1", 0), MailHandler) as server:
        server.mails = queue.Queue()
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"smtp://127.0.0.1:{server.server_address[1]}", server.mails
        server.shutdown()


@pytest.mark.slow
def test_a_mailed_invitation_single_sign_on_and_a_reset(browser, tmp_path):
    port, address = free_port(), "new@example.com"
    origin = f"http://localhost:{port}"
    with (
        identity_provider() as provider,
        mail_server() as (url, mails),
        Install(
            tmp_path, EMAIL_URL=url, COUNTERSIGN_PUBLIC_URL=origin, **provider.variables(NAME="Example ID")
        ) as install,
        new_page(browser) as page,
    ):
        server = install.serve(port=port)
        Tenant(Operator(install), [server]).add("invitations", email=address, role="owner")
        page.goto(link_in(mails.get(timeout=30).get_content()))
        check_page(page, "invitation")
        provider.userinfo = {"email": address, "email_verified": True}
        press(page, "Continue with Example ID")
        page.wait_for_url("**/tenants/**")

        page.goto(f"{origin}/accounts/authenticator/add/")
        check_page(page, "authenticator")
        page.fill("[name=code]", code_for(page.inner_text(".command code")))
        press(page, "Turn on")
        codes = page.inner_text(".codes code").split()
        check_page(page, "recovery-codes")

        sign_out(page, origin)
        check_page(page, "sign-in")
        page.get_by_role("link", name="Forgot your password?").click()
        page.fill("[name=email]", address)
        press(page, "Mail me a link")
        page.goto(link_in(mails.get(timeout=30).get_content()))
        press(page, "Sign in")
        page.fill("[name=code]", codes[0])
        press(page, "Sign in")
        choose_password(page, "Save password")
        assert "Traceback" not in server.log
