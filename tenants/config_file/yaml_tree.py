"""YAML as a tree of text that remembers where each value stood.

Scalars stay text, so that the field decides what `no`, `1.10` or `0123` means. The tree is built from
the parser's events because PyYAML's own composer bounds neither nesting nor what aliases expand to.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from tenants.config_file.findings import Finding, InvalidConfig, Place

MAX_MEBIBYTES = 4
MAX_BYTES = MAX_MEBIBYTES * 1024 * 1024
MAX_DEPTH = 32

_NULLS = {"", "~", "null", "Null", "NULL"}
_PLAIN_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")),
}
_QUOTE_PATTERNS = 'Put a name that starts with * in quotes, such as "*".'
# By the start of what the parser was doing or found.
_SYNTAX_HINTS = {
    "while scanning an alias": _QUOTE_PATTERNS,
    "while scanning for the next token": "Put a value that starts with a symbol in quotes.",
    "while scanning a quoted scalar": "Close the quotes.",
    "while parsing a flow": "Check the commas and the closing bracket.",
    "while increasing": f"Nest no more than {MAX_DEPTH} levels deep.",
}
# By what stands on the line at fault or the one before it, which the parser's own words do not reveal.
_LINE_HINTS = {
    rb"^ *\t": "Indent with spaces, not tabs.",
    rb"\xc2\xa0": "Replace the no-break space, which comes from pasting, with an ordinary one.",
    rb"^```": "Remove the Markdown fence.",
    rb"^\s*//": "Start a comment with #.",
}
_USUAL_HINT = "Check the indentation, and that a space follows each colon and dash."


@dataclass(frozen=True, slots=True)
class Node:
    # A mapping holds each key's own node beside its value.
    value: str | list[Node] | dict[str, tuple[Node, Node]] | None
    line: int
    column: int
    # A scalar with no quotes and no !!str.
    is_bare: bool = False


def parse(source: bytes) -> Node:
    """The file's one document. Raises InvalidConfig at the first fault, since YAML cannot be read past it."""
    if len(source) > MAX_BYTES:
        raise _invalid(1, 1, f"The file is over the limit of {MAX_MEBIBYTES} MiB.")
    try:
        return _Builder(yaml.parse(source, Loader=yaml.CSafeLoader)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, source) from None
    except yaml.reader.ReaderError as error:
        lines = source[: error.position].split(b"\n")
        message = f"This is not text: {error.reason}. Save the file as UTF-8."
        raise _invalid(len(lines), len(lines[-1]) + 1, message) from None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int]] = {}
        # About how many bytes have been read, with every alias counted as what it stands for.
        self._size = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), depth=0)
                if root is not None and node.value is not None:
                    raise _at(event, "A second document starts here. Give each tenant a file of its own.")
                if node.value is not None:
                    root = node
        return root or Node(None, 1, 1)

    def _node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MAX_DEPTH:
            raise _at(event, f"This is nested more than {MAX_DEPTH} levels deep.")
        if event.tag not in _PLAIN_TAGS:
            raise _at(event, "Tags such as !include or !ENV are not supported. Write the value itself.")
        size_before = self._size
        self._size += 1
        line, column = event.start_mark.line + 1, event.start_mark.column + 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_null = not event.style and event.tag is None and event.value in _NULLS
            is_bare = not event.style and event.tag not in ("!", "tag:yaml.org,2002:str")
            node = Node(None if is_null else event.value, line, column, is_bare)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), line, column)
        else:
            node = Node(_mapping(self._children(depth)), line, column)
        if anchor := event.anchor:
            self._anchors[anchor] = node, self._size - size_before
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            raise _at(event, f"No anchor of this name is complete before this point. {_QUOTE_PATTERNS}")
        node, size = self._anchors[event.anchor]
        self._size += size
        if self._size > MAX_BYTES:
            raise _at(
                event, f"With its aliases written out, the file is over the limit of {MAX_MEBIBYTES} MiB."
            )
        return node


def _mapping(children: Iterator[Node]) -> dict[str, tuple[Node, Node]]:
    pairs: dict[str, tuple[Node, Node]] = {}
    for key, value in zip(children, children, strict=True):
        if not isinstance(key.value, str):
            raise _invalid(key.line, key.column, "A key must be a plain word.")
        if key.value in pairs:
            first, held = pairs[key.value]
            are_lists = isinstance(held.value, list) and isinstance(value.value, list)
            advice = "Put the items of both under that one." if are_lists else "Keep one of the two."
            message = f"This key is already on line {first.line}. {advice}"
            raise _invalid(key.line, key.column, message)
        pairs[key.value] = key, value
    if "<<" in pairs and pairs["<<"][0].is_bare:
        key, merged = pairs.pop("<<")
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict):
                raise _invalid(key.line, key.column, "<< takes a mapping, or a list of mappings.")
            for name, pair in source.value.items():
                pairs.setdefault(name, pair)
    return pairs


def _syntax_error(error: yaml.MarkedYAMLError, source: bytes) -> InvalidConfig:
    # Never str(error), which can quote the line, and a line can hold a secret.
    mark = error.problem_mark
    assert mark is not None
    context = error.context or ""
    lines = source.splitlines()[max(mark.line - 1, 0) : mark.line + 1]
    hints = [
        *(hint for sign, hint in _LINE_HINTS.items() if any(re.search(sign, line) for line in lines)),
        *(hint for start, hint in _SYNTAX_HINTS.items() if context.startswith(start)),
        _USUAL_HINT,
    ]
    if error.context_mark and error.context_mark.line != mark.line:
        context += f" that starts on line {error.context_mark.line + 1}"
    problem = f"{error.problem} {context}".strip()
    return _invalid(mark.line + 1, mark.column + 1, f"This is not valid YAML: {problem}. {hints[0]}")


def _at(event: Any, message: str) -> InvalidConfig:
    return _invalid(event.start_mark.line + 1, event.start_mark.column + 1, message)


def _invalid(line: int, column: int, message: str) -> InvalidConfig:
    return InvalidConfig(Finding(Place(line, column), message))
