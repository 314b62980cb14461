"""Carries out a review on a Chat stream.

Text passes as soon as it is known to be clean. Tool calls are taken out of their frames, and are judged
and sent only when the stream is whole, each in one delta. No later delta can then add to a call, and however
the upstream numbered them, the client assembles exactly what was judged.
"""

import re
from collections import defaultdict
from typing import Any

from gateway.http.sse import MAX_FRAME_BYTES, Frame
from gateway.llm.chat.deltas import GROWING_FIELDS
from gateway.llm.chat.replies import as_object, as_objects, as_text
from gateway.llm.chat.reviewing import (
    TOKEN_FIELDS,
    finish_without_calls,
    has_tokens,
    marked_as_refusal,
    rule_on_calls,
)
from gateway.llm.chat.stream import ENVELOPE_FIELDS, decode_json, too_large
from gateway.llm.chat.texts import CALL_FIELDS, Path, field_of, is_signed_reasoning, map_texts, signed_field
from gateway.llm.codec import Review, Verdict
from gateway.llm.limits import MAX_STREAMED_TEXTS
from gateway.llm.view import Reply, Request
from gateway.policy.json_text import encode_json, read_strictly
from gateway.policy.text_stream import TextStream

_CONTENT: Path = ("content",)
_CONTENT_PART: Path = ("content", (("type", "text"),), "text")
_SAYS_NOTHING = re.compile(rb"(?:(?:(?:event|id|retry)?:[^\r\n]*+|data:?[ \t]*+)?[\r\n])*+")


class _Texts:
    """The texts of one choice that are under way."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._streams: dict[Path, TextStream] = {}
        # What arrived of the texts that a signature may yet cover.
        self._originals: defaultdict[Path, list[str]] = defaultdict(list)
        self._latest: list[Path] = []
        self._touched: list[Path] = []

    def screen(self, delta: dict[str, Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Deltas with the ends of the texts that this one turns away from, and this one as it may be sent."""
        self._touched = []
        others = {name: value for name, value in delta.items() if name not in CALL_FIELDS}
        screened = delta | map_texts(others, self._edit, self._edit_signed)
        if self._touched == self._latest or not (self._touched or any(map(delta.get, CALL_FIELDS))):
            return [], screened
        left = [path for path in self._latest if path in self._streams and path not in self._touched]
        self._latest = self._touched
        return [_delta_at(path, end) for path in left if (end := self._streams[path].pause())], screened

    def under_way(self, field: str) -> TextStream | None:
        """The stream of a field's text, if that is all that the last delta added to."""
        return self._streams.get((field,)) if self._latest == [(field,)] else None

    def flush(self) -> list[dict[str, Any]]:
        return [_delta_at(path, end) for path, stream in self._streams.items() if (end := stream.flush())]

    def _edit(self, path: Path, text: str) -> str:
        if len(path) > 1 and not all(isinstance(step, str) for step in path):
            if path[-1] not in GROWING_FIELDS:
                return self._review.text(text, field_of(path))
            if path == _CONTENT_PART:
                path = _CONTENT
            else:
                self._originals[path].append(text)
        if (stream := self._streams.get(path)) is None:
            if len(self._streams) == MAX_STREAMED_TEXTS:
                raise too_large(f"more than {MAX_STREAMED_TEXTS:,} texts in one message")
            stream = self._streams[path] = self._review.stream()
        self._touched.append(path)
        return stream.feed(text)

    def _edit_signed(self, path: Path, block: dict[str, Any]) -> dict[str, Any] | None:
        """A signature ends its block."""
        if not is_signed_reasoning(path, block):
            return None
        edited: dict[str, Any] = map_texts(block, self._edit, path=path)
        field = signed_field(block)
        original = "".join(self._originals.pop((*path, field), ()))
        if stream := self._streams.pop((*path, field), None):
            if end := stream.flush():
                edited[field] = as_text(edited.get(field)) + end
            if stream.has_masked:
                edited["signature"] = self._review.seal.close(original, block["signature"])
                self._review.changes.add("reasoning_sealed")
        return edited


class ChatStreamEditor:
    def __init__(self, review: Review, request: Request) -> None:
        self._review, self._request = review, request
        self._envelope: dict[str, Any] = {"object": "chat.completion.chunk"}
        self._texts: dict[int, _Texts] = {}
        self._with_calls: set[int] = set()
        # The frames from the first finish reason on, which what is held back must come before.
        self._ending: list[dict[str, Any] | bytes] = []
        self._ending_size = 0

    def edit(self, frame: Frame, verdict: Verdict) -> bytes:
        if verdict is Verdict.END:
            return self._put_off(frame.raw, len(frame.raw))
        if verdict is Verdict.KEEP_ALIVE:
            # What no policy can read, such as an event of another type, might still be read by a client.
            return frame.raw if _SAYS_NOTHING.fullmatch(frame.raw) else self._changed(b":\n\n")
        chunk, is_plain = _read(frame)
        if is_plain and not self._ending and (edited := self._continue_text(frame, chunk)) is not None:
            return edited
        if not self._texts:
            self._envelope |= {name: chunk[name] for name in ENVELOPE_FIELDS if name in chunk}
        originals = as_objects(chunk.get("choices"))
        is_plain = is_plain and originals == (chunk.get("choices") or [])
        if self._ending and not any(
            _has_output(choice) or choice.get("finish_reason") for choice in originals
        ):
            return self._put_off(
                frame.raw if is_plain and not originals else self._bare(chunk), len(frame.raw)
            )
        earlier, passing = b"", []
        finishing: list[dict[str, Any]] = []
        for original in originals:
            index = _index(original)
            is_first = index not in self._texts
            ends, choice = self._edit_choice(index, original)
            earlier += self._frames(index, ends) if ends else b""
            if choice.get("finish_reason") and (self._review.screens_text or index in self._with_calls):
                finishing.append(choice | {"delta": {}})
                choice = {"index": index, "delta": choice.get("delta") or {}, "finish_reason": None}
                if not (is_first or _has_output(choice)):
                    continue
            if is_first or choice == original or _has_output(choice):
                passing.append(choice)
        if finishing:
            self._put_off(chunk | {"choices": finishing}, len(frame.raw))
            chunk = {name: value for name, value in chunk.items() if name != "usage"}
        if is_plain and passing == originals:
            return earlier + frame.raw
        is_spent = originals and not passing
        return self._changed(earlier + (b"" if is_spent else _frame(chunk | {"choices": passing})))

    def close(self, reply: Reply) -> bytes:
        frames, without_calls = [], set()
        for choice in reply.document.get("choices", ()):
            index = choice["index"]
            deltas = self._texts[index].flush() if index in self._texts else []
            if self._review.judges_calls and any(map(choice["message"].get, CALL_FIELDS)):
                passed, refusal = rule_on_calls(choice["message"], self._review)
                deltas += (
                    [{"content": refusal, **marked_as_refusal(refusal, self._request)}] if refusal else []
                )
                deltas += _call_deltas(passed)
                without_calls |= set() if passed else {index}
            frames.append(self._frames(index, deltas))
        for ending in self._ending:
            for choice in ending["choices"] if isinstance(ending, dict) else ():
                if _index(choice) in without_calls:
                    choice["finish_reason"] = finish_without_calls(choice.get("finish_reason"))
            frames.append(_frame(ending) if isinstance(ending, dict) else ending)
        return b"".join(frames)

    def _continue_text(self, frame: Frame, chunk: dict[str, Any]) -> bytes | None:
        """Edit the chunk that nearly all chunks are: more of one text that is under way, and nothing else."""
        try:
            (choice,) = chunk["choices"]
            ((field, text),) = choice["delta"].items()
            texts = self._texts[index] if type(index := choice["index"]) is int else None
        except KeyError, TypeError, ValueError, AttributeError:
            return None
        if not (texts and text and type(text) is str) or field in CALL_FIELDS:
            return None
        if choice.get("finish_reason") or "message" in choice or has_tokens(choice):
            return None
        if not self._review.screens_text:
            return frame.raw
        if (stream := texts.under_way(field)) is None:
            return None
        given = choice["delta"][field] = stream.feed(text)
        return frame.raw if given == text else self._changed(_frame(chunk) if given else b"")

    def _edit_choice(self, index: int, choice: dict[str, Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        review, delta = self._review, as_object(choice.get("delta"))
        texts = self._texts.get(index) or self._texts.setdefault(index, _Texts(review))
        ends, delta = texts.screen(delta) if review.screens_text else ([], delta)
        is_call = review.judges_calls and any(map(delta.get, CALL_FIELDS))
        if is_call:
            self._with_calls.add(index)
            delta = {name: value for name, value in delta.items() if name not in CALL_FIELDS}
            review.changes.add("tool_calls_held")
        if review.screens_text or is_call:
            choice = self._without_tokens(choice)
        # Some servers repeat the whole message so far, and some clients prefer it to the deltas.
        edited = {name: value for name, value in choice.items() if name != "message"}
        return ends, edited | {
            name: new for name, new in (("index", index), ("delta", delta)) if name in choice
        }

    def _without_tokens(self, choice: dict[str, Any]) -> dict[str, Any]:
        if not has_tokens(choice):
            return choice
        self._review.changes.add("logprobs_removed")
        return {name: value for name, value in choice.items() if name not in TOKEN_FIELDS}

    def _bare(self, chunk: dict[str, Any]) -> dict[str, Any]:
        choices = as_objects(chunk.get("choices"))
        return chunk | {"choices": [self._edit_choice(_index(choice), choice)[1] for choice in choices]}

    def _put_off(self, ending: dict[str, Any] | bytes, size: int) -> bytes:
        self._ending.append(ending)
        self._ending_size += size
        if self._ending_size > MAX_FRAME_BYTES:
            raise too_large("a stream that does not end")
        return b""

    def _frames(self, index: int, deltas: list[dict[str, Any]]) -> bytes:
        choices = [{"index": index, "delta": delta, "finish_reason": None} for delta in deltas]
        return b"".join([_frame(self._envelope | {"choices": [choice]}) for choice in choices])

    def _changed(self, frames: bytes) -> bytes:
        self._review.changes.add("reply_rewritten")
        return frames


def _read(frame: Frame) -> tuple[dict[str, Any], bool]:
    """A frame's chunk, and whether every client would read its bytes as that."""
    data = (frame.data or "").strip()
    try:
        chunk, is_plain = read_strictly(data.encode()), True
    except ValueError:
        chunk, is_plain = decode_json(data)[0], False
    return as_object(chunk), is_plain and type(chunk) is dict


def _index(choice: dict[str, Any]) -> int:
    return choice["index"] if type(choice.get("index")) is int else 0


def _has_output(choice: dict[str, Any]) -> bool:
    return any(as_object(choice.get("delta")).values())


def _call_deltas(passed: dict[str, Any]) -> list[dict[str, Any]]:
    deltas: list[dict[str, Any]] = [
        {"tool_calls": [{"index": index, "type": "custom" if "custom" in call else "function", **call}]}
        for index, call in enumerate(passed.get("tool_calls", ()))
    ]
    return [*deltas, {"function_call": passed["function_call"]}] if "function_call" in passed else deltas


def _delta_at(path: Path, text: str) -> dict[str, Any]:
    value: Any = text
    for step in reversed(path):
        value = {step: value} if isinstance(step, str) else [dict(step) | value if step else value]
    return dict(value)


def _frame(chunk: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % encode_json(chunk)
