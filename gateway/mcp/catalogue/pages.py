"""Fetches every page of a backend's list, and parses only what it has not seen before."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from weakref import WeakValueDictionary

import msgspec

from gateway import threads
from gateway.http.json_limits import has_more_values_than
from gateway.mcp.catalogue import versions
from gateway.mcp.catalogue.entries import NO_ENTRIES, TOOLS, Entries, Kind, read_entries
from gateway.mcp.upstream.links import BackendFault, Errand, Link
from gateway.mcp.views import View
from gateway.mcp.wire import METHOD_NOT_FOUND, MODERN, Reply
from gateway.recent import Recent
from gateway.refusals import Code
from tenants.models import BackendKind
from tenants.snapshot import Backend

logger = logging.getLogger(__name__)

MAX_PAGES = 1000
MAX_LIST_BYTES = 32 * 1024**2
_MAX_PAGE_VALUES = 2_000_000
_PARSED_ON_THE_LOOP_BYTES = 64 * 1024
# How a plain JSON-RPC server may say that it has no such method.
_UNKNOWN_METHOD_STATUSES = {400, 404, 405, 422, 501}

# Stands for the tools of a `jsonrpc` backend that lists none, and so takes any name.
UNLISTED = Entries("unlisted", {})


class _Page(msgspec.Struct, frozen=True, gc=False):
    # Of its entries alone, since a cursor may differ each time.
    digest: bytes
    count: int
    cursor: str | None
    ttl_seconds: float


class _Error(msgspec.Struct):
    code: int


_read_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Pages:
    def __init__(self) -> None:
        self._pages: Recent[tuple[Kind, bytes], _Page] = Recent(2 * 1024**2)
        self._entries: Recent[str, Entries] = Recent(64 * 1024**2)
        self._parsing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def entries(self, digest: str) -> Entries | None:
        if (entries := self._entries.get(digest)) is not None:
            return entries
        return next((each for each in (NO_ENTRIES, UNLISTED) if each.digest == digest), None)

    async def fetch(self, view: View, backend: Backend, link: Link, kind: Kind) -> tuple[Entries, float]:
        """The list, and for how many seconds the backend says that it holds. Raises BackendFault."""
        texts: list[bytes] = []
        pages: list[_Page] = []
        cursors: set[str] = set()
        cursor, size, count = None, 0, 0
        while True:
            errand, reply = Errand(kind.method, {"cursor": cursor} if cursor else {}), None
            try:
                reply = await link.send(view, errand)
                if _has_no_such_list(kind, reply) and not pages:
                    return NO_ENTRIES, 0
                page = self._page(backend, kind, reply)
            except BackendFault as fault:
                is_plain = backend.kind == BackendKind.JSONRPC
                if is_plain and not pages and await _lists_nothing(backend, errand, reply, fault):
                    return UNLISTED, 0
                raise
            texts.append(reply.text)
            pages.append(page)
            cursor, size, count = page.cursor, size + len(reply.text), count + page.count
            if len(pages) > MAX_PAGES or size > MAX_LIST_BYTES or count > kind.max_entries:
                raise _too_long(backend, kind)
            # A cursor that comes again leads only to what is already here.
            if not cursor or cursor in cursors:
                break
            cursors.add(cursor)
        ttl = min(page.ttl_seconds for page in pages) if link.offer.version == MODERN else 0
        digest = hashlib.sha256(kind.method.encode() + b"".join(page.digest for page in pages)).hexdigest()
        async with self._parsing.setdefault(digest, asyncio.Lock()):
            return self.entries(digest) or await self._parse(backend, kind, digest, texts), ttl

    def _page(self, backend: Backend, kind: Kind, reply: Reply) -> _Page:
        if reply.is_error:
            code = _error_code(reply)
            what = "an error" if code is None else f"the error {code}"
            raise BackendFault(
                Code.UPSTREAM_ERROR, f'The backend "{backend.name}" answered {kind.method} with {what}.'
            )
        key = kind, hashlib.sha256(reply.text).digest()
        if (page := self._pages.get(key)) is None:
            page = _read_page(backend, kind, reply.text)
            self._pages.put(key, page, 300 + len(page.cursor or ""))
        return page

    async def _parse(self, backend: Backend, kind: Kind, digest: str, texts: Sequence[bytes]) -> Entries:
        def parse() -> Entries:
            items = (item for text in texts for item in _read_items(_read_members(text)[kind.member]))
            return read_entries(kind, digest, items)

        is_small = sum(map(len, texts)) <= _PARSED_ON_THE_LOOP_BYTES
        entries = parse() if is_small else await asyncio.to_thread(parse)
        if entries.skipped:
            logger.warning(
                'Left out of %s of the backend "%s", as malformed or repeated: %d.',
                *(kind.method, backend.name, entries.skipped),
            )
        self._entries.put(digest, entries, entries.size())
        return entries


async def _lists_nothing(backend: Backend, errand: Errand, reply: Reply | None, fault: BackendFault) -> bool:
    """A plain server may fail in any way at a method that it lacks. One that has listed has it."""
    if errand.status in _UNKNOWN_METHOD_STATUSES or (reply and _error_code(reply) == METHOD_NOT_FOUND):
        return True
    if fault.is_outage or not errand.may_have_run or fault.code is Code.UPSTREAM_REPLY_TOO_LARGE:
        return False
    return not await threads.read(versions.has_listed, backend.id)


def _read_page(backend: Backend, kind: Kind, text: bytes) -> _Page:
    if has_more_values_than(_MAX_PAGE_VALUES, text):
        raise _too_long(backend, kind)
    try:
        members = _read_members(text)
        items = members[kind.member]
        cursor = msgspec.json.decode(members.get("nextCursor", b"null"), type=str | None)
        ttl = msgspec.json.decode(members.get("ttlMs", b"0"))
        seconds = min(ttl, 10**9) / 1000 if isinstance(ttl, int | float) and ttl > 0 else 0
        return _Page(hashlib.sha256(items).digest(), len(_read_items(items)), cursor, seconds)
    except msgspec.DecodeError, KeyError, UnicodeError, RecursionError:
        raise BackendFault(
            Code.UPSTREAM_INVALID_REPLY,
            f'The backend "{backend.name}" answered {kind.method} with something that is no such list.',
        ) from None


def _has_no_such_list(kind: Kind, reply: Reply) -> bool:
    # Many servers offer resources and have never heard of templates.
    return reply.is_error and kind is not TOOLS and _error_code(reply) == METHOD_NOT_FOUND


def _error_code(reply: Reply) -> int | None:
    try:
        code = msgspec.json.decode(reply.text, type=_Error).code
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    return code if abs(code) < 2**31 else None


def _too_long(backend: Backend, kind: Kind) -> BackendFault:
    return BackendFault(
        Code.UPSTREAM_REPLY_TOO_LARGE,
        f'The backend "{backend.name}" answered {kind.method} with too much. The most is '
        f"{kind.max_entries:,} entries, {MAX_PAGES:,} pages and {MAX_LIST_BYTES // 1024**2} MiB.",
    )
