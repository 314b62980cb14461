"""An admin's consent and its refreshing, against a real authorization server."""

import asyncio
from datetime import timedelta

import pytest
from aiohttp import web
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp.credentials import consent, grants
from gateway.mcp.credentials.discovery import challenge_parameters
from gateway.mcp.credentials.supply import Credentials, NoCredential
from gateway.mcp.tables import BackendGrant, ConsentRequest
from tenants.models import Change, Tenant
from tenants.roles import Actor
from tests.gateway.mcp.credentials.conftest import ADMIN, query_of
from tests.gateway.mcp.credentials.test_supply import presented, token_of
from tests.support.authorization import CLIENT_ID, CLIENT_SECRET


async def after_a_refusal(shop, supply):
    held = await supply.for_request(shop.caller, shop.backend)
    assert await supply.rejected(shop.caller, shop.backend, held)
    return await supply.for_request(shop.caller, shop.backend)


def test_consent_discovers_registers_and_seals(shop, authority):
    shop.configure(kind="consent")
    with pytest.raises(NoCredential, match="an admin must connect it"):
        presented(shop)
    del authority.metadata_paths[1]
    authority.metadata["scopes_supported"] = ["orders", "admin", "offline_access"]
    url = shop.begin()
    assert (query_of(url)["resource"], query_of(url)["scope"]) == (shop.server.url, "orders offline_access")
    shop.finish(query_of(authority.allow(url)))
    credential = presented(shop)
    assert authority.accepts(credential.headers)
    assert set(credential.secrets) == {
        token.encode() for token in (token_of(credential), *authority.refresh_tokens)
    }
    assert not any(secret in bytes(BackendGrant.unscoped.get().sealed) for secret in credential.secrets)
    assert Tenant.objects.get().config_version == shop.snapshot.version


def test_connecting_reconnecting_and_disconnecting_are_logged(shop):
    shop.connect()
    shop.finish(shop.answer())
    consent.disconnect(ADMIN, shop.tenant, shop.backend.id)
    changes = Change.of(shop.tenant).filter(kind="backend consent", actor=ADMIN.name).order_by("id")
    assert [(bool(each.before), bool(each.after)) for each in changes] == [
        (False, True),
        (True, True),
        (True, False),
    ]


def test_a_given_client_comes_first_and_then_a_metadata_document(shop, authority):
    authority.metadata["client_id_metadata_document_supported"] = True
    del authority.metadata_paths[0]
    shop.configure(kind="consent")
    assert query_of(shop.begin("https://gw.test"))["client_id"] == "https://gw.test/client.json"
    shop.configure(CLIENT_SECRET, kind="consent", client_id=CLIENT_ID, issuer=authority.url)
    shop.finish(query_of(authority.allow(shop.begin("https://gw.test"))))
    assert not authority.registrations
    assert authority.accepts(asyncio.run(after_a_refusal(shop, Credentials())).headers)


def test_given_urls_need_no_metadata(shop, authority):
    urls = {
        "authorization_url": f"{authority.url}/authorize?prompt=consent",
        "token_url": authority.token_url,
    }
    shop.configure(CLIENT_SECRET, kind="consent", client_id=CLIENT_ID, **urls)
    with pytest.raises(NoCredential, match="does not come from its issuer"):
        shop.finish(shop.answer() | {"iss": "https://other.test"})
    shop.finish(shop.answer())
    assert not shop.server.received
    assert authority.accepts(presented(shop).headers)


def test_metadata_is_found_at_its_usual_place_too(shop, authority):
    document = {"resource": f"http://127.0.0.1:{shop.server.port}/", "authorization_servers": [authority.url]}
    shop.server.intercept = lambda call: (
        web.json_response(document)
        if call.request.path == "/.well-known/oauth-protected-resource"
        else web.Response(status=401, headers={"WWW-Authenticate": 'Bearer scope="a b"'})
    )
    shop.configure(kind="consent")
    asked = query_of(shop.begin())
    assert (asked["resource"], asked["scope"]) == (document["resource"], "a b")


def test_unsafe_metadata_is_refused(shop, authority):
    shop.configure(kind="consent")
    sound = authority.metadata
    for change, said in [
        ({"issuer": f"{authority.url}-other"}, "names another issuer"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"authorization_endpoint": "javascript:void(0)"}, "malformed or not https"),
        ({"registration_endpoint": None}, "must set client_id"),
        ({"token_endpoint": 7}, "publishes no metadata"),
    ]:
        authority.metadata = sound | change
        with pytest.raises(NoCredential, match=said):
            shop.begin()
    for resource in (authority.url, f"{shop.server.url}/below", shop.server.url[:-1], "", "http://["):
        authority.protect(shop.server, resource=resource)
        with pytest.raises(NoCredential, match="for another resource"):
            shop.begin()


def test_an_answer_counts_once_for_the_admin_who_asked_and_from_the_issuer(shop, authority):
    shop.configure(kind="consent")
    for change, said in [
        ({"state": "other"}, "someone else's"),
        ({"iss": f"{authority.url}-other"}, "its issuer"),
        ({"iss": None}, "its issuer"),
        ({"error": "access_denied"}, "answered access_denied"),
    ]:
        with pytest.raises(NoCredential, match=said):
            shop.finish(shop.answer() | change)
    late = shop.answer()
    ConsentRequest.unscoped.update(expires_at=timezone.now() - timedelta(seconds=1))
    with pytest.raises(NoCredential, match="minutes old"):
        shop.finish(late)
    grants.forget_void()
    assert not ConsentRequest.unscoped.exists()
    before_an_edit = shop.answer()
    shop.configure(kind="consent", scopes=["more"])
    with pytest.raises(NoCredential, match="changed meanwhile"):
        shop.finish(before_an_edit)
    answer = shop.answer()
    with pytest.raises(NoCredential, match="someone else's"):
        shop.finish(answer, Actor.operator("other@example.com", user_id=2))
    assert not authority.requests
    shop.finish(answer)
    with pytest.raises(NoCredential, match="is used"):
        shop.finish(answer)


def test_workers_that_refresh_at_once_send_a_rotating_token_once(shop, authority):
    shop.connect()

    async def use():
        workers, both = [Credentials() for _ in range(6)], (shop.caller, shop.backend)
        for _ in range(3):
            for worker in workers:
                await worker.rejected(*both, await worker.for_request(*both))
            authority.expire_access_tokens()
            renewed = await asyncio.gather(*(worker.for_request(*both) for worker in workers * 5))
            assert all(authority.accepts(each.headers) for each in renewed)

    asyncio.run(use())
    assert len(authority.of("refresh_token")) == 3


def test_a_refresh_is_saved_though_its_caller_leaves_and_its_worker_stops(shop, authority):
    shop.connect()
    authority.answering.clear()

    async def use():
        supply = Credentials()
        call = asyncio.create_task(after_a_refusal(shop, supply))
        while not authority.of("refresh_token"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        call.cancel()
        authority.answering.set()
        await supply.stop()

    asyncio.run(use())
    assert [grants.load(shop.backend).grant.tokens.refresh] == list(authority.refresh_tokens)


def test_the_turn_of_a_worker_that_died_lapses(shop, authority):
    shop.connect()
    revision = BackendGrant.unscoped.get().revision
    assert [grants.take_turn(shop.backend, revision) for _ in range(2)] == [True, False]
    BackendGrant.unscoped.update(refreshing_until=timezone.now() - timedelta(seconds=1))
    assert authority.accepts(asyncio.run(after_a_refusal(shop, Credentials())).headers)


def test_an_outage_keeps_the_consent_and_a_withdrawal_asks_for_a_new_one(shop, authority):
    shop.connect()
    authority.override = lambda form: (503, {})
    with pytest.raises(NoCredential, match="status 503"):
        asyncio.run(after_a_refusal(shop, Credentials()))
    authority.override, supply = None, Credentials()
    assert authority.accepts(asyncio.run(after_a_refusal(shop, supply)).headers)
    authority.refresh_tokens.clear()
    for _ in range(2):
        with pytest.raises(NoCredential, match="an admin must reconnect it"):
            asyncio.run(after_a_refusal(shop, supply))
    assert len(authority.of("refresh_token")) == 3
    shop.finish(shop.answer())
    shop.reload()
    assert authority.accepts(asyncio.run(supply.for_request(shop.caller, shop.backend)).headers)


def test_a_token_that_cannot_be_refreshed_asks_for_a_new_consent(shop, authority):
    authority.gives_refresh_tokens, authority.expires_in = False, 0.001
    shop.connect()
    with pytest.raises(NoCredential, match="an admin must reconnect it"):
        presented(shop)


def test_tokens_follow_no_edit(shop):
    shop.connect()
    supply = Credentials()
    asyncio.run(supply.for_request(shop.caller, shop.backend))
    shop.configure(kind="consent")
    grants.forget_void()
    assert BackendGrant.unscoped.exists()
    for url in (f"{shop.server.url}/other", shop.server.url):
        shop.configure(kind="consent", url=url)
        with pytest.raises(NoCredential, match="must connect it"):
            asyncio.run(supply.for_request(shop.caller, shop.backend))
    grants.forget_void()
    assert not BackendGrant.unscoped.exists()


@given(st.dictionaries(st.sampled_from(["scope", "realm", "resource_metadata"]), st.text("a=, /:?")))
def test_a_challenges_parameters_are_read_back(parameters):
    challenge = "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())
    assert challenge_parameters(challenge) == parameters
