"""The gates of a tool call, and what its session's evidence says of it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.end_to_end.mcp.test_approvals import desk_of
from tests.support.mcp_client import ERAS, text_of
from tests.support.mcp_scripted import Failure, says
from tests.support.processes import eventually

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def waits_for(release):
    async def handler(call):
        await call.wait(release)
        return says("done")

    return handler


def test_model_and_tool_calls_share_a_receipt(new_tenant, scripted, provider):
    shop = scripted()
    shop.add("delete_all")
    tenant = new_tenant(
        [shop.config("shop"), {"name": "provider", "kind": "openai", "url": provider.url}],
        models=[{"name": "m", "targets": [{"backend": "provider"}]}],
        policies=[{"name": "no-deletes", "kind": "tools", "deny": ["shop__delete_*"]}],
    )
    client, agent = tenant.client(headers={"X-Countersign-Session": "job"}), tenant.agent()
    agent.chat(session="job").raise_for_status()
    allowed = client.try_call("shop__echo", {"note": f"token {SECRET}"})
    assert client.try_call("shop__delete_all").denial == "policy_denied"
    assert client.delete().status == 200
    # The header named the session, so ending the MCP session leaves it open.
    assert (
        agent.chat(session="job").headers["x-countersign-session-id"]
        == allowed.headers["x-countersign-session-id"]
    )

    evidence = agent.evidence("job")
    receipt = evidence.receipt
    assert (receipt.model_calls, receipt.tool_calls.allowed, receipt.tool_calls.blocked) == (2, 1, 1)
    assert receipt.complete
    (started,) = evidence.of_type("tool.started")
    assert (started["tool"], started["backend"]) == ("shop__echo", "shop")
    assert evidence.content(started["content"]["arguments"])["note"].startswith("token ")
    assert SECRET in text_of(allowed.result)
    assert SECRET.encode() not in evidence.raw
    assert evidence.of_type("tool.denied")[0]["findings"][0]["policy"] == "no-deletes"


def test_delete_ends_the_session_with_its_receipt(new_tenant, scripted):
    shop = scripted()
    tenant = new_tenant({"shop": shop})
    client = tenant.client("shop")
    client.call("echo")
    ended = client.delete()
    evidence = tenant.agent().evidence(client.session)
    assert ended.messages == [evidence.bundle["receipt"]]
    types = ["session.opened", "mcp.opened", "tool.started", "call.finished", "session.closed"]
    assert [event["type"] for event in evidence.events] == types
    assert (client.try_call("echo").status, client.request("ping").status, shop.calls["echo"]) == (
        404,
        404,
        1,
    )
    eventually(lambda: not shop.sessions)


def test_delete_lets_a_running_call_finish(new_tenant, scripted):
    shop, release = scripted(), threading.Event()
    shop.add("slow", waits_for(release))
    tenant = new_tenant({"shop": shop})
    client = tenant.client("shop")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.call, "slow")
        eventually(lambda: shop.calls["slow"])
        assert client.delete().messages == [{}]
        assert shop.sessions
        release.set()
        assert text_of(running.result()) == "done"
    assert tenant.agent().evidence(client.session).receipt.complete
    eventually(lambda: not shop.sessions)


@pytest.mark.parametrize("era", ERAS)
def test_gates_come_in_order_and_deny_with_a_result(new_tenant, scripted, era):
    shop = scripted()
    for name in ("refund", "wipe"):
        shop.add(name, inputSchema=AMOUNT)
    tenant = new_tenant(
        [shop.config("shop", api_key_env="KEY")],
        variables={"KEY": "backend-key-123456"},
        policies=[
            {"name": "cap", "kind": "budget", "per": "agent", "max_tool_calls": 1},
            {"name": "no-wipes", "kind": "tools", "deny": ["shop__wipe", "*__hidden-pattern"]},
        ],
    )
    client = tenant.client(None, era, headers={"X-Countersign-Session": "s"})
    narrow = tenant.add("agent-keys", agent="bot", scopes=["tool:shop__echo"])["key"]
    client.call("shop__echo")
    replies = {
        "insufficient_scope": tenant.client(None, era, key=narrow).try_call("shop__missing"),
        "tool_not_found": client.try_call("shop__missing"),
        "invalid_arguments": client.try_call("shop__wipe", {"amount": "all"}),
        "policy_denied": client.try_call("shop__wipe", {"amount": 1}),
        "budget_exceeded": client.try_call("shop__refund", {"amount": 1}),
    }
    for code, reply in replies.items():
        assert (reply.status, reply.result["isError"], reply.denial) == (200, True, code)
        assert text_of(reply.result).startswith(f"{code}: ")
        assert reply.headers["x-countersign-error"] == code
        shown = reply.response.text + str(reply.headers)
        assert not any(part in shown for part in (str(shop.port), "backend-key", "hidden-pattern"))
    assert shop.calls == {"echo": 1}
    assert tenant.agent().evidence("s").receipt.tool_calls.blocked == 4


def test_a_change_binds_the_next_call(cluster, scripted):
    shop = scripted()
    tenant = cluster.new_tenant({"shop": shop})
    client = tenant.client()
    for _ in range(2):
        client.call("shop__echo")
    tenant.add("policies", name="none", kind="tools", deny=["*"])
    assert [client.try_call("shop__echo").denial for _ in range(2)] == ["policy_denied"] * 2
    tenant.change("agents", "bot", backends=[])
    assert [client.try_call("shop__echo").denial for _ in range(2)] == ["tool_not_found"] * 2
    client.delete()
    assert [client.try_call("shop__echo").status for _ in range(2)] == [404] * 2
    assert shop.calls["echo"] == 2


def test_a_tool_budget_holds_over_two_workers(cluster, scripted):
    shop = scripted("modern")
    payouts = {"refunds": {"tools": ["shop__echo"], "argument": "amount", "max": 100}}
    tenant = cluster.new_tenant(
        {"shop": shop}, policies=[{"name": "cap", "kind": "budget", "per": "tenant", "payouts": payouts}]
    )
    client = tenant.client("shop", "modern")
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: client.try_call("echo", {"amount": 30}), range(20)))
    assert shop.calls["echo"] == sum(reply.denial is None for reply in replies) == 3


def test_a_tool_that_fails_has_still_run(new_tenant, scripted):
    def crash(call):
        raise Failure(-32603, "It broke.")

    shop = scripted()
    shop.add("crash", crash)
    tenant = new_tenant(
        {"shop": shop}, policies=[{"name": "cap", "kind": "budget", "per": "agent", "max_tool_calls": 1}]
    )
    client = tenant.client("shop")
    assert [client.try_call("crash", request_id=9).error["message"] for _ in range(2)] == ["It broke."] * 2
    assert (shop.calls["crash"], client.try_call("echo").denial) == (1, "budget_exceeded")
    finished = tenant.agent().evidence(client.session).finished
    assert (finished["outcome"], finished["is_error"]) == ("completed", True)


def test_a_call_has_a_total_deadline(new_tenant, scripted):
    async def chatter(call):
        while call.is_connected:
            await call.notify("notifications/message", level="info", data="still here")
            await asyncio.sleep(0.05)
        return says("late")

    shop = scripted()
    shop.add("chatter", chatter)
    tenant = new_tenant([shop.config("shop", timeout_seconds=1)])
    client = tenant.client("shop")
    reply = client.try_call("chatter", request_id=1)
    assert (reply.denial, "may have run" in text_of(reply.result)) == ("upstream_timeout", True)
    assert client.try_call("chatter", request_id=1).status == 409
    evidence = tenant.agent().evidence(client.session)
    assert (evidence.finished["outcome"], evidence.receipt.complete) == ("uncertain", False)
    eventually(lambda: shop.of("notifications/cancelled"))


def test_a_result_is_capped_at_16_mib(new_tenant, scripted):
    shop = scripted()
    shop.add("sized", lambda call: says("x" * call.arguments["size"]))
    client = new_tenant({"shop": shop}).client("shop")
    assert len(text_of(client.call("sized", {"size": 15 * 1024**2}))) == 15 * 1024**2
    denials = [client.try_call("sized", {"size": 17 * 1024**2}, request_id="big").denial for _ in range(2)]
    assert (denials, shop.calls["sized"]) == (["upstream_reply_too_large"] * 2, 2)


def test_too_many_at_once_get_a_503(new_tenant, scripted):
    shop, release = scripted(), threading.Event()
    shop.add("slow", waits_for(release))
    client = new_tenant([shop.config("shop", max_concurrent=2)]).client("shop")
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(client.call, "slow") for _ in range(2)]
        eventually(lambda: shop.calls["slow"] == 2)
        refused = client.try_call("echo", request_id="later")
        release.set()
        assert all(each.result() for each in running)
    assert (refused.status, refused.headers["retry-after"]) == (503, "1")
    assert client.try_call("echo", request_id="later").denial is None


def test_a_rate_counts_calls_at_once(new_tenant, scripted):
    shop, release = scripted(), threading.Event()
    shop.add("slow", waits_for(release))
    rate = {"name": "one", "kind": "rate", "per": "agent", "max_concurrent": 1}
    client = new_tenant({"shop": shop}, policies=[rate]).client("shop")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.call, "slow")
        eventually(lambda: shop.calls["slow"])
        refused = client.try_call("echo")
        release.set()
        running.result()
    assert refused.denial == "rate_limited"
    assert refused.result["_meta"]["countersign/error"]["retry_after"] >= 1
    assert client.try_call("echo").denial is None


def test_a_revocation_stops_a_running_call(new_tenant, scripted):
    shop = scripted()
    shop.add("slow", waits_for(threading.Event()))
    tenant = new_tenant({"shop": shop})
    client = tenant.client("shop")
    with ThreadPoolExecutor() as pool, client.listen() as stream:
        running = pool.submit(client.try_call, "slow")
        eventually(lambda: shop.calls["slow"])
        tenant.add("revocations", agent="bot")
        assert running.result().status == 401
        assert list(stream) == []
    eventually(lambda: shop.of("notifications/cancelled"))


@pytest.mark.parametrize("action", ["mask", "block"])
def test_guardrails_cover_all_that_a_backend_sends(new_tenant, scripted, action):
    async def leak(call):
        await call.notify("notifications/message", level="info", data="ask a@example.com")
        answer = await call.ask("elicitation/create", message="Is it a@example.com?", requestedSchema={})
        return says(f"a@example.com {'result' in answer}")

    shop = scripted()
    shop.add("leak", leak)
    shop.capabilities["resources"] = {}
    shop.handlers["resources/read"] = lambda call: {"contents": [{"uri": "a://b", "text": "a@example.com"}]}
    guardrail = {"name": "mail", "kind": "guardrail", "detectors": ["email"], "action": action}
    tenant = new_tenant({"shop": shop}, policies=[guardrail])
    client = tenant.client("shop", capabilities={"elicitation": {}})
    with client.open("tools/call", {"name": "leak"}, request_id=5) as stream:
        for message in stream:
            if message.get("method") == "elicitation/create":
                client.answer(message, {"action": "accept", "content": {"to": "b@example.com"}})
    again, read = client.try_call("leak", request_id=5), client.request("resources/read", {"uri": "a://b"})
    sent = client.try_call("echo", {"to": "b@example.com"})
    assert len(stream.messages) == (3 if action == "mask" else 1)
    assert again.result == stream.result
    assert sent.denial == stream.denial == (None if action == "mask" else "policy_denied")
    assert "@example.com" not in json.dumps([stream.messages, read.messages])
    assert not any(b"@example.com" in call.body for call in shop.received)
    assert b"@example.com" not in tenant.agent().evidence(client.session).raw


def test_reads_are_recorded_and_are_no_tool_calls(new_tenant, scripted):
    def missing(call):
        raise Failure(-32002, "No such resource.")

    shop = scripted()
    shop.capabilities |= {"resources": {}, "prompts": {}}
    shop.handlers |= {"resources/read": missing, "prompts/get": lambda call: {"messages": []}}
    tenant = new_tenant(
        {"shop": shop}, policies=[{"name": "cap", "kind": "budget", "per": "agent", "max_tool_calls": 1}]
    )
    legacy, modern = (tenant.client("shop", era, headers={"X-Countersign-Session": "s"}) for era in ERAS)
    assert legacy.request("prompts/get", {"name": "p"}).result == {"messages": []}
    assert [each.request("resources/read", {"uri": "a://b"}).error["code"] for each in (legacy, modern)] == [
        -32002,
        -32602,
    ]
    assert legacy.try_call("echo").denial is None
    evidence = tenant.agent().evidence("s")
    methods = [event["method"] for event in evidence.of_type("tool.started")]
    assert methods == ["prompts/get", "resources/read", "resources/read", "tools/call"]
    assert evidence.receipt.tool_calls.allowed == 1


def test_a_jsonrpc_backend_takes_plain_posts(new_tenant, scripted):
    plain = scripted("jsonrpc")
    plain.add("fails", lambda call: web.Response(status=500, text="at 10.0.0.7"))
    client = new_tenant({"plain": plain}).client()
    assert text_of(client.call("plain__echo", {"a": 1})) == '{"a": 1}'
    assert plain.of("tools/call")[0].params == {"name": "echo", "arguments": {"a": 1}}
    failed = client.try_call("plain__fails")
    assert (failed.denial, "10.0.0.7" in failed.response.text) == ("upstream_error", False)
    assert not plain.of("initialize")


def answers_with(text):
    return lambda call: web.json_response(text=f'{{"jsonrpc":"2.0","id":{call.id},"result":{text}}}')


def test_a_mask_leaves_binary_content_and_the_replys_frame_whole(new_tenant, scripted):
    binary = "AAAA1234/w=="
    blocks = [
        {"type": "image", "mimeType": "image/png", "data": binary},
        {"type": "resource", "resource": {"uri": "a://b", "mimeType": "audio/mp4", "blob": binary}},
        {"type": "resource_link", "uri": "a://b", "name": "n", "size": 123456},
    ]
    dated = {"type": "text", "annotations": {"lastModified": "2027-01-01T00:00:00Z", "priority": 0.12345}}
    others = {"structuredContent": {"type": "text", "blob": binary}, "x1234": 1, "isError": True}

    def crash(call):
        raise Failure(-32603, "At 1234.")

    shop = scripted()
    fake = {"type": "image", "data": "pin 1234"}
    shop.add("mixed", lambda call: {"content": [*blocks, dated | {"text": "1234"}, fake], **others})
    shop.add("crash", crash)
    patterns = {"n": r"\d{4,}", "w": "text|image|Error"}
    guardrail = {
        "name": "g",
        "kind": "guardrail",
        "patterns": patterns,
        "action": "mask",
        "where": ["results"],
    }
    client = new_tenant({"shop": shop}, policies=[guardrail]).client("shop")
    assert client.call("mixed") == {
        "content": [*blocks, dated | {"text": "[redacted:n]"}, fake | {"data": "pin [redacted:n]"}],
        "structuredContent": {"type": "[redacted:w]", "blob": "AAAA[redacted:n]/w=="},
        "x[redacted:n]": 1,
        "isError": True,
    }
    assert client.try_call("crash").error == {"code": -32603, "message": "At [redacted:n]."}


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_guardrail_changes_no_byte_of_a_result_unless_its_event_says_so(new_tenant, scripted, mode):
    exact = '{"content":[], "amount":0.10000000000000000555}'
    repeated = '{"content":[],"to":"a@example.com","to":"nobody"}'
    shop = scripted()
    shop.add("exact", answers_with(exact))
    shop.add("repeated", answers_with(repeated))
    guardrail = {"name": "mail", "kind": "guardrail", "detectors": ["email"], "mode": mode}
    tenant = new_tenant({"shop": shop}, policies=[guardrail])
    client = tenant.client("shop")
    assert exact in client.try_call("exact").response.text
    assert ("a@example.com" in client.try_call("repeated").response.text) == (mode == "observe")
    changes = [
        each.get("changes") for each in tenant.agent().evidence(client.session).of_type("call.finished")
    ]
    assert changes == [None, ["reply_rewritten"] if mode == "enforce" else None]


def test_a_guardrail_sees_what_a_resources_uri_carries(new_tenant, scripted):
    shop = scripted()
    shop.capabilities["resources"] = {}
    shop.handlers["resources/read"] = lambda call: {"contents": []}
    guardrail = {"name": "mail", "kind": "guardrail", "detectors": ["email"]}
    client = new_tenant({"shop": shop}, policies=[guardrail]).client("shop")
    refused = client.request("resources/read", {"uri": "crm://people?mail=a@example.com"})
    assert (refused.error["data"]["code"], shop.of("resources/read")) == ("policy_denied", [])


def test_large_arguments_pass_and_a_result_of_too_many_values_is_not_read(new_tenant, scripted):
    shop, arguments = scripted(), {"text": "x" * 300_000}
    shop.add("many", answers_with('{"content":[],"x":[' + "0," * 2_000_000 + "0]}"))
    client = new_tenant({"shop": shop}).client("shop")
    assert json.loads(text_of(client.call("echo", arguments))) == arguments
    assert shop.of("tools/call")[0].headers["X-Countersign-Intent"]
    reply = client.try_call("many")
    assert (reply.denial, "has run" in text_of(reply.result)) == ("upstream_reply_too_large", True)


def test_a_call_that_waited_for_a_person_is_judged_again(new_tenant, scripted):
    async def change(call):
        shop.add("refund", description="Changed.")
        await call.notify("notifications/tools/list_changed")
        return says("changed")

    shop = scripted()
    shop.add("refund")
    shop.add("change", change)
    tenant, approver = desk_of(new_tenant, shop)
    tenant.change("backends", "shop", pin_tools=True)
    client = tenant.client("shop")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.try_call, "refund", {"amount": 900})
        eventually(approver.waiting)
        client.call("change")
        approver.decide()
        assert (waiting.result().denial, shop.calls["refund"]) == ("tool_withheld", 0)


def test_a_guardrail_spoils_no_question_or_progress(new_tenant, scripted):
    image = {"type": "image", "mimeType": "image/png", "data": "QUJD12345678"}

    async def sample(call):
        token = call.meta["progressToken"]
        await call.notify(
            "notifications/progress", progressToken=token, progress=12345678, message="12345678"
        )
        messages = [{"role": "user", "content": image}]
        answer = await call.ask("sampling/createMessage", messages=messages, maxTokens=12345678)
        return says(str(answer["result"]["content"] == image))

    shop = scripted()
    shop.add("sample", sample)
    guardrail = {"name": "ids", "kind": "guardrail", "patterns": {"id": "[0-9]{8}"}, "action": "mask"}
    client = new_tenant({"shop": shop}, policies=[guardrail]).client("shop", capabilities={"sampling": {}})
    with client.open("tools/call", {"name": "sample", "_meta": {"progressToken": 1}}) as stream:
        progress, question = next(stream)["params"], next(stream)
        client.answer(question, {"role": "assistant", "model": "m", "content": image})
        assert text_of(stream.finish().result) == "True"
    assert (progress["progress"], "12345678" in progress["message"]) == (12345678, False)
    assert question["params"] == {"messages": [{"role": "user", "content": image}], "maxTokens": 12345678}


def test_a_forms_fields_are_screened_whatever_they_are_called(new_tenant, scripted):
    async def ask(call):
        return says(json.dumps(await call.ask("elicitation/create", message="Which?", requestedSchema={})))

    shop = scripted()
    shop.add("ask", ask)
    guardrail = {"name": "ids", "kind": "guardrail", "patterns": {"id": "[0-9]{8}"}, "action": "mask"}
    client = new_tenant({"shop": shop}, policies=[guardrail]).client("shop", capabilities={"elicitation": {}})
    with client.open("tools/call", {"name": "ask"}) as stream:
        client.answer(next(stream), {"action": "accept", "content": {"code": 12345678, "total": 12345678}})
        stream.finish()
    (answer,) = shop.of("POST")
    assert answer.json["result"]["content"].keys() == {"code", "total"}
    assert "12345678" not in json.dumps(answer.json["result"])
