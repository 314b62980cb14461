"""Turns backends' lists into one caller's: filtered, renamed, encoded and paged. No I/O."""

import struct
from array import array
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from gateway.mcp.catalogue import pins
from gateway.mcp.catalogue.entries import PROMPTS, TOOLS, Entries, Kind
from gateway.mcp.catalogue.listings import Listing
from gateway.mcp.views import SEPARATOR, View
from gateway.mcp.wire import INVALID_PARAMS, Json, RpcError
from gateway.policy.names import MAX_NAME
from gateway.policy.tools import hides_tool, hiding_state
from gateway.recent import Recent
from tenants import vault
from tenants.snapshot import Backend

PAGE_BYTES = 4 * 1024**2
_POSITION = struct.Struct("!QI")


class Shown(NamedTuple):
    # Each entry, followed by a comma.
    text: bytes
    # Where each entry starts, and then the text's length.
    starts: Sequence[int]


class Position(NamedTuple):
    backend_id: int
    entry: int


class Shower:
    def __init__(self) -> None:
        self._shown: Recent[Hashable, Shown] = Recent(32 * 1024**2)

    def tools(self, view: View, backend: Backend, listing: Listing) -> Shown:
        caller, withheld = view.caller, pins.withheld(backend, listing)
        has_all, hiding = view.may_read(backend), hiding_state(caller)

        def rename(name: str) -> str | None:
            full = f"{backend.name}{SEPARATOR}{name}"
            if name in withheld or not (has_all or caller.may(f"tool:{full}")):
                return None
            shown = view.shown_name(backend, name)
            return None if len(shown) > MAX_NAME or (hiding and hides_tool(caller, full)) else shown

        basis = (backend.name, view.mount, withheld, has_all or caller.principal.scopes, hiding)
        return self.renamed(view, TOOLS, listing.entries, basis, rename)

    def prompts(self, view: View, backend: Backend, listing: Listing) -> Shown:
        basis = backend.name, view.mount
        return self.renamed(
            view, PROMPTS, listing.entries, basis, lambda name: view.shown_name(backend, name)
        )

    def renamed(
        self, view: View, kind: Kind, entries: Entries, basis: Hashable, rename: Callable[[str], str | None]
    ) -> Shown:
        """`basis` is all that `rename` depends on. An entry that gets no name is left out."""
        is_modern = view.client.is_modern
        key = entries.digest, is_modern, basis
        if (shown := self._shown.get(key)) is None:
            texts = [
                entry.text(kind, name, entry.modern if is_modern else entry.legacy) + b","
                for own, entry in entries.by_key.items()
                if (name := rename(own))
            ]
            shown = Shown(b"".join(texts), array("Q", accumulate(map(len, texts), initial=0)))
            self._shown.put(key, shown, len(shown.text) + 100 * len(entries.by_key) + 500)
        return shown


def page(view: View, kind: Kind, lists: Sequence[tuple[Backend, Shown]], start: Position | None) -> Json:
    parts: list[memoryview] = []
    following, room = None, PAGE_BYTES
    for backend, (text, starts) in lists:
        count = len(starts) - 1
        first = min(start.entry, count) if start and start.backend_id == backend.id else 0
        end = bisect_right(starts, starts[first] + room) - 1
        if end == first < count and not parts:
            end += 1
        if end > first:
            parts.append(memoryview(text)[starts[first] : starts[end]])
            room = max(room - len(parts[-1]), 0)
        if end < count:
            following = Position(backend.id, end)
            break
    if parts:
        parts[-1] = parts[-1][:-1]
    result: Json = {kind.member: msgspec.Raw(b"".join([b"[", *parts, b"]"]))}
    if following:
        sealed = vault.seal(_POSITION.pack(*following), _context(view, kind))
        result["nextCursor"] = urlsafe_b64encode(sealed).decode()
    return result


def read_cursor(view: View, kind: Kind, cursor: object, backends: Sequence[Backend]) -> Position:
    try:
        if isinstance(cursor, str) and len(cursor) < 100:
            start = Position(*_POSITION.unpack(vault.unseal(urlsafe_b64decode(cursor), _context(view, kind))))
            if any(backend.id == start.backend_id for backend in backends):
                return start
    except ValueError, vault.WrongMasterKey:
        pass
    raise RpcError(INVALID_PARAMS, "This is not a cursor of this list. Start again, without one.")


def _context(view: View, kind: Kind) -> str:
    tenant_id, principal = view.caller.snapshot.keys.tenant_id, view.caller.principal
    return (
        f"cursor {tenant_id} {principal.agent_id} {principal.subject_key} {view.mount or '*'} {kind.method}"
    )
