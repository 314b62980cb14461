"""Issuers' keys over time, and the rows that expire."""

import asyncio
from datetime import timedelta

import pytest
from django.utils import timezone

from gateway.identity import assertions, issuer_keys
from gateway.identity.jwts import read_jwt
from gateway.models import SpentAssertion
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing
from tenants.actions.issuers import save_issuer
from tenants.actions.tenants import allow_address, create_tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.end_to_end.identity.support import IdentityProvider, new_signing_key


@pytest.fixture
def idp():
    with IdentityProvider() as idp:
        yield idp


def checker(idp, *, allowed=True, issuer=None):
    """Says whether one worker finds a JWT signed by this issuer."""
    tenant = create_tenant(COMMAND_LINE, slug="acme")
    with editing(COMMAND_LINE, tenant) as edit:
        save_agent(edit, name="bot")
        row = save_issuer(edit, name="sso", issuer=issuer or idp.url, audience="a", agents=["bot"])
        if allowed:
            allow_address(edit, host="127.0.0.1", port=idp.server_address[1])
    snapshot, keys = load_snapshot(tenant), issuer_keys.IssuerKeys()

    def is_signed(token):
        jwt = read_jwt(token.encode())
        return jwt.is_signed_by(asyncio.run(keys.for_jwt(snapshot, snapshot.issuers[row.pk], jwt)))

    return is_signed


def test_keys_are_fetched_through_the_address_guard(db, idp):
    assert not checker(idp, allowed=False)(idp.sign())
    assert idp.fetched == []


def test_discovery_must_name_the_issuer(db, idp):
    assert not checker(idp, issuer=f"{idp.url}/other")(idp.sign())
    assert len(idp.fetched) == 1


def test_a_withdrawn_key_ends_once_the_copy_is_old(db, idp, monkeypatch):
    is_signed, token = checker(idp), idp.sign()
    assert is_signed(token)
    idp.key = new_signing_key()
    assert is_signed(token)
    monkeypatch.setattr(issuer_keys, "FRESH_SECONDS", 0)
    assert not is_signed(token)


def test_old_keys_serve_through_an_outage_but_not_for_good(db, idp, monkeypatch):
    is_signed, token = checker(idp), idp.sign()
    assert is_signed(token)
    idp.status = 503
    monkeypatch.setattr(issuer_keys, "FRESH_SECONDS", 0)
    assert is_signed(token)
    monkeypatch.setattr(issuer_keys, "USABLE_SECONDS", 0)
    assert not is_signed(token)


def test_only_assertions_that_are_long_expired_are_forgotten(db):
    now = timezone.now()
    rows = [SpentAssertion(mark=f"old{n}", expires_at=now - timedelta(hours=2)) for n in range(600)]
    SpentAssertion.unscoped.bulk_create([*rows, SpentAssertion(mark="recent", expires_at=now)])
    assertions.forget_expired()
    assert list(SpentAssertion.unscoped.values_list("mark", flat=True)) == ["recent"]


def test_an_issuer_that_withdraws_every_key_is_not_taken_to_be_down(db, idp, monkeypatch):
    is_signed, token = checker(idp), idp.sign()
    assert is_signed(token)
    idp.key = None
    monkeypatch.setattr(issuer_keys, "FRESH_SECONDS", 0)
    assert not is_signed(token)


def test_a_jwt_that_old_keys_can_check_does_not_wait_for_a_slow_issuer(db, idp, monkeypatch, caplog):
    is_signed, token = checker(idp), idp.sign()
    assert is_signed(token)
    idp.answering.clear()
    monkeypatch.setattr(issuer_keys, "FRESH_SECONDS", 0)
    monkeypatch.setattr(issuer_keys, "PATIENCE_SECONDS", 0.01)
    assert is_signed(token)
    assert "No keys" not in caplog.text
