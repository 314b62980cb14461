"""Follows a Chat Completions stream: judges each frame, and assembles the reply that they add up to."""

import json
from typing import Any

from gateway.http.sse import Frame
from gateway.llm.chat.replies import as_object, as_objects, is_error, read_reply
from gateway.llm.codec import Verdict
from gateway.llm.limits import MAX_CHOICES, MAX_REPLY_BYTES, MAX_TOOL_CALLS
from gateway.llm.view import Reply
from gateway.refusals import Code, Refusal

# Fields that are sent whole, sometimes in every chunk. Other text is sent in parts.
_WHOLE_FIELDS = frozenset({"role", "id", "type", "index", "name", "format", "channel"})
_ENVELOPE_FIELDS = ("id", "created", "model", "service_tier", "system_fingerprint")
_PART_OVERHEAD = 8
_MAX_DEPTH = 32

# The standard parser, because it takes the NaN and half surrogate pairs that servers send.
_decode_json = json.JSONDecoder().raw_decode


class _Parts(list[str]):
    """A text that is still arriving."""


class _Choice:
    __slots__ = ("calls", "calls_by_index", "finish_reason", "message")

    def __init__(self) -> None:
        self.message: dict[str, Any] = {}
        self.calls: list[dict[str, Any]] = []
        self.calls_by_index: dict[int, dict[str, Any]] = {}
        self.finish_reason: Any = None


class ChatStreamReader:
    def __init__(self, choices: int, hide_usage: bool) -> None:
        self._expected = choices
        self._hide_usage = hide_usage
        self._envelope: dict[str, Any] = {}
        self._choices: dict[int, _Choice] = {}
        self._ended_choices = 0
        self._size = 0
        self._tool_calls = 0
        self._blank_finish = False
        self._done = False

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
            return Verdict.KEEP_ALIVE
        if data == "[DONE]":
            self._done = True
            return Verdict.END
        if frame.event == "error":
            return Verdict.ERROR
        try:
            chunk, _ = _decode_json(data)
        except (ValueError, RecursionError):
            if frame.event not in ("", "message"):
                return Verdict.KEEP_ALIVE
            raise Refusal(
                Code.UPSTREAM_INVALID_REPLY, "The upstream sent an event that is not JSON."
            ) from None
        return Verdict.RELAY if self._continue_text(chunk) else self._read_chunk(as_object(chunk))

    def reply(self) -> Reply:
        choices = [
            {
                "index": index,
                "message": _joined({"role": "assistant", **choice.message})
                | ({"tool_calls": [_joined(call) for call in choice.calls]} if choice.calls else {}),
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
        except (KeyError, TypeError, ValueError, AttributeError):
            return False
        if type(parts) is not _Parts or type(text) is not str or fields.get("finish_reason") is not None:
            return False
        size = self._size + len(text) + _PART_OVERHEAD
        if (
            self._ended_choices
            or self._blank_finish
            or size > MAX_REPLY_BYTES
            or chunk.get("usage")
            or is_error(chunk)
        ):
            return False
        parts.append(text)
        self._size = size
        return True

    def _read_chunk(self, chunk: dict[str, Any]) -> Verdict:
        was_finished, size_before = self.finished, self._size
        if not self._choices or chunk.get("usage"):
            self._envelope |= {name: chunk[name] for name in (*_ENVELOPE_FIELDS, "usage") if chunk.get(name)}
        choices = as_objects(chunk.get("choices"))
        for choice in choices:
            self._read_choice(choice)
        if self._size > MAX_REPLY_BYTES:
            raise _too_large("a reply over 32 MiB")
        if is_error(chunk):
            return Verdict.ERROR
        only_trails = was_finished and self._size == size_before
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
                raise _too_large(f"more than {MAX_CHOICES} choices")
            choice = self._choices[index] = _Choice()
        delta = as_object(fields.get("delta"))
        for call in as_objects(delta.pop("tool_calls", None)):
            self._merge(self._tool_call(choice, call), call, 0)
        size_before = self._size
        self._merge(choice.message, delta, 0)
        reason = fields.get("finish_reason")
        self._blank_finish = reason == "" or (self._blank_finish and self._size == size_before)
        if reason and type(reason) is str:
            self._ended_choices += choice.finish_reason is None
            choice.finish_reason = reason[:64]

    def _tool_call(self, choice: _Choice, delta: dict[str, Any]) -> dict[str, Any]:
        """The call that a delta continues. Some servers give no index, and some give every call index 0."""
        index = delta.pop("index", None)
        if type(index) is int:
            call = choice.calls_by_index.get(index)
        else:
            index, call = -1, (choice.calls[-1] if choice.calls else None)
            if (
                call
                and not delta.get("id")
                and all(as_object(c.get("function")).get("name") for c in (call, delta))
            ):
                call = None
        if call is None or (delta.get("id") and call.get("id") not in (None, delta["id"])):
            self._tool_calls += 1
            if self._tool_calls > MAX_TOOL_CALLS:
                raise _too_large(f"more than {MAX_TOOL_CALLS} tool calls")
            call = choice.calls_by_index[index] = {}
            choice.calls.append(call)
        return call

    def _merge(self, target: dict[str, Any], delta: dict[str, Any], depth: int) -> None:
        """Add a delta, unknown fields too: texts and lists grow, objects merge, and the rest is set once."""
        if depth > _MAX_DEPTH:
            raise _too_large("an event that is nested too deeply")
        for name, value in delta.items():
            if value is None or value == "":
                continue
            known, kind = target.get(name), type(value)
            if known is None:
                self._size += len(name) + _PART_OVERHEAD * 8
                known = target[name] = value if name in _WHOLE_FIELDS else _empty_like(value)
                if known is value:
                    self._size += len(str(value))
            if name in _WHOLE_FIELDS:
                continue
            if kind is str and type(known) is _Parts:
                known.append(value)
                self._size += len(value) + _PART_OVERHEAD
            elif kind is dict and type(known) is dict:
                self._merge(known, value, depth + 1)
            elif {kind, type(known)} <= {str, list, _Parts}:
                # One model streams its reasoning as typed parts, and then its answer as plain text.
                items = target[name] = (
                    known if type(known) is list else [{"type": "text", "text": "".join(known)}]
                )
                items += value if kind is list else [{"type": "text", "text": value}]
                self._size += len(str(value)) + _PART_OVERHEAD * 8 if value else 0


def _empty_like(value: Any) -> Any:
    if type(value) is str:
        return _Parts()
    return type(value)() if type(value) in (dict, list) else value


def _joined(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: "".join(value) if type(value) is _Parts else _joined(value) if type(value) is dict else value
        for name, value in fields.items()
    }


def _too_large(what: str) -> Refusal:
    return Refusal(Code.UPSTREAM_REPLY_TOO_LARGE, f"The upstream sent {what}.")
