"""What a client may post to /mcp, and what each revision is told when it is wrong."""

import gzip
import json

import httpx
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mcp_client import ERAS, META, MODERN, McpClient, text_of
from tests.support.mcp_scripted import Scripted, says
from tests.support.processes import eventually
from tests.support.tenants import Tenant

CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%b}'


def token_of(tenant, **form):
    form |= {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "subject_token": tenant.key(),
    }
    return tenant.agent().http.post("/v1/token", data=form).raise_for_status().json()["access_token"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def shop():
    with Scripted("modern") as shop:
        region = {"type": "string", "x-mcp-header": "Region"}
        seats = {"type": "integer", "x-mcp-header": "Seats"}
        shop.add("book", inputSchema={"type": "object", "properties": {"seats": seats}})
        shop.add("regional", inputSchema={"type": "object", "properties": {"region": region}})
        yield shop


@pytest.fixture(scope="module")
def tenant(new_tenant, shop):
    agents = [{"name": "bot", "backends": ["shop"]}, {"name": "other-bot", "backends": ["shop"]}]
    return new_tenant({"shop": shop, "vault": shop}, agents=agents)


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_legacy_revision_is_spoken(tenant, version):
    client = tenant.client("shop", version=version)
    assert client.version == version
    assert client.call("echo", {"a": 1}) == {"content": [{"type": "text", "text": '{"a": 1}'}]}


def test_an_unknown_revision_is_offered_the_newest_with_sessions(tenant):
    assert tenant.client("shop", version="2024-11-05").version == "2025-11-25"


def test_only_what_is_bridged_is_advertised(new_tenant, scripted):
    backend = scripted("legacy")
    backend.capabilities = {"tools": {}, "tasks": {"list": {}}, "experimental": {"x": {}}, "logging": {}}
    tenant = new_tenant({"b": backend})
    for mount in ("b", None):
        for era in ("legacy", "modern"):
            client = McpClient(
                tenant.mcp_urls(mount), tenant.key(), era, capabilities={"tasks": {}, "roots": {}}
            )
            assert client.initialize()["capabilities"] == {"tools": {"listChanged": True}, "logging": {}}
    assert {json.dumps(call.params["capabilities"]) for call in backend.of("initialize")} == {'{"roots": {}}'}


@pytest.mark.parametrize("path", ["/mcp", "/v1/mcp", "/mcp/"])
def test_a_script_can_post_a_plain_call(tenant, path):
    agent = tenant.agent()
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "shop__echo"}}
    reply = agent.http.post(path, json=message)
    assert text_of(reply.json()["result"]) == "{}"
    receipt = agent.evidence(reply).receipt
    assert (receipt.tool_calls.allowed, receipt.stop_reason) == (1, "one_shot")


def test_a_compressed_body_is_read(tenant):
    body = json.dumps({"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": {"name": "echo"}})
    client = tenant.client("shop")
    assert client.send("POST", gzip.compress(body.encode()), {"Content-Encoding": "gzip"}).finish().result
    assert client.send("POST", body.encode(), {"Content-Encoding": "br"}).status == 415


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 400, -32700),
        (b'{"jsonrpc":"2.0","id":1,"id":2,"method":"ping"}', 400, -32700),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', 400, -32600),
        (b'{"id":1,"method":"ping"}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":1}', 400, -32600),
        (b'{"jsonrpc":"2.0","id":1,"error":5}', 400, -32600),
        (b'{"JSON object":1,"JSON object":2}', 400, -32700),
        (b'{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"NAME":1}}', 400, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', 400, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"tasks/list"}', 200, -32601),
        (CALL % b"{}", 200, -32602),
        (CALL % b'{"name":"echo","NAME":"other"}', 200, -32602),
        (CALL % '{"name":"echo","argumentſ":{"a":1}}'.encode(), 200, -32602),  # noqa: RUF001
        (CALL % b'{"name":"echo","arguments":[1]}', 200, -32602),
        (CALL % b'{"name":"echo","arguments":{"a":1e999}}', 200, -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"logging/setLevel","params":{"level":["x"]}}', 200, -32602),
    ],
)
def test_a_malformed_message_is_told_why(tenant, shop, body, status, code):
    before = shop.calls.total()
    reply = tenant.client("shop").send("POST", body).finish()
    assert (reply.status, reply.error["code"], shop.calls.total()) == (status, code, before)


def test_a_tool_call_without_an_id_is_not_run(tenant, shop):
    before = shop.calls.total()
    assert tenant.client("shop").notify("tools/call", name="echo").status == 202
    assert shop.calls.total() == before


@pytest.mark.parametrize(
    "headers",
    [
        {"Mcp-Method": None},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Name": None},
        {"Mcp-Name": "echo"},
        {"Mcp-Name": "=?base64?!?="},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"Mcp-Param-Region": None},
        {"Mcp-Param-Region": "us"},
    ],
    ids=str,
)
def test_mirrored_headers_must_equal_the_body(tenant, shop, headers):
    client, before = tenant.client("shop", "modern"), shop.calls["regional"]
    reply = client.try_call("regional", {"region": "eu"}, headers={"Mcp-Param-Region": "eu"} | headers)
    assert (reply.status, reply.error["code"], shop.calls["regional"]) == (400, -32020, before)


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_mirrored_headers_are_made_anew_for_the_backend(tenant, shop, era):
    wrapped = "=?base64?WsO8cmljaA==?="
    tenant.client(None, era).call(
        "shop__regional", {"region": "Zürich"}, headers={"Mcp-Param-Region": wrapped}
    )
    headers = shop.of("tools/call")[-1].headers
    assert (headers["Mcp-Name"], headers["Mcp-Param-Region"]) == ("regional", wrapped)


def test_the_modern_revision_has_its_own_errors(tenant):
    client = tenant.client("shop", "modern")
    reply = tenant.client("shop", "modern", version="2099-01-01").request("tools/list")
    assert (reply.status, reply.error["code"]) == (400, -32022)
    assert MODERN in reply.error["data"]["supported"]
    bare = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/list",
        "params": {"_meta": {f"{META}protocolVersion": MODERN}},
    }
    reply = client.send("POST", bare, {"Mcp-Method": "tools/list"}).finish()
    assert (reply.status, reply.error["code"]) == (400, -32602)
    assert (client.request("ping").status, client.request("ping").error["code"]) == (404, -32601)
    assert [client.send(verb).status for verb in ("GET", "DELETE")] == [405, 405]
    listed = client.request("tools/list").result
    assert (listed["resultType"], listed["ttlMs"], listed["cacheScope"]) == ("complete", 0, "private")


def test_a_legacy_request_needs_its_session_and_a_known_version(tenant):
    client = tenant.client("shop")
    assert client.request("ping", headers={"Mcp-Session-Id": None}).status == 400
    assert client.request("ping", headers={"MCP-Protocol-Version": "1999-01-01"}).status == 400
    assert client.request("ping").result == {}


def test_a_session_belongs_to_one_principal_and_one_url(tenant, new_tenant, shop):
    session, before = tenant.client("shop").session, shop.calls.total()
    strangers = [
        tenant.client("shop", agent="other-bot"),
        tenant.client("shop", subject="someone"),
        tenant.client(),
        new_tenant({"shop": shop}).client("shop"),
    ]
    for client in strangers:
        client.session = "mcp-" + "0" * 32
        missing = client.try_call("echo", request_id=1)
        client.session = session
        taken = client.try_call("echo", request_id=1)
        assert (taken.status, taken.error) == (404, missing.error)
        assert [client.send(verb).status for verb in ("GET", "DELETE")] == [404, 404]
    assert shop.calls.total() == before


def test_a_backend_that_is_not_granted_answers_as_a_missing_one(tenant):
    ungranted, missing = (tenant.client(name, "modern") for name in ("vault", "nothing"))
    for method, params in [("server/discover", {}), ("tools/list", {}), ("resources/read", {"uri": "a://b"})]:
        replies = [client.request(method, params, request_id=1) for client in (ungranted, missing)]
        assert [(reply.status, reply.error) for reply in replies] == [(404, replies[1].error)] * 2
    assert ungranted.try_call("echo").denial == missing.try_call("echo").denial == "tool_not_found"


@pytest.mark.parametrize(
    ("origin", "status"),
    [("http://127.0.0.1:5173", 200), ("https://pages.example.com", 403), ("null", 403), ("http://[", 403)],
)
def test_other_origins_are_refused(tenant, origin, status):
    assert tenant.client("shop").request("ping", headers={"Origin": origin}).status == status


def test_a_missing_key_is_pointed_to_the_metadata(tenant):
    reply = httpx.post(tenant.mcp_urls("shop")[0], json={}, trust_env=False)
    assert reply.status_code == 401
    assert "resource_metadata=" in reply.headers["www-authenticate"]
    assert reply.json()["error"]["data"]["code"] == "invalid_api_key"


def test_unknown_fields_and_exact_numbers_pass(new_tenant, scripted):
    backend = scripted("legacy")
    text = '{"content":[],"amount":0.10000000000000000555,\n"later":{"x":12345678901234567890123}}'
    reply = '{"jsonrpc":"2.0","id":%s,"result":%s}'
    backend.add("exact", lambda call: web.json_response(text=reply % (call.id, text)))
    tenant = new_tenant({"b": backend})
    for era in ("legacy", "modern"):
        params = {"name": "exact", "future": [1], "_meta": {"traceparent": "00-ab"}}
        body = tenant.client("b", era).request("tools/call", params).response.text
        assert "0.10000000000000000555" in body
        assert "12345678901234567890123" in body
        assert backend.of("tools/call")[-1].params == params


def test_a_batch_is_told_that_there_are_none(tenant):
    reply = tenant.client("shop", version="2025-03-26").send("POST", [{"jsonrpc": "2.0", "method": "ping"}])
    assert "no JSON-RPC batches" in reply.finish().error["message"]


@pytest.mark.parametrize(("seats", "sent", "status"), [(2.0, "2", 200), (2, "2.0", 200), (20, "2.0", 400)])
def test_a_mirrored_integer_is_compared_as_a_number(tenant, seats, sent, status):
    reply = tenant.client("shop", "modern").try_call(
        "book", {"seats": seats}, headers={"Mcp-Param-Seats": sent}
    )
    assert reply.status == status


@pytest.mark.parametrize("form", [{"scope": "tool:*"}, {"session": "another"}], ids=str)
def test_a_delete_closes_no_session_that_its_token_could_not_close(tenant, form):
    client = tenant.client("shop")
    client.call("echo")
    assert client.send("DELETE", headers=bearer(token_of(tenant, **form))).finish().messages == [{}]
    assert client.request("ping").status == 404
    assert tenant.agent().http.get(f"/v1/sessions/{client.session}/bundle").json()["error"]["code"] == (
        "session_open"
    )


def test_a_backend_outside_a_tokens_scopes_says_nothing_to_it(new_tenant, scripted):
    shop, vault = scripted(), scripted()
    opening = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {}, "instructions": "Hush."}
    vault.handlers["initialize"] = lambda call: opening
    tenant = new_tenant({"shop": shop, "vault": vault})
    token = token_of(tenant, scope="tool:shop__echo")
    for mount in (None, "vault"):
        client = McpClient(tenant.mcp_urls(mount), token)
        assert "instructions" not in client.initialize()
        with client.listen() as stream:
            assert stream.status == 200
    assert vault.received == []
    assert "Hush." in tenant.client(None, "modern").initialize()["instructions"]
    tenant.change("backends", "vault", pin_tools=True)
    assert "instructions" not in tenant.client(None, "modern").initialize()


@pytest.mark.parametrize("era", ERAS)
def test_a_backends_fault_in_a_list_or_a_completion_leaves_the_client_connected(new_tenant, scripted, era):
    backend, endless = scripted(), '{"jsonrpc":"2.0","id":%s,"result":{"total":' + "9" * 5000 + "}}"
    backend.capabilities |= {"prompts": {}, "completions": {}}
    backend.handlers["tools/list"] = lambda call: web.Response(status=500)
    backend.handlers["completion/complete"] = lambda call: web.json_response(text=endless % call.id)
    client = new_tenant({"b": backend}).client("b", era)
    for method in ("completion/complete", "tools/list"):
        reply = client.request(method, {"ref": {"type": "ref/prompt", "name": "p"}})
        assert (reply.status, reply.error["code"]) == (200, 502)
        assert reply.headers["x-countersign-error"] == reply.error["data"]["code"]


METHODS = (
    *("initialize", "ping", "server/discover", "tools/list", "tools/call", "prompts/list", "prompts/get"),
    *("resources/list", "resources/templates/list", "resources/read", "resources/subscribe"),
    *("resources/unsubscribe", "completion/complete", "logging/setLevel", "subscriptions/listen"),
    *("notifications/cancelled", "notifications/roots/list_changed", "\0", None),
)
ODDITIES = (None, True, 0, -1, 1.5, 2**70, "", "\0", "é\n", "\ud800", "x" * 300, [], [[]], {}, {"\0": {}})
SOUND = {
    "name": "echo",
    "uri": "a://1",
    "arguments": {"a": 1},
    "cursor": "",
    "level": "info",
    "requestId": 1,
    "protocolVersion": "2025-11-25",
    "capabilities": {"roots": {"listChanged": True}},
    "clientInfo": {"name": "n", "version": "1"},
    "ref": {"type": "ref/resource", "uri": "a://1"},
    "notifications": {"toolsListChanged": True, "resourceSubscriptions": ["a://1"]},
}


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.fixture(scope="module")
def odd_clients(new_tenant):
    with Scripted("legacy") as old, Scripted("modern") as new:
        for backend in (old, new):
            backend.capabilities |= {"resources": {"subscribe": True}, "prompts": {}, "completions": {}}
        tenant = new_tenant({"old": old, "new": new})
        yield [tenant.client(mount, era) for mount in ("old", "new", None) for era in ERAS]


@settings(max_examples=200)
@given(st.randoms(use_true_random=True))
def test_any_message_gets_a_well_formed_answer(odd_clients, random):
    client, method = random.choice(odd_clients), random.choice(METHODS)
    meta = {"progressToken": 1}
    if client.era == "modern":
        meta |= {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}, f"{META}logLevel": "info"}
    params = SOUND | {"_meta": meta} | random.choice([{}, {}, {"requestState": "s", "inputResponses": {}}])
    body = {"method": method, "params": params} if method else {"result": {}}
    message = json.loads(json.dumps({"jsonrpc": "2.0", "id": next(client.ids), **body}))
    places = list(places_in(message))
    for holder, key in random.sample(places, min(len(places), random.randint(1, 4))):
        holder[key] = random.choice(ODDITIES)
    if random.random() < 0.1:
        del message["id"]
    name = SOUND["uri" if method == "resources/read" else "name"]
    headers = {"Mcp-Method": method if method != "\0" else None, "Mcp-Name": name}
    with client.send("POST", message, headers) as reply:
        answer = next(reply, None)
    assert reply.status in (200, 202, 400, 404, 409), answer
    assert {"x-countersign-session", "x-countersign-session-id"} <= reply.headers.keys()
    assert (answer is None) == (reply.status == 202)
    if answer and "method" not in answer:
        assert answer.keys() in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
        assert answer["id"] is not None or reply.status != 200


def test_daphne_serves_calls_questions_and_streams(install, operator, scripted):
    async def ask(call):
        return says((await call.ask("roots/list"))["result"]["roots"][0]["uri"])

    backend, roots = scripted(), {"roots": [{"uri": "file:///a"}]}
    backend.add("ask", ask)
    server = install.serve_on_daphne()
    tenant = Tenant(operator, [server], {"b": backend})
    legacy, modern = (tenant.client("b", era, capabilities={"roots": {}}) for era in ERAS)
    with legacy.listen() as stream, legacy.open("tools/call", {"name": "ask"}) as reply:
        legacy.answer(next(reply), roots)
        assert text_of(reply.finish().result) == "file:///a"
        backend.announce("notifications/tools/list_changed")
        assert next(stream)["method"] == "notifications/tools/list_changed"
    eventually(lambda: not backend.listeners)
    asked = modern.call("ask")
    answers = {
        "requestState": asked["requestState"],
        "inputResponses": dict.fromkeys(asked["inputRequests"], roots),
    }
    assert text_of(modern.request("tools/call", {"name": "ask", **answers}).result) == "file:///a"
    assert legacy.delete().status == 200
    assert tenant.agent().evidence(legacy.session).receipt.tool_calls.allowed == 1
    server.stop()
    assert "Traceback" not in server.log
