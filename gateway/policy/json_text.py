"""Reads and rewrites JSON that a model or a tool wrote."""

import json
import re
from collections.abc import Callable
from typing import Any

import jiter
import msgspec

_encode = msgspec.json.Encoder().encode
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_SCALAR = re.compile(rf"(?P<string>{_STRING})(?P<colon>\s*+:\s*+)?|-?[0-9][0-9.eE+-]*+")
_MEMBERS = re.compile(rf'(?:(?:{_STRING}|[^",]++)++,?){{1,32}}+')


def encode_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        # Some upstreams send half a surrogate pair, which only an escape can carry.
        return json.dumps(value, separators=(",", ":")).encode()


def read_strictly(text: bytes) -> Any:
    """Raises ValueError for anything that two parsers might read differently, such as a repeated key."""
    return jiter.from_json(text, allow_inf_nan=False, cache_mode="keys", catch_duplicate_keys=True)


def is_unambiguous(text: bytes) -> bool:
    try:
        read_strictly(text)
    except ValueError:
        return False
    return True


def is_json(text: str) -> bool:
    """Whether it is an object, a list or a string. A bare number is as likely to be plain text."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text, strict=False)
    except ValueError, RecursionError:
        return False
    return True


def edit_scalars(text: str, edit: Callable[[str, str], str], suspects: Callable[[bytes], bool]) -> str:
    """Pass each key, string and number of a JSON text through `edit`, with the name of its field.

    Stretches that `suspects` clears are passed over, which is far quicker.
    All else keeps its bytes. A number that is changed becomes a string, and keys stay distinct.
    """
    field, value_at = "", -1
    new_keys: dict[str, str] = {}

    def replace(scalar: re.Match[str]) -> str:
        nonlocal field, value_at
        old = json.loads(scalar["string"], strict=False) if scalar["string"] else scalar[0]
        new = edit(old, field if scalar.start() == value_at else "")
        if scalar["colon"]:
            field, value_at = old, scalar.end()
            if new != old:
                new = new_keys.setdefault(old, f"{new} {len(new_keys) + 1}" if new_keys else new)
        return scalar[0] if new == old else encode_json(new).decode() + (scalar["colon"] or "")

    def replace_in(members: re.Match[str]) -> str:
        nonlocal value_at
        value_at = -1
        return _SCALAR.sub(replace, members[0]) if suspects(encode_json(members[0])) else members[0]

    return _MEMBERS.sub(replace_in, text)
