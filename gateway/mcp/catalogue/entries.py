"""Reads the entries of a backend's list. No I/O."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.http.json_limits import is_nested_deeper_than
from gateway.mcp.catalogue import shapes
from gateway.mcp.wire import Json
from gateway.policy.names import MAX_NAME

MAX_ENTRY_BYTES = 1024**2
MAX_URI = 8192
# Clients' parsers give up at about twice this, and would lose every backend's entries.
_MAX_DEPTH = 64


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    method: str
    # Of the result, which holds the entries.
    member: str
    capability: str
    # The field that tells entries apart, and that the gateway may change.
    key: str
    max_key: int
    max_entries: int
    shape: type[shapes.Described]


TOOLS = Kind("tools/list", "tools", "tools", "name", MAX_NAME, 20_000, shapes.Tool)
PROMPTS = Kind("prompts/list", "prompts", "prompts", "name", MAX_NAME, 20_000, shapes.Prompt)
RESOURCES = Kind("resources/list", "resources", "resources", "uri", MAX_URI, 100_000, shapes.Resource)
TEMPLATES = Kind(
    "resources/templates/list",
    "resourceTemplates",
    "resources",
    "uriTemplate",
    MAX_URI,
    2000,
    shapes.Template,
)
KINDS = {kind.method: kind for kind in (TOOLS, PROMPTS, RESOURCES, TEMPLATES)}


class Entry(msgspec.Struct, frozen=True, gc=False):
    # The JSON text that follows the key's field, in the backend's order.
    rest: bytes
    # Of a tool's canonical definition. Empty for other kinds.
    digest: str
    # What each era's clients get in place of `rest`, where that differs.
    modern: bytes = b""
    legacy: bytes = b""

    def text(self, kind: Kind, key: str, rest: bytes = b"") -> bytes:
        return b'{"%b":%b%b' % (kind.key.encode(), msgspec.json.encode(key), rest or self.rest)

    def size(self) -> int:
        return len(self.rest) + len(self.modern) + len(self.legacy)


class Entries(msgspec.Struct, frozen=True):
    """A whole list. It holds nothing but what was listed, so all who get the same list share it."""

    digest: str
    by_key: dict[str, Entry]
    skipped: int = 0

    def size(self) -> int:
        return sum(entry.size() + len(key) + 300 for key, entry in self.by_key.items())


NO_ENTRIES = Entries("none", {})


def canonical(definition: Any) -> bytes:
    return msgspec.json.encode(definition, order="sorted")


def read_entries(kind: Kind, digest: str, texts: Iterable[msgspec.Raw]) -> Entries:
    by_key: dict[str, Entry] = {}
    skipped = 0
    for text in texts:
        read = _read(kind, text)
        if read is None or by_key.setdefault(*read) is not read[1]:
            skipped += 1
    return Entries(digest, by_key, skipped)


def _read(kind: Kind, text: msgspec.Raw) -> tuple[str, Entry] | None:
    if len(text) > MAX_ENTRY_BYTES:
        return None
    try:
        definition = msgspec.json.decode(text)
        read = msgspec.convert(definition, kind.shape)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    key = definition[kind.key]
    if not 0 < len(key) <= kind.max_key or is_nested_deeper_than(_MAX_DEPTH, definition):
        return None
    # People read names in policies and receipts, where an invisible character would mislead.
    if "\0" in key or (kind.key == "name" and not key.isprintable()):
        return None
    digest = hashlib.sha256(canonical(definition)).hexdigest() if kind is TOOLS else ""
    del definition[kind.key]
    modern = shapes.tidied(definition, read)
    shown = (b"" if each == definition else _rest(each) for each in (modern, shapes.for_legacy(modern)))
    # Encoded anew, so that a repeated field cannot show a client anything but what was digested.
    return key, Entry(_rest(definition), digest, *shown)


def _rest(fields: Json) -> bytes:
    return b"," + msgspec.json.encode(fields)[1:] if fields else b"}"
