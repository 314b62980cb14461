"""Reads a session's evidence. Callers have already looked the session up within its tenant."""

from collections.abc import AsyncIterator, Collection, Iterator
from uuid import UUID

import msgspec
from django.db.models.functions import Length

from gateway import threads
from gateway.journal import heads
from gateway.models import EVENT_BYTES, NAMED, Event, Piece, Session
from gateway.receipts import content as digests
from gateway.receipts import events
from tenants.snapshot import EvidenceKeys, Principal

_PAGE_ROWS = 500
_PAGE_BYTES = 4 * 1024**2


def find_session(keys: EvidenceKeys, principal: Principal, name_or_id: str) -> Session | None:
    """The principal's newest session of this name, or else its session with this id."""
    own = Session.of(keys.tenant_id).filter(agent=principal.agent_id, subject_key=principal.subject_key)
    # The second condition lets the database use the partial index.
    named = own.filter(name_key=heads.name_key(keys, principal, name_or_id), name_key__gt="")
    try:
        return named.order_by("-generation").first() or own.filter(id=UUID(name_or_id)).first()
    except ValueError:
        return None


def read_events(session: Session, start: int = 0, limit: int | None = None) -> list[events.Event]:
    return [events.decode_event(text) for _, text in read_event_texts(session, start, limit)]


def read_event_texts(session: Session, start: int, limit: int | None) -> list[tuple[int, str]]:
    rows = Event.unscoped.filter(session=session, seq__gte=start).order_by("seq")[:limit]
    return [(seq, text.decode(errors="replace")) for seq, text in rows.values_list("seq", EVENT_BYTES)]


def successor_id(session: Session) -> UUID | None:
    """The session that took this one's name after it."""
    later = Session.unscoped.filter(NAMED, name_key=session.name_key, generation=session.generation + 1)
    return later.values_list("id", flat=True).first() if session.name_key else None


def read_pieces(session: Session, wanted: Collection[str]) -> dict[str, bytes]:
    names = list(wanted)
    return {
        digest: bytes(data)
        for start in range(0, len(names), _PAGE_ROWS)
        for digest, data in Piece.unscoped.filter(
            session=session, digest__in=names[start : start + _PAGE_ROWS]
        ).values_list("digest", "data")
    }


def event_pages(session_id: UUID) -> Iterator[list[bytes]]:
    """The events' exact texts, in short queries."""
    rows = Event.unscoped.filter(session=session_id).order_by("seq").values_list("seq", EVENT_BYTES)
    last = -1
    while page := list(rows.filter(seq__gt=last)[:_PAGE_ROWS]):
        yield [text for _, text in page]
        last = page[-1][0]
        if len(page) < _PAGE_ROWS:
            return


def iter_bundle(session: Session, *, content: bool) -> Iterator[bytes]:
    """A closed session's bundle, in parts, so that its size does not decide the memory used."""
    encode = msgspec.json.encode
    yield b'{"receipt":%b,"events":[' % encode(session.receipt.envelope())
    for number, texts in enumerate(event_pages(session.id)):
        yield (b",\n" if number else b"\n") + b",\n".join(
            [encode(text.decode(errors="replace")) for text in texts]
        )
    yield b"\n]"
    if content:
        yield b',"content":{'
        for number, pieces in enumerate(_piece_pages(session)):
            members = (
                b'"%b":%b' % (name.encode(), _disclosed(session, data)) for name, data in pieces.items()
            )
            yield (b",\n" if number else b"\n") + b",\n".join(members)
        yield b"\n}"
    yield b"}\n"


def stream_bundle(session: Session, *, content: bool) -> AsyncIterator[bytes]:
    return stream(iter_bundle(session, content=content))


async def stream(parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Parts that take queries to make, for the event loop."""
    while chunk := await threads.run(next_chunk, parts, repeatable=False):
        yield chunk


def next_chunk(parts: Iterator[bytes]) -> bytes:
    """Empty once the parts are used up."""
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= 256 * 1024:
            break
    return bytes(chunk)


def _disclosed(session: Session, data: bytes) -> bytes:
    salt = digests.salt_for(bytes(session.secret), digests.fingerprint(data))
    return msgspec.json.encode({"salt": salt.hex(), "text": data.decode(errors="replace")})


def _piece_pages(session: Session) -> Iterator[dict[str, bytes]]:
    sizes = Piece.unscoped.filter(session=session).order_by("digest").values_list("digest", Length("data"))
    last = ""
    while listed := list(sizes.filter(digest__gt=last)[:_PAGE_ROWS]):
        last = listed[-1][0]
        page: list[str] = []
        total = 0
        for digest, size in listed:
            page.append(digest)
            total += size
            if total >= _PAGE_BYTES or digest == last:
                yield read_pieces(session, page)
                page, total = [], 0
        if len(listed) < _PAGE_ROWS:
            return
