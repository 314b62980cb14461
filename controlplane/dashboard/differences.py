"""Lays out a tool's whole definition for reading, marked where it differs from an earlier one."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import NamedTuple

# Matching takes quadratic time or worse, and indenting can multiply a text's size.
_MAX_MATCHED_LINES = 300
_MAX_INDENTED_VALUES = 5000
_GIST_BLOCKS, _GIST_CONTEXT, _GIST_CHARACTERS = 4, 60, 240
_WORD = re.compile(r"\w+|.", re.DOTALL)


class Block(NamedTuple):
    """Whole lines. Of those that differ, `stressed` is the part that does."""

    change: str
    before: str
    stressed: str = ""
    after: str = ""


def laid_out(definition: str) -> str:
    is_small = sum(map(definition.count, ",[{")) <= _MAX_INDENTED_VALUES
    return json.dumps(json.loads(definition), indent=2, ensure_ascii=False) if is_small else definition


def difference(old: str, new: str) -> list[Block]:
    old_lines, new_lines = laid_out(old).split("\n"), laid_out(new).split("\n")
    start, old_lines, new_lines, end = _trimmed(old_lines, new_lines)
    steps = [("replace", 0, len(old_lines), 0, len(new_lines))]
    if max(len(old_lines), len(new_lines)) <= _MAX_MATCHED_LINES:
        steps = [*SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_opcodes()]
    blocks = [Block("same", "\n".join(start))]
    for step, old_start, old_end, new_start, new_end in steps:
        removed, added = "\n".join(old_lines[old_start:old_end]), "\n".join(new_lines[new_start:new_end])
        blocks += [Block("same", added)] if step == "equal" else _replaced(removed, added)
    blocks.append(Block("same", "\n".join(end)))
    return [block for block in blocks if any(block[1:])]


def gist(blocks: list[Block]) -> list[Block]:
    """The first few differences, cut short. It is no ground for accepting anything."""
    changed = [block for block in blocks if block.change != "same"][:_GIST_BLOCKS]
    return [
        Block(change, _end(before.lstrip()), _start(stressed, _GIST_CHARACTERS), _start(after, _GIST_CONTEXT))
        if stressed or after
        else Block(change, _start(before.lstrip(), _GIST_CHARACTERS))
        for change, before, stressed, after in changed
    ]


def _start(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _end(text: str) -> str:
    return text if len(text) <= _GIST_CONTEXT else "…" + text[-_GIST_CONTEXT:]


def _replaced(removed: str, added: str) -> list[Block]:
    if not (removed and added):
        return [Block("removed", removed), Block("added", added)]
    before, old, new, after = map("".join, _trimmed(_WORD.findall(removed), _WORD.findall(added)))
    return [Block("removed", before, old, after), Block("added", before, new, after)]


def _trimmed(old: list[str], new: list[str]) -> tuple[list[str], list[str], list[str], list[str]]:
    """What both start with, the rest of each, and what both end with."""
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    return old[:start], old[start : len(old) - end], new[start : len(new) - end], old[len(old) - end :]


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new, strict=False)))
