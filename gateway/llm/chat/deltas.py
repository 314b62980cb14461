"""Adds deltas up, unknown fields too: texts and lists grow, objects merge, and the rest is set once."""

from typing import Any

from gateway.refusals import Code, Refusal

# Fields that are sent whole, sometimes in every chunk. Other text is sent in parts.
_WHOLE_FIELDS = frozenset({"role", "id", "type", "index", "format", "channel"})
# A list item with one of these is a part of a longer item, as reasoning details are.
GROWING_FIELDS = frozenset({"text", "thinking", "summary"})
_MAX_DEPTH = 32
# Roughly what keeping a part and a field costs, beyond their text.
PART_BYTES, _FIELD_BYTES = 8, 64


class Parts(list[str]):
    """A text that is still arriving."""


def merge(target: dict[str, Any], delta: dict[str, Any], depth: int = 0) -> int:
    """Returns how much was added, in bytes."""
    if depth > _MAX_DEPTH:
        raise Refusal(Code.UPSTREAM_REPLY_TOO_LARGE, "The upstream sent an event that is nested too deeply.")
    added = 0
    for name, value in delta.items():
        if value is None or value == "" or value == []:
            continue
        known, kind = target.get(name), type(value)
        if name in _WHOLE_FIELDS or kind not in (str, list, dict):
            if known is None:
                target[name] = value
                added += len(name) + len(str(value)) + _FIELD_BYTES
            continue
        if known is None:
            known = target[name] = Parts() if kind is str else kind()
            added += len(name) + _FIELD_BYTES
        if kind is str and type(known) is Parts:
            # A name may come in parts, or whole in every chunk.
            if name != "name" or known != [value]:
                known.append(value)
                added += len(value) + PART_BYTES
        elif kind is dict and type(known) is dict:
            added += merge(known, value, depth + 1)
        elif {kind, type(known)} <= {str, list, Parts}:
            # One model streams its reasoning as typed parts, and then its answer as plain text.
            items = target[name] = known if type(known) is list else [{"type": "text", "text": known}]
            for item in value if kind is list else [{"type": "text", "text": value}]:
                added += _merge_item(items, item, depth + 1)
    return added


def joined(value: Any) -> Any:
    """The merged value as plain JSON."""
    if type(value) is dict:
        return {name: joined(member) for name, member in value.items()}
    if type(value) is list:
        return [item.value if type(item) is _WholeItem else joined(item) for item in value]
    return "".join(value) if type(value) is Parts else value


class _WholeItem:
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _merge_item(items: list[Any], item: Any, depth: int) -> int:
    if type(item) is not dict or GROWING_FIELDS.isdisjoint(item):
        items.append(_WholeItem(item))
        return len(str(item)) + _FIELD_BYTES
    last = items[-1] if items else None
    if type(last) is not dict or any(last.get(name) != item.get(name) for name in ("type", "index")):
        items.append(last := {})
    return merge(last, item, depth) + PART_BYTES
