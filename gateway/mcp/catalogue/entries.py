"""Reads the entries of a backend's list. No I/O."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from gateway.http.json_limits import is_nested_deeper_than
from gateway.policy.names import MAX_NAME

MAX_ENTRY_BYTES = 1024**2
MAX_URI = 8192
# Clients' parsers give up at about twice this, and would lose every backend's entries.
_MAX_DEPTH = 64


class _Described(msgspec.Struct, kw_only=True, gc=False):
    """What clients insist on. They refuse a whole list for one entry that lacks it."""

    name: str
    title: str | None = None
    description: str | None = None
    annotations: dict[str, Any] | None = None
    icons: list[dict[str, Any]] | None = None
    meta: dict[str, Any] | None = msgspec.field(default=None, name="_meta")


class _InputSchema(msgspec.Struct, gc=False):
    type: Literal["object"]
    properties: dict[str, Any] | None = None
    required: list[str] | None = None


class _Tool(_Described, rename="camel"):
    input_schema: _InputSchema
    output_schema: dict[str, Any] | None = None


class _Argument(msgspec.Struct, gc=False):
    name: str
    description: str | None = None
    required: bool | None = None


class _Prompt(_Described):
    arguments: list[_Argument] | None = None


class _Resource(_Described, rename="camel"):
    uri: str
    mime_type: str | None = None


class _Template(_Described, rename="camel"):
    uri_template: str
    mime_type: str | None = None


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
    shape: type[_Described]


TOOLS = Kind("tools/list", "tools", "tools", "name", MAX_NAME, 20_000, _Tool)
PROMPTS = Kind("prompts/list", "prompts", "prompts", "name", MAX_NAME, 20_000, _Prompt)
RESOURCES = Kind("resources/list", "resources", "resources", "uri", MAX_URI, 100_000, _Resource)
TEMPLATES = Kind(
    "resources/templates/list", "resourceTemplates", "resources", "uriTemplate", MAX_URI, 2000, _Template
)
KINDS = {kind.method: kind for kind in (TOOLS, PROMPTS, RESOURCES, TEMPLATES)}


class Entry(msgspec.Struct, frozen=True, gc=False):
    # The JSON text that follows the key's field, in the backend's order.
    rest: bytes
    # Of a tool's canonical definition. Empty for other kinds.
    digest: str

    def text(self, kind: Kind, key: str) -> bytes:
        return b'{"%b":%b%b' % (kind.key.encode(), msgspec.json.encode(key), self.rest)


class Entries(msgspec.Struct, frozen=True):
    """A whole list. It holds nothing but what was listed, so all who get the same list share it."""

    digest: str
    by_key: dict[str, Entry]
    skipped: int = 0

    def size(self) -> int:
        return sum(len(entry.rest) + len(key) + 300 for key, entry in self.by_key.items())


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
        msgspec.convert(definition, kind.shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    key = definition[kind.key]
    if not 0 < len(key) <= kind.max_key or is_nested_deeper_than(_MAX_DEPTH, definition):
        return None
    # People read names in policies and receipts, where an invisible character would mislead.
    if "\0" in key or (kind.key == "name" and not key.isprintable()):
        return None
    digest = hashlib.sha256(canonical(definition)).hexdigest() if kind is TOOLS else ""
    del definition[kind.key]
    # Encoded anew, so that a repeated field cannot show a client anything but what was digested.
    return key, Entry(b"," + msgspec.json.encode(definition)[1:] if definition else b"}", digest)
