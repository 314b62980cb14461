"""Guardrails, from an agent's side."""

import json
import threading

import openai
import pydantic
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
from tests.support.provider import DONE, USAGE, chunk, completion, ending, frame, replying, streaming
from tests.support.server import HELLO

keys, agent, under = tenant_fixtures("guarded")

MAIL, MASK = "pat@example.org", "[redacted:email]"
HIDDEN_MAIL = MAIL.replace("@", "\\u0040")


def history(mail, hidden_mail):
    return [
        {"role": "system", "content": "Be brief, café."},
        {"role": "user", "content": [{"type": "text", "text": f"Write to\n{mail}"}]},
        {"role": "assistant", "tool_calls": [call("send", f'{{"to": "{hidden_mail}", "n": 1.50}}')]},
        {"role": "tool", "tool_call_id": "id-send", "content": f'{{"sent": "{hidden_mail}"}}'},
    ]


def test_a_request_is_masked_alike_on_every_turn(agent, under, provider, name):
    under("guardrail", action="mask", detectors=["email"])
    tools = [{"type": "function", "function": {"name": "send", "description": f"Copies {MAIL}"}}]
    for more in ([], HELLO):
        assert agent.chat(
            session=name, messages=history(MAIL, HIDDEN_MAIL) + more, tools=tools, user=MAIL
        ).is_success
    first, second = provider.received
    assert first.json["messages"] == history(MASK, MASK)
    assert (first.json["user"], first.json["tools"][0]["function"]["description"]) == (MASK, f"Copies {MASK}")
    assert second.body.startswith(first.body.partition(b'}],"tools"')[0])
    evidence = agent.evidence(name)
    for started in evidence.of_type("call.started"):
        assert started["changes"] == ["arguments_masked", "prompts_masked", "results_masked"]
        assert set(actions(started)) == {("p", "masked")}
    assert b"example.org" not in evidence.raw


@pytest.mark.parametrize(("where", "message"), [("prompts", 2), ("arguments", 3), ("results", 4)])
def test_a_blocked_request_never_leaves_and_is_told_why(agent, under, provider, name, where, message):
    under("guardrail", "no-mail", detectors=["email"], where=[where])
    with pytest.raises(openai.PermissionDeniedError, match=rf'"no-mail" found an email.*message {message}'):
        ask(agent, name, False, history(MAIL, HIDDEN_MAIL))
    evidence = agent.evidence(name)
    assert actions(*evidence.of_type("call.refused")) == [("no-mail", "refused")]
    assert (provider.received, b"example.org" in evidence.raw) == ([], False)


@whole_and_streamed
def test_a_reply_is_masked_and_can_be_sent_back(agent, under, provider, name, stream):
    under("guardrail", action="mask", detectors=["email"], patterns={"redacted": "redacted"})
    calls = [call("send", f'{{"to": "{HIDDEN_MAIL}"}}')]
    provider.will(answering(stream, f"Mailing {MAIL}", calls, reasoning=f"Ask {MAIL}."))
    reply = ask(agent, name, stream)
    message = reply.choices[0].message
    assert (message.content, message.reasoning_content) == (f"Mailing {MASK}", f"Ask {MASK}.")
    assert json.loads(message.tool_calls[0].function.arguments) == {"to": MASK}
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("tool_calls", 17)
    resent = [*HELLO, message.to_dict()]
    agent.chat(session=name, messages=resent)
    assert provider.received[1].json["messages"] == resent
    evidence = agent.evidence(name)
    assert {"replies_masked", "arguments_masked"} <= set(evidence.of_type("call.finished")[0]["changes"])
    assert b"example.org" not in evidence.raw


def test_guarded_text_streams_while_the_provider_is_still_writing(agent, under, provider):
    under("guardrail", action="mask", detectors=["email"])
    go_on = threading.Event()
    provider.will(
        streaming(
            chunk(reasoning="I see."), chunk("Write to pat@exa"), go_on, chunk("mple.org now"), ending()
        )
    )
    with agent.open_stream() as reply:
        parts = reply.iter_bytes()
        early = read_until(parts, b"Write to ")
        go_on.set()
        rest = b"".join(parts)
    assert (b"see." in early, b"pat" in early + rest, MASK.encode() in rest) == (True, False, True)
    assert rest.endswith(DONE)


@whole_and_streamed
def test_a_blocked_reply_is_an_error_and_is_charged_as_reported(agent, under, provider, name, stream):
    under("guardrail", "no-mail", detectors=["email"])
    provider.will(answering(stream, f"It is {MAIL}"))
    with pytest.raises(openai.APIError, match='"no-mail" found an email') as blocked:
        ask(agent, name, stream)
    evidence = agent.evidence(name)
    usage = evidence.finished["usage"]
    assert (blocked.value.code, usage["output_tokens"], usage["estimated"]) == ("policy_denied", 5, False)
    assert (actions(evidence.finished), b"example.org" in evidence.raw) == ([("no-mail", "refused")], False)


def test_a_block_stops_the_provider_and_lets_out_nothing_of_the_match(agent, under, provider):
    under("guardrail", detectors=["email"])
    hung_up = threading.Event()

    def script(reply):
        streaming(*map(chunk, f"It is {MAIL} and then"), clean_end=False)(reply)
        if reply.wait_for_hangup():
            hung_up.set()

    provider.will(script)
    events = [
        json.loads(line[6:]) for line in agent.chat(stream=True).text.splitlines() if line[:5] == "data:"
    ]
    assert "".join(event["choices"][0]["delta"]["content"] for event in events[:-1]) == "It is "
    assert events[-1]["error"]["code"] == "policy_denied"
    assert hung_up.wait(30)


@whole_and_streamed
def test_an_observing_guardrail_changes_no_byte(agent, under, provider, name, stream):
    def exchange(session):
        provider.will(answering(stream, f"Mailing {MAIL}", [call("send", {"to": MAIL})]))
        reply = agent.chat(session=session, messages=history(MAIL, HIDDEN_MAIL), stream=stream)
        return provider.received[-1].body, reply.content

    unguarded = exchange(None)
    under("guardrail", "block", mode="observe", detectors=["email"])
    under("guardrail", "mask", mode="observe", action="mask", detectors=["email"])
    assert exchange(name) == unguarded
    evidence = agent.evidence(name)
    for event in (*evidence.of_type("call.started"), evidence.finished):
        assert set(actions(event)) == {("block", "would_have_refused"), ("mask", "would_have_masked")}
    assert evidence.of_type("tool.checked") == []


@whole_and_streamed
def test_signed_reasoning_is_masked_for_the_client_and_whole_for_the_provider(
    agent, under, provider, name, stream
):
    under("guardrail", action="mask", detectors=["email"])
    kind = {"type": "reasoning.text", "index": 0}
    signed = kind | {"text": f"Ask {MAIL}", "signature": "c2lnbmVk"}
    clean = kind | {"index": 1, "text": f"They said {MASK}", "signature": "b3RoZXI="}
    parts = [*(kind | {"text": part} for part in signed["text"]), kind | {"signature": "c2lnbmVk"}, clean]
    frames = [chunk(reasoning_details=[part]) for part in parts]
    provider.will(
        streaming(chunk(role="assistant"), *frames, chunk("Done"), ending())
        if stream
        else replying(completion("Done", reasoning_details=[signed, clean]))
    )
    got = ask(agent, name, stream).choices[0].message.reasoning_details
    assert (got[0]["text"], got[1], MAIL in json.dumps(got)) == (f"Ask {MASK}", clean, False)
    in_parts = [kind | {"text": got[0]["text"]}, kind | {"signature": got[0]["signature"]}, clean]
    for details in (got, in_parts, [signed, clean]):
        agent.chat(session=name, messages=[*HELLO, {"role": "assistant", "reasoning_details": details}])
        assert provider.received[-1].json["messages"][1]["reasoning_details"] == [signed, clean]
    assert b"example.org" not in agent.evidence(name).raw
    under.clear()
    agent.chat(messages=[*HELLO, {"role": "assistant", "reasoning_details": got}])
    assert provider.received[-1].json["messages"][1]["reasoning_details"] == [signed, clean]


@pytest.mark.parametrize(
    "shape", ["logprobs", "streamed logprobs", "error", "streamed error", "repeated key"]
)
def test_no_other_field_gives_the_match_away(agent, under, provider, name, shape):
    under("guardrail", action="mask", detectors=["email"])
    logprobs = {"content": [{"token": token} for token in ("pat", "@", "example", ".org")]}
    whole = completion(MAIL)
    choice = {"index": 0, "delta": {"content": MAIL}}
    scripts = {
        "logprobs": replying(whole | {"choices": [whole["choices"][0] | {"logprobs": logprobs}]}),
        "streamed logprobs": streaming(
            frame(choices=[choice | {"logprobs": logprobs, "message": {"content": MAIL}}]), ending()
        ),
        "error": replying(completion(MAIL, finish_reason="error", usage=USAGE)),
        "streamed error": streaming(chunk("So, "), frame(choices=[choice], error={"message": "Broke"})),
        "repeated key": streaming(chunk(MAIL).replace(b'org"', b'org", "content": "Hi"'), ending()),
    }
    provider.will(scripts[shape])
    reply = agent.chat(session=name, stream=shape not in ("logprobs", "error"))
    assert b"example" not in reply.content + agent.evidence(name).raw
    assert ("error" in shape) == (b'"error"' in reply.content)


class Order(pydantic.BaseModel):
    card: int | str
    note: str


@whole_and_streamed
def test_a_structured_reply_can_be_parsed_when_masked_or_refused(agent, under, provider, name, stream):
    under("guardrail", action="mask", detectors=["card"], patterns={"link": r"https://\S+"})
    under("tools", "no-deletes", deny=["delete"], proposed=True)
    provider.will(
        answering(stream, '{"card": 4242424242424242, "note": "See https://x.example"}'),
        answering(stream, None, [call("delete", {})]),
    )
    masked, refused = (ask(agent, name, stream, response_format=Order).choices[0].message for _ in range(2))
    assert masked.parsed == Order(card="[redacted:card]", note="See [redacted:link]")
    assert (refused.parsed, "no-deletes" in refused.refusal) == (None, True)


def test_a_stream_that_is_cut_inside_a_match_stores_none_of_it(agent, under, provider, name):
    under("guardrail", action="mask", detectors=["card"])
    frames = call_frames([call("pay", '{"card": "5555 5555 5555 444')])
    provider.will(streaming(chunk("It is 4242 4242 4242 424"), *frames))
    assert b"4242" not in agent.chat(session=name, stream=True).content
    evidence = agent.evidence(name)
    message = evidence.content(evidence.finished["content"]["reply"])["choices"][0]["message"]
    assert (message["content"], message["tool_calls"][0]["function"]) == (
        "It is [redacted:unfinished]",
        {"name": "pay", "arguments": '{"card": "[redacted:unfinished]'},
    )


@pytest.mark.parametrize(("text", "is_kept"), [(MAIL, False), ("Hi", True)])
def test_log_probabilities_are_not_stored_with_a_redacted_reply(agent, under, provider, name, text, is_kept):
    under("guardrail", detectors=["email"], where=["prompts"])
    whole = completion(text)
    whole["choices"][0]["logprobs"] = {"content": [{"token": token} for token in text]}
    provider.will(replying(whole))
    assert agent.chat(session=name).json() == whole
    evidence = agent.evidence(name)
    assert bool(evidence.content(evidence.finished["content"]["reply"])["choices"][0]["logprobs"]) == is_kept
