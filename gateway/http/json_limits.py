"""Measures JSON cheaply, so that a small body cannot cost a lot of time or memory."""

import gc
from typing import Any


def has_more_values_than(limit: int, text: bytes) -> bool:
    """Count without parsing. Each `[],` of a text would become an object twenty times its size."""
    if len(text) <= limit or sum(map(text.count, (b",", b"[", b"{"))) <= limit:
        return False
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value has at most four quotes, with its key's.
    if unescaped.count(b'"') > 4 * limit:
        return True
    structure = b"".join(unescaped.split(b'"')[::2])
    return sum(map(structure.count, (b",", b"[", b"{"))) > limit


def is_nested_deeper_than(limit: int, document: Any) -> bool:
    # get_referents lists the members of many containers at once, in C, and gives none for a scalar.
    level = [document]
    for _ in range(limit):
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(value, dict | list) for value in level)
