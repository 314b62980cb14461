"""Each kind of credential but consent, against a real token endpoint."""

import asyncio
import time

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.identity.jwts import read_jwt
from gateway.identity.tokens import verify_own
from gateway.mcp.credentials import slots
from gateway.mcp.credentials.supply import Credentials, NoCredential
from gateway.mcp.credentials.token_endpoint import read_tokens
from tenants.actions.editing import editing
from tenants.actions.tenants import allow_address
from tenants.roles import COMMAND_LINE
from tests.support.authorization import CLIENT_ID, CLIENT_SECRET, EXCHANGE


def presented(shop, tool=None):
    return asyncio.run(Credentials().for_request(shop.caller, shop.backend, tool))


def token_of(credential):
    return credential.headers["Authorization"].removeprefix("Bearer ")


def as_client(shop, **auth):
    shop.configure(CLIENT_SECRET, kind="client_credentials", client_id=CLIENT_ID, **auth)


def test_a_static_key_goes_in_the_header_that_is_named(shop):
    for auth, headers in [
        ({}, {"Authorization": "Bearer k3y"}),
        ({"header": "X-API-Key"}, {"X-API-Key": "k3y"}),
        ({"prefix": "Token"}, {"Authorization": "Token k3y"}),
        ({"prefix": "Token token="}, {"Authorization": "Token token=k3y"}),
        ({"prefix": ""}, {"Authorization": "k3y"}),
    ]:
        shop.configure("k3y", **auth)
        assert (presented(shop).headers, presented(shop).secrets) == (headers, (b"k3y",))
    shop.configure(kind="none")
    assert presented(shop).headers == {}


def test_one_client_token_serves_all_calls_until_it_is_refused(shop, authority):
    as_client(shop, issuer=authority.url, scopes=["read", "write"])

    async def use():
        supply, both = Credentials(), (shop.caller, shop.backend)
        (first,) = {
            token_of(each) for each in await asyncio.gather(*(supply.for_request(*both) for _ in range(30)))
        }
        held = await supply.for_request(*both)
        assert (len(authority.requests), held.secrets[0]) == (1, first.encode())
        assert await supply.rejected(*both, held)
        second = await supply.for_request(*both)
        # A slower call's 401, for the old token, costs no third.
        assert await supply.rejected(*both, held)
        assert await supply.for_request(*both) == second != held

    asyncio.run(use())
    form, _ = authority.requests
    assert (form["scope"], form["resource"], form["basic"]) == ("read write", shop.server.url, True)


def test_a_backend_that_refuses_every_token_causes_few_fetches(shop, authority, monkeypatch):
    monkeypatch.setattr(slots, "REJECTION_WINDOW_SECONDS", 600)
    as_client(shop, token_url=authority.token_url, client_auth="post", resource="")

    async def use():
        supply, both = Credentials(), (shop.caller, shop.backend)
        return [await supply.rejected(*both, await supply.for_request(*both)) for _ in range(20)]

    assert sum(asyncio.run(use())) == slots.MAX_REJECTIONS == len(authority.requests) - 1
    assert not {"basic", "resource"} & authority.requests[0].keys()


def test_a_token_near_its_end_is_renewed_and_serves_while_that_fails(shop, authority, monkeypatch):
    as_client(shop, token_url=authority.token_url)
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    async def use():
        supply = Credentials()

        async def after(seconds):
            now[0] += seconds
            return await supply.for_request(shop.caller, shop.backend)

        first = await after(0)
        assert await after(3500) == first
        second = await after(50)
        assert second != first
        authority.override = lambda form: (503, {})
        assert await after(3550) == await after(0) == second
        assert len(authority.requests) == 3
        with pytest.raises(NoCredential, match="its token endpoint answered with status 503"):
            await after(51)
        authority.override = None
        assert await after(3) != second

    asyncio.run(use())


def test_a_token_endpoint_cannot_pass_on_the_secret_or_send_it_elsewhere(shop, authority):
    as_client(shop, token_url=authority.token_url)
    for reply, said in [
        ((401, {"error": "invalid_client", "error_description": CLIENT_SECRET}), "check its client_id"),
        ((200, {"error": CLIENT_SECRET}), "status 200"),
        ((307, CLIENT_SECRET, {"Location": f"{shop.server.url}?key={CLIENT_SECRET}"}), "status 307"),
        ((200, {"access_token": f"x\r\nX-Key: {CLIENT_SECRET}"}), "no usable access_token"),
        ((200, "x" * 300_000), "over 256 KiB"),
    ]:
        authority.override = lambda form, reply=reply: reply
        with pytest.raises(NoCredential, match=said) as raised:
            presented(shop)
        assert CLIENT_SECRET not in str(raised.value)
        assert "127.0.0.1" not in str(raised.value)
    assert not shop.server.received


def test_a_token_endpoint_is_behind_the_address_guard(shop, authority, settings):
    settings.COUNTERSIGN_PRIVATE_NETWORKS = []
    with editing(COMMAND_LINE, shop.tenant) as edit:
        allow_address(edit, host="127.0.0.1", port=shop.server.port)
    as_client(shop, token_url=authority.token_url)
    with pytest.raises(NoCredential, match="its address is private"):
        presented(shop)
    assert not authority.requests
    with editing(COMMAND_LINE, shop.tenant) as edit:
        allow_address(edit, host="127.0.0.1", port=authority.server_address[1])
    as_client(shop, token_url=authority.token_url)
    assert authority.accepts(presented(shop).headers)


def test_the_gateways_own_token_is_for_one_backend_and_tool(shop):
    shop.configure(kind="exchange")
    key = jwt.PyJWKSet.from_json(shop.snapshot.token_jwks.decode()).keys[0]

    def claims(tool):
        token = token_of(presented(shop, tool))
        return jwt.decode(token, key, ["EdDSA"], audience="shop", issuer="http://gw.test/t/acme")

    refund = claims("refund")
    assert (refund["scope"], refund["client_id"]) == ("tool:shop__refund", "bot")
    assert 0 < refund["exp"] - refund["iat"] <= 120
    assert claims(None)["scope"] == "tool:shop__*"
    assert claims("a* chat:write")["scope"] == "tool:shop__a%2A%20chat:write"
    credential = verify_own(shop.snapshot, read_jwt(token_of(presented(shop)).encode()))
    assert (credential.backend, credential.keys) == ("shop", shop.caller.credential.keys)


def test_an_exchange_elsewhere_is_kept_per_principal_and_tool(shop, authority):
    shop.configure(
        CLIENT_SECRET,
        kind="exchange",
        token_url=authority.token_url,
        client_id=CLIENT_ID,
        scopes=["run:{tool}"],
    )
    supply, callers = Credentials(), [shop.caller, shop.caller_for("customer-7")]

    async def use():
        return [
            await supply.for_request(who, shop.backend, tool) for who in callers for tool in ("a", "b", "a")
        ]

    tokens = asyncio.run(use())
    assert len(set(map(token_of, tokens))) == 4
    assert [form["scope"] for form in authority.of(EXCHANGE)] == ["run:a", "run:b"] * 2
    subjects = [read_jwt(form["subject_token"].encode()).claims for form in authority.requests]
    assert [each["sub"] for each in subjects] == ["bot", "bot", "customer-7", "customer-7"]
    assert {each["aud"] for each in subjects} == {authority.token_url}

    assert asyncio.run(supply.rejected(callers[1], shop.backend, tokens[4]))
    assert [new == old for new, old in zip(asyncio.run(use()), tokens, strict=True)].count(False) == 1
    authority.override = lambda form: (400, {"error": "invalid_grant"})
    with pytest.raises(NoCredential, match="refused your credential") as raised:
        presented(shop, "a")
    assert raised.value.is_callers


@given(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.lists(st.none())
    | st.just(10**400)
)
def test_any_stated_life_gives_a_token_that_is_renewed_before_it_ends(life):
    tokens = read_tokens({"access_token": "t", "expires_in": life}, 1000, 900)
    assert 1000 <= tokens.renew_at <= tokens.expires_at <= 1900
