"""Reads Chat messages and replies. Servers differ, so a field of the wrong type reads as absent."""

from typing import Any

from gateway.llm.limits import MAX_CHOICES, MAX_MODEL_NAME, MAX_TOKENS
from gateway.llm.view import Message, Reply, Stop, Tokens, ToolCall
from gateway.refusals import Code

_STOPS = {
    "stop": Stop.END,
    "eos": Stop.END,
    "length": Stop.LENGTH,
    "model_length": Stop.LENGTH,
    "tool_calls": Stop.TOOL_USE,
    "function_call": Stop.TOOL_USE,
    "content_filter": Stop.CONTENT_FILTER,
}
_FAILED_STOPS = ("error", "abort", "insufficient_system_resource")
# Where some providers count cached input instead.
_OTHER_CACHED_FIELDS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
_TEXT_PARTS = ("text", "refusal", "thinking")


def as_object(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def read_message(message: Any) -> Message:
    fields = as_object(message)
    content = fields.get("content")
    read = Message(as_text(fields.get("role")), _text_of(content))
    if refusal := fields.get("refusal"):
        read.text += as_text(refusal)
    if reasoning := fields.get("reasoning_content") or fields.get("reasoning"):
        read.reasoning = as_text(reasoning)
    if type(content) is list:
        parts = as_objects(content)
        read.reasoning += "".join(_text_of(part.get("thinking")) for part in parts)
        read.attachments = tuple(
            as_text(part.get("type")) for part in parts if part.get("type") not in _TEXT_PARTS
        )
    if calls := fields.get("tool_calls"):
        read.tool_calls = tuple(map(_tool_call, as_objects(calls)))
    elif legacy_call := fields.get("function_call"):
        read.tool_calls = (_tool_call({"function": legacy_call}),)
    if answers := fields.get("tool_call_id"):
        read.answers = as_text(answers)
    return read


def read_reply(document: Any) -> Reply:
    fields = as_object(document)
    reply = Reply(
        fields,
        tokens=read_usage(fields.get("usage")),
        model=_label(fields.get("model"), MAX_MODEL_NAME),
        service_tier=_label(fields.get("service_tier"), 32),
    )
    for choice in as_objects(fields.get("choices"))[:MAX_CHOICES]:
        message = read_message(choice.get("message"))
        reply.messages.append(message)
        if native := _label(choice.get("finish_reason"), 64):
            stop = _STOPS.get(native, Stop.OTHER)
            reply.native_stops.append(native)
            reply.stops.append(Stop.TOOL_USE if stop is Stop.END and message.tool_calls else stop)
    return reply


def read_usage(usage: Any) -> Tokens | None:
    fields = as_object(usage)
    prompt, output = _count(fields.get("prompt_tokens")), _count(fields.get("completion_tokens"))
    if prompt is None or output is None:
        return None
    details = as_object(fields.get("prompt_tokens_details"))
    cached = _count(details.get("cached_tokens"))
    for name in () if cached else _OTHER_CACHED_FIELDS:
        cached = cached or _count(fields.get(name))
    cached = min(cached or 0, prompt)
    written = min(_count(details.get("cache_write_tokens")) or 0, prompt - cached)
    # Some providers bill reasoning as output but count it only in the total.
    output = max(output, (_count(fields.get("total_tokens")) or 0) - prompt)
    return Tokens(prompt - cached - written, cached, written, output)


def error_status(document: Any) -> int | None:
    """The HTTP status that fits, if a reply or chunk that came with a 200 reports a failure."""
    fields = as_object(document)
    error = fields.get("error") or (fields if fields.get("object") == "error" else None)
    for choice in () if error else as_objects(fields.get("choices")):
        error = error or choice.get("error") or choice.get("finish_reason") in _FAILED_STOPS
    if not error:
        return None
    code = as_object(error).get("code")
    return code if type(code) is int and 400 <= code <= 599 else Code.UPSTREAM_ERROR.status


def is_error_event(document: Any) -> bool:
    return bool(as_object(document).get("error"))


def _text_of(content: Any) -> str:
    if type(content) is str:
        return content
    return "".join([as_text(part.get("text") or part.get("refusal")) for part in as_objects(content)])


def _tool_call(call: dict[str, Any]) -> ToolCall:
    tool = as_object(call.get("function") or call.get("custom"))
    return ToolCall(
        as_text(call.get("id")),
        as_text(tool.get("name")),
        as_text(tool.get("arguments") or tool.get("input")),
    )


def _label(value: Any, limit: int) -> str | None:
    """A short name from the upstream that is fit to go into an event."""
    return value if type(value) is str and len(value) <= limit and value.isprintable() else None


def _count(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value <= MAX_TOKENS else None
