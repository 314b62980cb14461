import pytest
from allauth.mfa.models import Authenticator
from django.core.exceptions import PermissionDenied
from django.test import Client

from controlplane.accounts import mail
from controlplane.accounts.adapter import AccountAdapter
from controlplane.accounts.links import create_sign_in_link
from controlplane.accounts.ownership import reset_account
from tests.controlplane.accounts.people import (
    CHOSEN,
    account,
    add_authenticator,
    code_for,
    link_in,
    sign_in,
    who,
)

OWNER = "owner@example.com"
SECOND_STEP = "/accounts/login/second-factor/"


@pytest.fixture
def guarded(acme, client):
    """The owner's browser, after setting a password and adding an authenticator app."""
    client.post(create_sign_in_link(account("owner"), "http://testserver"))
    client.post("/accounts/password/set/", CHOSEN)
    client.secret, client.codes = add_authenticator(client)
    return client


def test_each_code_works_once_and_guesses_are_throttled(guarded):
    assert guarded.secret not in str(list(Authenticator.objects.values()))
    assert guarded.codes[0] not in guarded.get("/accounts/recovery-codes/").text
    for code in (code_for(guarded.secret), guarded.codes[0]):
        for expected in (OWNER, None):
            browser = sign_in(OWNER)
            assert who(browser) is None
            browser.post(SECOND_STEP, {"code": code})
            assert who(browser) == expected
    for _ in range(5):
        sign_in(OWNER).post(SECOND_STEP, {"code": "guess"})
    assert "Too many failed" in sign_in(OWNER).post(SECOND_STEP, {"code": guarded.codes[1]}).text


def test_changing_a_factor_needs_a_recent_proof(guarded, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("controlplane.accounts.adapter.RECENT_SECONDS", 0)
        for path in ("authenticator/remove", "recovery-codes/new", "passkeys/add"):
            assert guarded.post(f"/accounts/{path}/").url.startswith("/accounts/confirm/password/")
    assert guarded.post("/accounts/authenticator/remove/").url == "/accounts/"
    assert who(sign_in(OWNER)) == OWNER


def test_a_reset_mail_replaces_the_password_but_not_the_second_factor(guarded, mail_server):
    browser = Client()
    for email in (OWNER, "nobody@example.com"):
        assert "Check your mail" in browser.post("/accounts/password/reset/", {"email": email}).text
    mail.background.submit(int).result()
    [message] = mail_server
    assert browser.post(link_in(message.body)).url == SECOND_STEP
    assert who(browser) is None
    form = browser.post(SECOND_STEP, {"code": guarded.codes[0]}).url
    assert browser.post(form, dict.fromkeys(CHOSEN, "another long phrase")).url == "/"
    assert (who(browser), who(guarded)) == (OWNER, None)

    answers = [browser.post("/accounts/password/reset/", {"email": "nobody@example.com"}) for _ in range(5)]
    assert ["Too many links" in page.text for page in answers] == [False] * 4 + [True]


def test_a_password_change_under_way_cannot_undo_a_reset(acme):
    stale = account("owner")
    reset_account(account("owner"))
    with pytest.raises(PermissionDenied):
        AccountAdapter().set_password(stale, "another long phrase")
