"""Guardrails for MCP's messages. They see the content, and leave alone what makes a message valid."""

import binascii
import re
from collections.abc import Callable, Iterator
from typing import Any

from gateway.identity.callers import Caller
from gateway.mcp.wire import Json, Reply
from gateway.policy.findings import Findings
from gateway.policy.guardrails import guardrails_of, screen_result
from gateway.policy.json_text import encode_json, is_unambiguous

_WRAPPERS = frozenset(("content", "contents", "messages", "resource", "annotations", "params", "result"))
# MCP's own members, with the values that are no content. A mask in one would spoil the whole reply.
_FRAME = {
    name: re.compile(shape)
    for name, shape in {
        "type": rb'"(text|image|audio|resource|resource_link)"',
        "role": rb'"(user|assistant)"',
        "audience": rb'\[("(user|assistant)",?){0,2}\]',
        "mimeType": rb'"[a-z]{1,16}/[\w.+-]{1,100}"',
        "lastModified": rb'"\d{4}-\d\d-\d\dT[\d:.+Z-]{5,24}"',
        "priority": rb"0(\.\d+)?|1(\.0)?",
        "size": rb"\d{1,12}",
        "code": rb"-?\d{1,10}",
        "ttlMs": rb"\d{1,12}",
        "maxTokens": rb"\d{1,10}",
        "progress": rb"\d{1,12}(\.\d+)?",
        "total": rb"\d{1,12}(\.\d+)?",
        "isError": rb"true|false",
        "resultType": rb'"complete"',
        "cacheScope": rb'"(public|private)"',
    }.items()
}
# Their values are screened, and their names are not.
_NAMED = frozenset(
    ("text", "uri", "name", "title", "description", "message", "data", "structuredContent", "_meta")
).union(_FRAME, _WRAPPERS)


def screen_reply(
    caller: Caller, name: str, reply: Reply, value: Json, findings: Findings
) -> tuple[Reply, list[str]]:
    """The reply that the client may have, and the changes made. `value` is its parsed text, and is masked
    in place. Raises a Refusal if a guardrail blocks it."""
    guardrails = guardrails_of(caller)
    if guardrails is None or "results" not in guardrails.all:
        return reply, []
    if mask_content(value, lambda content: screen_result(caller, name, content, findings)):
        change = "results_masked"
    elif "results" in guardrails.enforced and not is_unambiguous(reply.text):
        # Only a repeated key's last value was screened, and a client might read the first.
        change = "reply_rewritten"
    else:
        return reply, []
    return Reply(encode_json(value), reply.is_error), [change]


def mask_content(message: Json, screen: Callable[[Any], Any]) -> bool:
    """Put what `screen` makes of a message's content in its place. Returns whether that differs."""
    places = list(_places(message))
    content = [holder[key] if key in _NAMED else {key: holder[key]} for holder, key in places]
    if (screened := screen(content)) is content:
        return False
    for (holder, key), item in zip(places, screened, strict=True):
        if key in _NAMED:
            holder[key] = item
        elif key in item:
            holder[key] = item[key]
        else:
            del holder[key]
            holder |= item
    return True


def _places(holder: Json) -> Iterator[tuple[Json, str]]:
    for key, item in holder.items():
        # Beside an `action`, the content is a form's fields, whatever they are called.
        if key in _WRAPPERS and not (key == "content" and "action" in holder):
            inner = item if isinstance(item, list) else [item]
            if all(isinstance(each, dict) for each in inner):
                for each in inner:
                    yield from _places(each)
                continue
        is_binary = key == "blob" or (key == "data" and holder.get("type") in ("image", "audio"))
        if not (
            _is_base64(item) if is_binary else key in _FRAME and _FRAME[key].fullmatch(encode_json(item))
        ):
            yield holder, key


def _is_base64(value: Any) -> bool:
    try:
        binascii.a2b_base64(value.replace("\n", "").replace("\r", ""), strict_mode=True)
    except AttributeError, ValueError:
        return False
    return True
