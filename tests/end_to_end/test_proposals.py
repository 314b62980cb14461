"""Policies on the tool calls that a model proposes, from an agent's side."""

import json
import threading

import pytest

from tests.end_to_end.reviewed import (
    actions,
    answering,
    ask,
    call,
    call_frames,
    read_until,
    tenant_fixtures,
    whole_and_streamed,
)
from tests.support.provider import DONE, chunk, completion, ending, frame, replying, streaming

keys, agent, under = tenant_fixtures("proposing")

LIST, WIPE, DELETE = call("shell", {"cmd": "ls"}), call("shell", {"cmd": "rm -rf /"}), call("delete", {})
NO_RM = {"properties": {"cmd": {"not": {"pattern": "rm "}}}}
ROLE = chunk(role="assistant")


@pytest.fixture
def bound(under):
    under("tools", "no-deletes", deny=["delete"], proposed=True)
    under("arguments", "no-rm", tools=["shell"], schema=NO_RM, proposed=True)


def calls_of(choice):
    return [(each.function.name, each.function.arguments) for each in choice.message.tool_calls or ()]


def more(arguments, index=0, **fields):
    return chunk(tool_calls=[{"index": index, "function": {"arguments": arguments}} | fields])


@whole_and_streamed
def test_a_refused_call_becomes_text_and_an_event(agent, bound, provider, name, stream):
    provider.will(answering(stream, "Cleaning up.", [WIPE]))
    reply = ask(agent, name, stream)
    (choice,) = reply.choices
    assert choice.message.content.startswith(
        'Cleaning up.\n\nThe call to "shell" was not made. The policy "no-rm"'
    )
    assert (choice.message.tool_calls, choice.finish_reason, reply.usage.total_tokens) == (None, "stop", 17)
    evidence = agent.evidence(name)
    (checked,) = evidence.of_type("tool.checked")
    assert (checked["tool"], checked["proposed"], actions(checked)) == ("shell", True, [("no-rm", "refused")])
    assert (evidence.finished["outcome"], "tool_call_refused" in evidence.finished["changes"]) == (
        "completed",
        True,
    )
    stored = evidence.content(evidence.finished["content"]["reply"])
    assert stored["choices"][0]["message"]["tool_calls"] == [WIPE]


@whole_and_streamed
def test_parallel_calls_that_pass_are_kept(agent, bound, provider, name, stream):
    signature = {"google": {"thought_signature": "c2ln"}}
    provider.will(
        answering(stream, None, [DELETE | {"extra_content": signature}, LIST, DELETE, call("read", "")])
    )
    (choice,) = ask(agent, name, stream).choices
    assert (calls_of(choice), choice.finish_reason) == (
        [("shell", '{"cmd": "ls"}'), ("read", "")],
        "tool_calls",
    )
    assert (choice.message.tool_calls[0].id, choice.message.tool_calls[0].extra_content) == (
        "id-shell",
        signature,
    )
    assert choice.message.content.count('"no-deletes"') == 1
    assert [event["tool"] for event in agent.evidence(name).of_type("tool.checked")] == ["delete", "delete"]


def test_each_choice_is_judged_on_its_own(agent, bound, provider, name):
    frames = [chunk(role="assistant", index=index) for index in range(3)]
    frames += [
        *call_frames([WIPE], 0),
        chunk(finish_reason="tool_calls"),
        chunk("Hi", index=2, finish_reason="stop"),
    ]
    provider.will(
        streaming(*frames, *call_frames([LIST], 1), chunk(finish_reason="tool_calls", index=1), DONE)
    )
    choices = ask(agent, name, True, n=3).choices
    assert [(len(calls_of(choice)), choice.finish_reason) for choice in choices] == [
        (0, "stop"),
        (1, "tool_calls"),
        (0, "stop"),
    ]
    assert ("no-rm" in choices[0].message.content, choices[2].message.content) == (True, "Hi")


@whole_and_streamed
@pytest.mark.parametrize("tool", ["delete", "read"])
def test_legacy_and_custom_calls_are_judged_too(agent, bound, provider, name, stream, tool):
    legacy = {"name": tool, "arguments": "{}"}
    provider.will(
        streaming(ROLE, chunk(function_call=legacy), ending("function_call"))
        if stream
        else replying(completion(None, function_call=legacy, finish_reason="function_call")),
        answering(stream, None, [{"id": "a", "type": "custom", "custom": {"name": tool, "input": "all"}}]),
    )
    (old,) = ask(agent, name, stream).choices
    custom = agent.chat(stream=stream).text
    if tool == "read":
        assert (old.message.function_call.to_dict(), old.finish_reason) == (legacy, "function_call")
    else:
        assert (old.message.function_call, old.finish_reason) == (None, "stop")
    assert ('"all"' in custom, "no-deletes" in custom) == (tool == "read", tool == "delete")


@whole_and_streamed
def test_a_guardrail_refuses_a_call_by_its_arguments(agent, under, provider, name, stream):
    under("guardrail", "secrecy", patterns={"titan": "(?i)titan"})
    provider.will(answering(stream, None, [call("post", {"text": "About TITAN"}), LIST]))
    (choice,) = ask(agent, name, stream).choices
    assert (len(calls_of(choice)), '"secrecy"' in choice.message.content) == (1, True)
    assert agent.chat(messages=[{"role": "assistant", "content": choice.message.content}]).is_success
    evidence = agent.evidence(name)
    assert ([event["tool"] for event in evidence.of_type("tool.checked")], b"TITAN" in evidence.raw) == (
        ["post"],
        False,
    )


AS_OBJECT = WIPE | {"index": 0, "function": {"name": "shell", "arguments": {"cmd": "rm -rf /"}}}
DISGUISES = {
    "repeated key, harm first": call_frames([call("shell", '{"cmd": "rm -rf /", "cmd": "ls"}')]),
    "repeated key, harm last": call_frames([call("shell", '{"cmd": "ls", "cmd": "rm -rf /"}')]),
    "more after it looked whole": [*call_frames([LIST, call("read", {})]), more('{"cmd": "rm -rf /"}')],
    "more after the finish": [*call_frames([LIST]), chunk(finish_reason="tool_calls"), more(' "rm -rf /"')],
    "a call after the finish": [chunk("Hi", finish_reason="stop"), *call_frames([WIPE])],
    "a reused index": [*call_frames([call("read", {})]), *call_frames([WIPE])],
    "an object for arguments": [chunk(tool_calls=[AS_OBJECT])],
    "an object for the list": [chunk(tool_calls={"0": WIPE})],
    "a whole message": [frame(choices=[{"index": 0, "delta": {}, "message": {"tool_calls": [WIPE]}}])],
    "a repeated field": [chunk(tool_calls=[WIPE]).replace(b"}]}, ", b'}], "tool_calls": null}, ')],
    "a line that some clients read as data": [b"\xef\xbb\xbf" + chunk(tool_calls=[WIPE])],
    "a second document": [chunk("Hi").rstrip() + chunk(tool_calls=[WIPE]).removeprefix(b"data:")],
}


def test_the_client_reads_only_what_was_judged(agent, bound, provider):
    for disguise, frames in DISGUISES.items():
        provider.will(streaming(ROLE, *frames, ending("tool_calls")))
        reply = agent.chat(stream=True).content
        assert (b"rm -rf" in reply, reply.endswith(DONE)) == (False, True), disguise


@pytest.mark.parametrize(
    "end", [b"", DONE, frame(choices=[{"delta": {"tool_calls": [LIST]}}], error={"message": "Broke"})]
)
def test_a_cut_stream_lets_no_held_call_out(agent, bound, provider, end):
    provider.will(streaming(chunk("Looking."), b"".join(call_frames([LIST])) + end))
    reply = agent.chat(stream=True).text
    assert ("Looking." in reply, "shell" in reply) == (True, False)
    assert "error" in json.loads(reply.rpartition("data: ")[2])


def test_text_and_keep_alives_flow_while_a_call_is_held(agent, bound, provider):
    heard = threading.Event()

    def script(reply):
        streaming(ROLE, *call_frames([call("write", '{"text": "')]), chunk("Writing."), clean_end=False)(
            reply
        )
        for _ in range(300):
            if heard.wait(0.1):
                break
            reply.send(more("a"))
        reply.send(more('"}') + ending("tool_calls"))
        reply.end_stream()

    provider.will(script)
    with agent.open_stream() as reply:
        parts = reply.iter_bytes()
        early = read_until(parts, b": keep-alive\n\n")
        heard.set()
        assert (b"Writing." in early, b"write" in early, b"write" in b"".join(parts)) == (True, False, True)


@whole_and_streamed
def test_observing_and_replies_without_calls_change_no_byte(agent, under, provider, name, stream):
    def reply(session, calls):
        provider.will(answering(stream, "Well.", calls))
        return agent.chat(session=session, stream=stream).content

    with_call, without = reply(None, [DELETE]), reply(None, [])
    under("tools", "watch", mode="observe", deny=["delete"], proposed=True)
    assert reply(name, [DELETE]) == with_call
    assert actions(agent.evidence(name).finished) == [("watch", "would_have_refused")]
    under("tools", "enforce", deny=["delete"], proposed=True)
    assert reply(None, []) == without


def test_a_plain_reply_to_a_request_for_a_stream_is_judged(agent, bound, provider, name):
    provider.will(answering(False, None, [DELETE, LIST]))
    (choice,) = ask(agent, name, True).choices
    assert (calls_of(choice), "no-deletes" in choice.message.content) == ([("shell", '{"cmd": "ls"}')], True)
