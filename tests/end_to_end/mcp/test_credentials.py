"""What backends are presented with, and how MCP clients sign in, through a real server."""

import asyncio
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import httpx
import jwt
import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.controlplane.dashboard.test_browser import page  # noqa: F401
from tests.end_to_end.identity.support import AUDIENCE
from tests.support.authorization import CLIENT_ID, CLIENT_SECRET, EXCHANGE, AuthorizationServer
from tests.support.mcp_client import McpClient, text_of
from tests.support.mcp_scripted import Failure, says

METADATA = "/.well-known/oauth-protected-resource"
KEY = {"KEY": CLIENT_SECRET}


@pytest.fixture
def authority():
    with AuthorizationServer() as server:
        yield server


@pytest.fixture
def shop(scripted):
    return scripted("modern")


def with_client(new_tenant, shop, authority, kind="client_credentials"):
    authority.protect(shop)
    auth = {"kind": kind, "client_id": CLIENT_ID, "token_url": authority.token_url}
    return new_tenant([shop.config("shop", auth=auth, api_key_env="KEY")], variables=KEY)


def trust(tenant, authority, name="sso", **fields):
    usual = {"name": name, "issuer": authority.url, "audience": AUDIENCE, "agents": ["bot"]}
    tenant.add("issuers", **usual | fields)


def status(url, token):
    return McpClient(url, token, "modern").request("tools/list").status


def sign_in_link(tenant, role="admin"):
    email = f"{role}@{tenant.slug}.example.com"
    tenant.add("members", email=email, role=role)
    return tenant.operator.run("sign_in_link", "--email", email, "--url", tenant.servers[0].origin)


class Member:
    """Uses the pages without a browser."""

    def __init__(self, tenant, role="admin"):
        self.http = httpx.Client(follow_redirects=True, timeout=60, trust_env=False, verify=False)
        self.page = f"{tenant.servers[0].origin}/tenants/{tenant.slug}/backends/shop/consent/"
        link = sign_in_link(tenant, role)
        self.post(self.http.get(link).url)

    def post(self, url):
        return self.http.post(url, data={"csrfmiddlewaretoken": self.http.cookies["countersign_csrf"]})

    def connect(self, authority):
        (onward,) = re.findall(r'href="(http[^"]+)"', self.post(self.page).text)
        assert "shop is connected" in self.http.get(authority.allow(unescape(onward))).text


def test_an_expired_token_is_replaced_or_the_cause_is_told(new_tenant, shop, authority):
    client = with_client(new_tenant, shop, authority).client("shop")
    for _ in range(2):
        assert client.try_call("echo").denial is None
        authority.expire_access_tokens()
    assert (shop.calls["echo"], len(authority.requests)) == (2, 2)
    authority.clients.clear()
    assert "an admin must check its client_id" in text_of(client.call("echo"))
    assert shop.calls["echo"] == 2


def test_no_secret_comes_back_from_a_backend_or_a_token_endpoint(new_tenant, shop, authority, server):
    def token(call):
        return call.headers["Authorization"].removeprefix("Bearer ")

    def fail(call):
        raise Failure(-32000, f"Bad {token(call)}", data={"secret": CLIENT_SECRET})

    shop.add("says", lambda call: says(f"It was {token(call)}"))
    shop.add("fails", fail)
    shop.add(
        "breaks", lambda call: web.Response(status=500, text=token(call), headers={"X-Seen": token(call)})
    )
    shop.add(
        "moves", lambda call: web.Response(status=307, headers={"Location": f"{shop.url}?t={token(call)}"})
    )
    tenant = with_client(new_tenant, shop, authority)
    client = tenant.client("shop")
    replies = [client.try_call(tool) for tool in ("says", "fails", "breaks", "moves")]
    assert text_of(replies[0].result).startswith("It was ")
    assert shop.calls == dict.fromkeys(("says", "fails", "breaks", "moves"), 1)
    secrets = [CLIENT_SECRET, *authority.access_tokens]

    authority.expire_access_tokens()
    authority.override = lambda form: (
        307,
        {"error": CLIENT_SECRET},
        {"Location": f"{shop.url}?{CLIENT_SECRET}"},
    )
    replies.append(client.try_call("echo"))
    assert "its token endpoint answered with status 307" in text_of(replies[-1].result)
    assert not any(call.request.query_string for call in shop.received)
    seen = str([(reply.messages, reply.headers) for reply in replies])
    seen += tenant.agent().evidence(client.session).raw.decode() + server.log
    assert not [secret for secret in secrets if secret in seen]


def test_an_admin_consents_in_a_browser(new_tenant, shop, authority, server, page):  # noqa: F811
    authority.protect(shop)
    tenant = new_tenant([shop.config("shop", auth={"kind": "consent"})])
    client = tenant.client("shop", "modern")
    assert "an admin must connect it" in client.request("tools/list").error["message"]

    page.goto(sign_in_link(tenant))
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Tools").click()
    page.get_by_role("link", name="shop").click()
    page.get_by_role("link", name="Connect").click()
    page.get_by_role("button", name="Connect").click()
    page.get_by_role("link", name="Continue to 127.0.0.1").click()
    page.get_by_role("link", name="Allow").click()
    expect(page.get_by_text("shop is connected.")).to_be_visible()
    assert client.tool_names() == ["echo"]

    page.get_by_role("button", name="Disconnect").click()
    expect(page.get_by_text("Not connected")).to_be_visible()
    assert "an admin must connect it" in text_of(client.call("echo"))
    assert not shop.calls


def test_two_workers_share_a_rotating_refresh_token(cluster, shop, authority):
    authority.protect(shop)
    tenant = cluster.new_tenant([shop.config("shop", auth={"kind": "consent"})])
    admin = Member(tenant)
    admin.connect(authority)
    clients = [McpClient(url, tenant.key(), "modern") for url in tenant.mcp_urls("shop") * 4]
    with ThreadPoolExecutor(len(clients)) as pool:
        for _ in range(3):
            assert list(pool.map(lambda client: client.try_call("echo").denial, clients)) == [None] * 8
            authority.expire_access_tokens()
    assert (len(authority.of("refresh_token")), shop.calls["echo"]) == (2, 24)

    authority.refresh_tokens.clear()
    for client in clients[:2]:
        assert "an admin must reconnect it" in text_of(client.call("echo"))
    for backend in ("shop", None):
        newcomer = tenant.client(backend, "modern", agent="other-bot")
        assert "an admin must reconnect it" in newcomer.request("tools/list").error["message"]
    assert "Expired" in admin.http.get(admin.page).text
    admin.connect(authority)
    assert [client.try_call("echo").denial for client in clients[:2]] == [None, None]

    # Another account, while the first one's token is still good.
    first_account = set(authority.access_tokens)
    admin.connect(authority)
    for client in clients[:2]:
        client.call("echo")
        assert shop.of("tools/call")[-1].headers["Authorization"].split()[1] not in first_account


def test_only_a_tenants_admins_consent(new_tenant, shop, server):
    tenant, other = (new_tenant([shop.config("shop", auth={"kind": "consent"})]) for _ in range(2))
    auditor, outsider = Member(tenant, "auditor"), Member(other)
    for member, expected in ((auditor, 403), (outsider, 404)):
        posts = [member.post(auditor.page + path) for path in ("", "disconnect/")]
        assert {reply.status_code for reply in (*posts, member.http.get(f"{auditor.page}callback/"))} == {
            expected
        }
    assert not shop.received
    document = server.http.get(f"{auditor.page}client.json").json()
    assert (document["client_id"], document["redirect_uris"]) == (
        f"{auditor.page}client.json",
        [f"{auditor.page}callback/"],
    )


def test_a_backend_checks_the_intent_and_the_exchanged_token(new_tenant, shop):
    tenant = new_tenant([shop.config("shop", auth={"kind": "exchange"})])
    client = tenant.client(subject="customer-7")
    client.call("shop__echo", {"order": "é1", "amount": 12.5, "lines": [{"b": 1, "a": None}]})
    (call,) = shop.of("tools/call")
    intent, access = call.headers["X-Countersign-Intent"], call.headers["Authorization"].split()[1]
    keys = jwt.PyJWKSet.from_dict(tenant.agent().http.get("/.well-known/jwks.json").json())

    def verified(token):
        key = keys[jwt.get_unverified_header(token)["kid"]]
        return jwt.decode(token, key, ["EdDSA"], audience="shop", issuer=tenant.url)

    evidence = tenant.agent(subject="customer-7").evidence(client.session)
    canonical = json.dumps(call.arguments, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    claims = verified(intent)
    assert claims.pop("exp") - claims.pop("iat") == 60
    assert claims == {
        "iss": tenant.url,
        "aud": "shop",
        "agent": "bot",
        "sub": "customer-7",
        "tool": "echo",
        "arguments_sha256": hashlib.sha256(canonical.encode()).hexdigest(),
        "jti": evidence.finished["call"],
        "session": evidence.events[0]["session"],
    }
    assert (verified(access)["scope"], verified(access)["sub"]) == ("tool:shop__echo", "customer-7")
    assert [status(tenant.mcp_urls("shop"), token) for token in (intent, access)] == [401, 401]


def test_a_callers_token_is_exchanged_at_its_own_issuer_only(new_tenant, shop, authority):
    tenant = with_client(new_tenant, shop, authority, "exchange")
    with AuthorizationServer() as other:
        for name, issuer in (("own", authority), ("other", other)):
            trust(tenant, issuer, name)
            token = issuer.sign()
            assert tenant.client("shop", "modern", key=token).try_call("echo").denial is None
            last = authority.of(EXCHANGE)[-1]
            assert (last["subject_token"] == token, last["scope"]) == (issuer is authority, "tool:shop__echo")


def test_a_callers_token_goes_on_only_if_it_was_issued_for_the_backend(new_tenant, shop, authority):
    tenant = new_tenant([shop.config("shop", auth={"kind": "caller", "audience": "api://shop"})])
    trust(tenant, authority)
    (url,) = tenant.mcp_urls("shop")

    def call(token):
        return text_of(tenant.client("shop", "modern", key=token).call("echo"))

    for token in (tenant.key(), authority.sign(), authority.sign(aud=[AUDIENCE, "api://other"])):
        assert "issued for it" in call(token)
    assert not shop.received
    for_both = authority.sign(aud=[AUDIENCE, "api://shop"])
    assert call(for_both) == "{}"
    assert "issued for it" in call(tenant.key())
    for gateways_own in (AUDIENCE, url):
        tenant.change("backends", "shop", auth={"kind": "caller", "audience": gateways_own})
        assert "issued for it" in call(authority.sign(aud=gateways_own))
    assert {each.headers["Authorization"] for each in shop.received} == {f"Bearer {for_both}"}


def test_metadata_names_the_identity_providers_and_no_backend(new_tenant, shop, authority, server):
    tenant = new_tenant({"shop": shop})
    none_yet, no_tenant = (server.http.get(f"{METADATA}/t/{slug}/mcp") for slug in (tenant.slug, "nobody"))
    assert (none_yet.status_code, none_yet.content) == (404, no_tenant.content)
    trust(tenant, authority, scopes=["tool:shop__*"])
    trust(
        tenant,
        authority,
        "cluster",
        issuer=f"{authority.url}/k8s",
        use="assertions",
        required_claims={"sub": "a"},
    )
    for endpoint in ("mcp", "v1/mcp", "mcp/shop", "v1/mcp/missing"):
        url, where = f"{tenant.url}/{endpoint}", f"{server.origin}{METADATA}/t/{tenant.slug}/{endpoint}"
        refused = McpClient(url, None, "modern").request("tools/list")
        assert (refused.status, refused.headers["www-authenticate"]) == (
            401,
            f'Bearer resource_metadata="{where}"',
        )
        assert server.http.get(where).json() == {
            "resource": url,
            "authorization_servers": [authority.url],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["tool:*"],
        }


def test_a_token_for_an_endpoints_url_is_good_there_alone(new_tenant, shop, authority, server):
    tenant = new_tenant({"shop": shop, "bank": shop})
    trust(tenant, authority)
    url = f"{tenant.url}/mcp/shop"
    token = authority.sign(aud=url)
    assert [status(each, token) for each in (url, f"{tenant.url}/mcp/bank", f"{tenant.url}/mcp")] == [
        200,
        401,
        401,
    ]
    agent = server.agent(token, tenant.slug)
    assert (agent.chat().status_code, agent.http.get("/v1/budgets").status_code) == (401, 401)
    assert "receipt" in agent.http.post("/v1/revoke", data={"token": token}).json()
    assert status(url, token) == 401

    token = authority.sign(aud=url)
    assert status(url, token) == 200
    trust(tenant, authority, "admins", audience="countersign-admins", agents=["other-bot"])
    assert status(url, token) == 401


@pytest.mark.parametrize(
    ("mode", "backend", "tool"), [("legacy", None, "shop__echo"), ("auto", "shop", "echo")]
)
def test_the_sdks_oauth_client_finds_the_provider_and_gets_through(
    new_tenant, shop, authority, mode, backend, tool
):
    import httpx2
    from mcp import Client
    from mcp.client.oauth import BrowserAuth
    from mcp.client.streamable_http import streamable_http_client

    tenant = new_tenant({"shop": shop})
    trust(tenant, authority)
    (url,) = tenant.mcp_urls(backend)

    def consent(start):
        with httpx.Client(timeout=60, trust_env=False, verify=False) as browser:
            browser.get(authority.allow(browser.get(start).headers["location"]))

    async def use(people):
        async def open_url(start):
            people.submit(consent, start)

        auth = BrowserAuth("test", open_url=open_url)
        async with (
            asyncio.timeout(60),
            httpx2.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            return await client.call_tool(tool, {"a": 1})

    with ThreadPoolExecutor() as pool:
        assert asyncio.run(use(pool)).content[0].text == '{"a": 1}'
    assert [form["resource"] for form in authority.requests] == [url]
