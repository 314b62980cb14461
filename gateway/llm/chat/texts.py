"""Where the texts of a Chat message are. Unknown fields count as text, since some provider will read them."""

import re
from collections.abc import Callable
from typing import Any

from gateway.llm.chat.replies import as_text
from gateway.llm.seal import Seal
from gateway.policy.guardrails import Inspection
from gateway.policy.json_text import encode_json
from tenants.policies.guardrail import Place

# The way to a value: a field's name, or for an item of a list, the fields that tell it from its neighbours.
Path = tuple[str | tuple[tuple[str, str | int], ...], ...]

CALL_FIELDS = ("tool_calls", "function_call")
_REASONING_LISTS = ("reasoning_details", "thinking_blocks", "content")
# In these any key, and any value of any type, is content.
_CALLERS_OWN = frozenset({"arguments", "metadata"})
# Names, enumerations and encoded bytes, which a mask would only break.
_OPAQUE_FIELD = re.compile(
    r"role|type|id|tool_call_id|name|format|channel|detail|data|file_(?:data|id)|required|\$ref|\$schema"
    r"|(?:\w*_)?(?:signature|opaque)|encrypted_content"
)


def map_texts(
    value: Any,
    edit: Callable[[Path, str], str],
    edit_object: Callable[[Path, dict[str, Any]], dict[str, Any] | None] | None = None,
    path: Path = (),
) -> Any:
    """A copy with each text passed through `edit`, but for the objects that `edit_object` takes whole."""
    if type(value) is str:
        return edit(path, value) if value and not _is_opaque(path, value) else value
    if type(value) is list:
        return [map_texts(item, edit, edit_object, (*path, _identity(item))) for item in value]
    if type(value) is not dict:
        return value
    if edit_object and path and (edited := edit_object(path, value)) is not None:
        return edited
    return {name: map_texts(member, edit, edit_object, (*path, name)) for name, member in value.items()}


def field_of(path: Path) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def is_signed_reasoning(path: Path, block: dict[str, Any]) -> bool:
    return len(path) == 2 and path[0] in _REASONING_LISTS and _is_signed(block)


def signed_field(block: dict[str, Any]) -> str:
    """The field that a block's signature covers."""
    return "thinking" if block["type"] == "thinking" else "text"


def screen_message(message: dict[str, Any], inspection: Inspection) -> dict[str, Any]:
    place: Place = "results" if message.get("role") in ("tool", "function") else "prompts"

    def edit(path: Path, text: str) -> str:
        if path[0] in CALL_FIELDS:
            return inspection.data("arguments", text)
        if place == "results":
            return inspection.data(place, text)
        return inspection.text(place, text, field_of(path))

    def edit_object(path: Path, value: dict[str, Any]) -> Any:
        if message.get("role") == "assistant" and is_signed_reasoning(path, value):
            field = signed_field(value)
            inspection.signed_text(place, encode_json(value.get(field)).decode())
            return value | map_texts({name: value[name] for name in value if name != field}, edit, path=path)
        if path[-1] in _CALLERS_OWN or path == ("content",):
            return inspection.value("arguments" if path[0] in CALL_FIELDS else place, value)
        return None

    return dict(map_texts(message, edit, edit_object))


def screen_fields(fields: dict[str, Any], inspection: Inspection) -> dict[str, Any]:
    def edit(path: Path, text: str) -> str:
        return text if path == ("model",) else inspection.text("prompts", text, field_of(path))

    def edit_object(path: Path, value: dict[str, Any]) -> Any:
        return inspection.value("prompts", value) if path[-1] in _CALLERS_OWN else None

    return dict(map_texts(fields, edit, edit_object))


def unsealed(messages: list[Any], seal: Seal) -> dict[int, Any]:
    changed: dict[int, Any] = {}
    for number, message in enumerate(messages):
        for name in _REASONING_LISTS if message.get("role") == "assistant" else ():
            if type(blocks := message.get(name)) is list and (restored := _restored(blocks, seal)) != blocks:
                changed[number] = changed.get(number, message) | {name: restored}
    return changed


def _restored(blocks: list[Any], seal: Seal) -> list[Any]:
    restored: list[Any] = []
    for block in blocks:
        if type(block) is dict and _is_signed(block) and (real := seal.open(block["signature"])):
            # Some clients keep each streamed part of a block as a block of its own.
            while restored and _identity(restored[-1]) == _identity(block) and not _is_signed(restored[-1]):
                restored.pop()
            block = block | {signed_field(block): real[0], "signature": real[1]}
        restored.append(block)
    return restored


def _is_signed(block: dict[str, Any]) -> bool:
    return block.get("type") in ("thinking", "reasoning.text") and bool(as_text(block.get("signature")))


def _is_opaque(path: Path, text: str) -> bool:
    if not _CALLERS_OWN.isdisjoint(path):
        return False
    field = field_of(path)
    is_encoded = _OPAQUE_FIELD.fullmatch(field) or (field.endswith("url") and text.startswith("data:"))
    return bool(is_encoded) and " " not in text and "@" not in text


def _identity(item: Any) -> tuple[tuple[str, str | int], ...]:
    if type(item) is not dict:
        return ()
    return tuple((name, item[name]) for name in ("type", "index") if type(item.get(name)) in (str, int))
