"""Follows a Chat Completions stream: judges each frame, and assembles the reply that they add up to."""

import json
from typing import Any

from gateway.http.json_limits import is_nested_deeper_than
from gateway.http.sse import Frame
from gateway.llm.chat.deltas import PART_BYTES, Parts, joined, merge
from gateway.llm.chat.replies import as_object, as_objects, error_status, read_reply
from gateway.llm.codec import Verdict
from gateway.llm.limits import MAX_CHOICES, MAX_REPLY_BYTES, MAX_REPLY_NESTING, MAX_TOOL_CALLS
from gateway.llm.view import Reply
from gateway.refusals import Code, Refusal

ENVELOPE_FIELDS = ("id", "created", "model", "service_tier", "system_fingerprint")

# The standard parser, because it takes the NaN and half surrogate pairs that servers send.
decode_json = json.JSONDecoder().raw_decode


class _Choice:
    __slots__ = ("calls", "calls_by_index", "finish_reason", "message")

    def __init__(self) -> None:
        self.message: dict[str, Any] = {}
        self.calls: list[dict[str, Any]] = []
        self.calls_by_index: dict[int | None, dict[str, Any]] = {}
        self.finish_reason: Any = None


class ChatStreamReader:
    def __init__(self, choices: int, hide_usage: bool) -> None:
        self._expected = choices
        self._hide_usage = hide_usage
        self._envelope: dict[str, Any] = {}
        self._choices: dict[int, _Choice] = {}
        self._ended_choices = 0
        self.size = self.output_frames = 0
        self._tool_calls = 0
        self._blank_finish = False
        self._done = False
        self.has_output = False

    @property
    def finished(self) -> bool:
        if self._choices and self._ended_choices == len(self._choices):
            # A server that ignores `n` is believed only once it says that it is done.
            return self._done or self._ended_choices >= self._expected
        # [DONE] alone is not enough: proxies send it after a failure too.
        return self._done and (self._blank_finish or "usage" in self._envelope)

    def read(self, frame: Frame) -> Verdict:
        data = (frame.data or "").strip()
        if not data:
            # llama.cpp has sent its errors in a field of their own.
            return Verdict.ERROR if frame.raw.lstrip().startswith(b"error:") else Verdict.KEEP_ALIVE
        if data == "[DONE]":
            self._done = True
            return Verdict.END
        if frame.event == "error":
            return Verdict.ERROR
        try:
            chunk, _ = decode_json(data)
        except ValueError, RecursionError:
            if frame.event not in ("", "message"):
                return Verdict.KEEP_ALIVE
            raise Refusal(
                Code.UPSTREAM_INVALID_REPLY, "The upstream sent an event that is not JSON."
            ) from None
        could_be_deep = data.count("{") + data.count("[") > MAX_REPLY_NESTING
        if could_be_deep and is_nested_deeper_than(MAX_REPLY_NESTING, chunk):
            raise too_large("an event that is nested too deeply")
        return Verdict.RELAY if self._continue_text(chunk) else self._read_chunk(as_object(chunk))

    def reply(self) -> Reply:
        choices = [
            {
                "index": index,
                "message": joined({"role": "assistant", **choice.message})
                | ({"tool_calls": [joined(call) for call in choice.calls]} if choice.calls else {}),
                "finish_reason": choice.finish_reason,
            }
            for index, choice in sorted(self._choices.items())
        ]
        return read_reply({**self._envelope, "choices": choices} if choices or self._envelope else {})

    def _continue_text(self, chunk: Any) -> bool:
        """Take the chunk that nearly all chunks are: more of one text that is under way, and nothing else."""
        try:
            (fields,) = chunk["choices"]
            ((name, text),) = fields["delta"].items()
            parts = self._choices[fields["index"]].message[name]
        except KeyError, TypeError, ValueError, AttributeError:
            return False
        if type(parts) is not Parts or type(text) is not str or fields.get("finish_reason") is not None:
            return False
        size = self.size + len(text) + PART_BYTES
        if (
            self._ended_choices
            or self._blank_finish
            or size > MAX_REPLY_BYTES
            or chunk.get("usage")
            or "error" in chunk
            or "error" in fields
        ):
            return False
        parts.append(text)
        self.size = size
        self.output_frames += 1
        return True

    def _read_chunk(self, chunk: dict[str, Any]) -> Verdict:
        was_finished, size_before = self.finished, self.size
        if not self._choices or chunk.get("usage"):
            self._envelope |= {name: chunk[name] for name in (*ENVELOPE_FIELDS, "usage") if chunk.get(name)}
        choices = as_objects(chunk.get("choices"))
        for choice in choices:
            self._read_choice(choice)
        self.output_frames += self.size > size_before
        if self.size > MAX_REPLY_BYTES:
            raise too_large("a reply over 32 MiB")
        if error_status(chunk):
            return Verdict.ERROR
        only_trails = was_finished and self.size == size_before
        if self._hide_usage and chunk.get("usage") and (only_trails or not choices):
            return Verdict.HIDE
        if only_trails:
            return Verdict.TRAILER
        return Verdict.LAST_OUTPUT if self.finished else Verdict.RELAY

    def _read_choice(self, fields: dict[str, Any]) -> None:
        index = fields["index"] if type(fields.get("index")) is int else 0
        choice = self._choices.get(index)
        if choice is None:
            if len(self._choices) == MAX_CHOICES:
                raise too_large(f"more than {MAX_CHOICES} choices")
            choice = self._choices[index] = _Choice()
        delta = as_object(fields.get("delta"))
        added = sum(
            merge(self._tool_call(choice, call), call) for call in as_objects(delta.pop("tool_calls", None))
        )
        added += merge(choice.message, delta)
        self.size += added
        self.has_output |= bool(choice.calls or choice.message.keys() - {"role"})
        reason = fields.get("finish_reason")
        self._blank_finish = reason == "" or (self._blank_finish and not added)
        if reason and type(reason) is str:
            self._ended_choices += choice.finish_reason is None
            choice.finish_reason = reason[:64]

    def _tool_call(self, choice: _Choice, delta: dict[str, Any]) -> dict[str, Any]:
        """The call that a delta continues. Some servers give no index, and some give every call index 0."""
        index = delta.pop("index", None)
        if type(index) is int:
            call = choice.calls_by_index.get(index)
        else:
            index, call = None, (choice.calls[-1] if choice.calls else None)
        # Only a delta that names a tool starts another call, since some servers give every delta a new id.
        if call and as_object(delta.get("function") or delta.get("custom")).get("name"):
            is_another = call.get("id") not in (None, delta["id"]) if delta.get("id") else index is None
            call = None if is_another else call
        if call is None:
            self._tool_calls += 1
            if self._tool_calls > MAX_TOOL_CALLS:
                raise too_large(f"more than {MAX_TOOL_CALLS} tool calls")
            call = choice.calls_by_index[index] = {}
            choice.calls.append(call)
        return call


def too_large(what: str) -> Refusal:
    return Refusal(Code.UPSTREAM_REPLY_TOO_LARGE, f"The upstream sent {what}.")


def as_stream(document: dict[str, Any], *, with_usage: bool) -> bytes:
    """A whole reply as the stream that was asked for."""
    envelope = {name: value for name, value in document.items() if name != "usage"} | {
        "object": "chat.completion.chunk"
    }
    choices = []
    for choice in as_objects(document.get("choices")):
        delta = dict(as_object(choice.get("message")))
        if calls := as_objects(delta.get("tool_calls")):
            delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
        choices.append(
            {name: value for name, value in choice.items() if name != "message"} | {"delta": delta}
        )
    chunks = [envelope | {"choices": choices}]
    if with_usage:
        chunks.append(envelope | {"choices": [], "usage": document.get("usage")})
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()
