"""Applies guardrails to a model request. A part that is sent again is not scanned again."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gateway.identity.callers import Caller
from gateway.journal.content import plain_piece
from gateway.llm import seal
from gateway.llm.codec import Dialect
from gateway.llm.view import Request
from gateway.policy.findings import Findings
from gateway.policy.guardrails import Guardrails, Inspection, Sighting, guardrails_of, report
from gateway.policy.json_text import encode_json
from gateway.recent import Recent

_SEALED = seal.PREFIX.encode()
# One pass over a small request costs less than looking up each of its parts.
_SCANNED_WHOLE_BYTES = 8 * 1024


class _Screened(NamedTuple):
    sightings: tuple[Sighting, ...] = ()
    # None for a part that stays as it is.
    replacement: Any = None
    was_sealed: bool = False


_CLEAN = _Screened()
# By guardrails, kind of part and fingerprint.
_screened: Recent[tuple[object, str, bytes], _Screened] = Recent()


def is_plainly_clean(guardrails: Guardrails, body: bytes, request: Request) -> bool:
    """True for a small request in which neither a guardrail nor redaction can find anything."""
    if len(body) > _SCANNED_WHOLE_BYTES:
        return False
    whole = encode_json([request.messages, request.parameters, request.tools])
    return _SEALED not in whole and not guardrails.suspects_anything(whole)


def screen_request(
    caller: Caller, dialect: Dialect, body: bytes, request: Request, findings: Findings
) -> tuple[bytes, Request, list[str]]:
    """The body and view to send on, and the name of each change. Raises a Refusal if a guardrail blocks."""
    guardrails = guardrails_of(caller)
    if guardrails is None:
        return body, request, []
    sightings: dict[Sighting, str | None] = {}
    messages: dict[int, Any] = {}
    fields: dict[str, Any] = {}
    restored = False
    screen_message = partial(dialect.screen_message, seal=seal.Seal(caller))
    for number, message in enumerate(request.messages):
        if (screened := _screen(guardrails, dialect.name, message, screen_message)) is not _CLEAN:
            sightings = dict.fromkeys(screened.sightings, f"message {number + 1}") | sightings
            if screened.replacement is not None:
                messages[number] = screened.replacement
                restored |= screened.was_sealed
    # Apart, since the tools are many and stay the same while parameters change.
    for part in (request.parameters, {"tools": request.tools}) if request.tools else (request.parameters,):
        screened = _screen(guardrails, f"{dialect.name} fields", part, dialect.screen_fields)
        sightings = dict.fromkeys(screened.sightings, "outside its messages") | sightings
        fields |= {name: new for name, new in (screened.replacement or {}).items() if new != part[name]}
    changes = report(sightings, findings) if sightings else []
    if messages or fields:
        body, request = dialect.with_parts(body, request, messages, fields)
    return body, request, [*changes, "reasoning_restored"] if restored else changes


def _screen(
    guardrails: Guardrails, kind: str, part: Any, screen: Callable[[Any, Inspection], Any]
) -> _Screened:
    piece = plain_piece(part)
    key = (guardrails.token, kind, piece.fingerprint)
    if (screened := _screened.get(key)) is None:
        screened, is_sealed = _CLEAN, _SEALED in piece.data
        if is_sealed or guardrails.suspects(piece.data):
            inspection = Inspection(guardrails.all)
            edited = screen(part, inspection)
            screened = _Screened(tuple(inspection.sightings), None if edited == part else edited, is_sealed)
        # Parsed JSON weighs a few times as much as its text.
        _screened.put(key, screened, 0 if screened.replacement is None else 4 * len(piece.data))
    return screened
