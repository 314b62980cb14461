import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.http.sse import Frame
from gateway.journal.content import plain_piece
from gateway.llm import estimates
from gateway.llm.chat.replies import read_usage
from gateway.llm.codec import Verdict
from gateway.llm.dialects import CHAT
from gateway.llm.limits import MAX_REPLY_NESTING, MAX_TOOL_CALLS
from gateway.llm.view import Stop, Tokens, ToolCall
from gateway.refusals import Refusal
from tenants.snapshot import Backend
from tests.support.server import HELLO
from tests.support.strategies import json_with_keys


def request_of(**fields):
    document = {"model": "m", "messages": HELLO, **fields}
    return CHAT.read_request(document, len(json.dumps(document)))


def assemble(*deltas, finish_reason="stop"):
    reader = CHAT.stream_reader(request_of())
    for choice in [*({"delta": delta} for delta in deltas), {"finish_reason": finish_reason}]:
        reader.read(Frame(b"", json.dumps({"choices": [choice]})))
    return reader.reply()


def call(arguments, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


TWO_CALLS = {
    "interleaved": [call("{", "f", index=0, id="a"), call("[]", "g", index=1, id="b"), call("}", index=0)],
    "no index": [call("{", "f", id="a"), call("}"), call("[]", "g", id="b")],
    "all index 0": [call("{}", "f", index=0, id="a"), call("[]", "g", index=0, id="b")],
    "a new id on every delta": [
        call("{", "f", index=0, id="a"),
        call("}", index=0, id="x"),
        call("[]", "g", index=1, id="b"),
    ],
    "id and name repeated": [call("{", "f", id="a"), call("}", "f", id="a"), call("[]", "g", id="b")],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=TWO_CALLS)
def test_tool_calls_are_told_apart_however_they_are_numbered(deltas):
    reply = assemble(*deltas)
    assert reply.messages[0].tool_calls == (ToolCall("a", "f", "{}"), ToolCall("b", "g", "[]"))
    assert (reply.stops, reply.native_stops) == ([Stop.TOOL_USE], ["stop"])


def test_tool_calls_with_neither_index_nor_id_are_told_apart_by_their_names():
    assert [c.name for c in assemble(call("{}", "f"), call("{}", "f")).messages[0].tool_calls] == ["f", "f"]


def test_a_name_in_parts_is_joined_as_clients_join_it():
    (joined,) = (
        assemble(call("", "read", index=0, id="a"), call("{}", "_and_delete", index=0)).messages[0].tool_calls
    )
    assert joined.name == "read_and_delete"


def test_reasoning_details_are_joined_so_that_they_can_be_redacted():
    parts = [(0, "sk-"), (0, "proj"), (1, "next")]
    reply = assemble(
        *({"reasoning_details": [{"type": "t", "index": index, "text": text}]} for index, text in parts)
    )
    details = reply.document["choices"][0]["message"]["reasoning_details"]
    assert [detail["text"] for detail in details] == ["sk-proj", "next"]


def test_a_chunk_with_only_a_role_is_not_yet_output():
    reader, seen = CHAT.stream_reader(request_of()), []
    for delta in ({"role": "assistant", "content": ""}, {"content": "Hi"}):
        reader.read(Frame(b"", json.dumps({"choices": [{"delta": delta}]})))
        seen.append(reader.has_output)
    assert seen == [False, True]


def test_a_stream_may_not_make_endless_tool_calls():
    calls = [call("", "f", index=index) for index in range(MAX_TOOL_CALLS + 1)]
    assert len(assemble(*calls[:-1]).messages[0].tool_calls) == MAX_TOOL_CALLS
    with pytest.raises(Refusal, match="tool calls"):
        assemble(*calls)


@pytest.mark.parametrize(
    "chunk",
    [
        '{"choices": [{"delta": {"content": "a"}}], "system_fingerprint": DEEP}',
        '{"choices": [], "usage": {"more": DEEP}}',
        '{"choices": [{"delta": {"annotations": DEEP}}]}',
    ],
)
def test_a_streams_events_are_nested_no_deeper_than_a_whole_reply(chunk):
    def read(levels):
        frame = Frame(b"", chunk.replace("DEEP", "[" * levels + "]" * levels))
        return CHAT.stream_reader(request_of()).read(frame)

    assert read(MAX_REPLY_NESTING - 4) in (Verdict.RELAY, Verdict.HIDE)
    for levels in (MAX_REPLY_NESTING, 5000):
        with pytest.raises(Refusal, match="nested too deeply"):
            read(levels)


def test_reasoning_and_unknown_fields_are_kept():
    reply = assemble(
        {"role": "assistant", "reasoning": "Hm", "extra": {"signature": "ab"}, "annotations": [1]},
        {
            "role": "assistant",
            "reasoning": "m.",
            "extra": {"signature": "c"},
            "annotations": [2],
            "content": "Hi",
        },
    )
    assert reply.document["choices"][0]["message"] == {
        "role": "assistant",
        "reasoning": "Hmm.",
        "extra": {"signature": "abc"},
        "annotations": [1, 2],
        "content": "Hi",
    }


def test_content_may_switch_between_typed_parts_and_text():
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    message = assemble({"content": thinking}, {"content": "Hi"}, {"content": "!"}).messages[0]
    assert (message.reasoning, message.text) == ("Hm.", "Hi!")


def test_a_surrogate_pair_cut_between_chunks_is_stored_whole():
    document = assemble({"content": "\ud83d"}, {"content": "\ude00"}).document
    assert json.loads(plain_piece(document).data)["choices"][0]["message"]["content"] == "😀"


@given(st.lists(st.text(), min_size=1), st.lists(st.text(), min_size=1))
def test_a_streamed_reply_reads_as_its_unstreamed_twin(texts, arguments):
    streamed = assemble(
        *({"content": text} for text in texts), *(call(part, "f", index=0, id="a") for part in arguments)
    )
    whole = {"role": "assistant", "content": "".join(texts), **call("".join(arguments), "f", id="a")}
    assert streamed.messages == [CHAT.read_message(whole)]


WORDS = [
    "content",
    "tool_calls",
    "function",
    "name",
    "arguments",
    "index",
    "id",
    "role",
    "type",
    "text",
    "thinking",
]
ANY = json_with_keys([*WORDS, "prompt_tokens", "completion_tokens"])
CHOICES = st.fixed_dictionaries(
    {"delta": st.dictionaries(st.sampled_from(WORDS), ANY)}, optional={"index": ANY, "finish_reason": ANY}
)


@settings(max_examples=150)
@given(
    st.lists(
        st.fixed_dictionaries({"choices": st.lists(CHOICES, max_size=2) | ANY, "usage": ANY, "model": ANY}),
        max_size=4,
    )
)
def test_any_chunks_give_a_reply_that_can_be_charged_and_stored(chunks):
    reader = CHAT.stream_reader(request_of())
    for chunk in chunks:
        assert reader.read(Frame(b"", json.dumps(chunk))) in Verdict
    reply = reader.reply()
    assert min(estimates.used(request_of(), reply, 0)) >= 0
    assert json.loads(plain_piece(reply.document).data) == reply.document


@pytest.mark.parametrize(
    ("extra", "tokens"),
    [
        ({"prompt_tokens_details": None}, Tokens(100, 0, 0, 10)),
        ({"prompt_cache_hit_tokens": 60}, Tokens(40, 60, 0, 10)),
        ({"cached_tokens": 60}, Tokens(40, 60, 0, 10)),
        ({"prompt_tokens_details": {"cached_tokens": 500}}, Tokens(0, 100, 0, 10)),
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 8}}, Tokens(100, 0, 0, 10)),
        ({"total_tokens": 190, "completion_tokens_details": {"reasoning_tokens": 80}}, Tokens(100, 0, 0, 90)),
        ({"prompt_tokens": -1}, None),
        ({"prompt_tokens": 10**30}, None),
        ({"completion_tokens": True}, None),
    ],
)
def test_usage_never_overlaps_and_nonsense_reads_as_absent(extra, tokens):
    assert read_usage({"prompt_tokens": 100, "completion_tokens": 10} | extra) == tokens


def test_an_image_is_not_estimated_by_its_length():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4_000_000}}
    assert 1500 < request_of(messages=[{"role": "user", "content": [image]}]).estimated_input_tokens < 1600


def test_a_cut_call_allows_for_hidden_reasoning_within_its_hold():
    request, reply = request_of(max_tokens=1000), assemble({"content": "x" * 40})
    assert [estimates.used(request, reply, silent).output for silent in (0, 2, 600)] == [10, 110, 1000]


def test_a_provider_that_refuses_stream_options_is_not_sent_them():
    backend = Backend("mistral", "openai-chat", "https://api.mistral.ai/v1", "", False)
    assert CHAT.upstream_body(b"{}", request_of(stream=True), backend, "m") == (b"{}", [])


def test_a_note_follows_the_history_and_leaves_its_bytes_alone():
    history = rb'[ {"role": "tool",  "content": "caf\u00e9", "n": 1.50} '
    body = b'{"model": "m", "messages": %b] , "seed": 1e2}' % history
    request = CHAT.read_request(json.loads(body), len(body))
    noted, view = CHAT.with_note(body, request, 'Try "another" way.')
    assert history in noted
    assert b"1e2" in noted
    assert json.loads(noted)["messages"] == view.messages
    assert view.messages == [*request.messages, {"role": "user", "content": 'Try "another" way.'}]
    assert view.estimated_input_tokens > request.estimated_input_tokens
