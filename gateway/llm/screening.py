"""Applies guardrails to a model request. A part that is sent again is not scanned again."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gateway.identity.callers import Caller
from gateway.journal.content import plain_piece
from gateway.llm.codec import Dialect
from gateway.llm.seal import Seal
from gateway.llm.view import Request
from gateway.policy.findings import Findings
from gateway.policy.guardrails import Guardrails, Inspection, Sighting, guardrails_of, report
from gateway.policy.json_text import encode_json
from gateway.recent import Recent

# One pass over a small request costs less than looking up each of its parts.
_SCANNED_WHOLE_BYTES = 8 * 1024


class _Screened(NamedTuple):
    sightings: tuple[Sighting, ...] = ()
    # None for a part that stays as it is.
    replacement: Any = None


# A part in which neither a guardrail nor redaction can find anything.
_CLEAN = _Screened()
# By guardrails, kind of part and fingerprint.
_screened: Recent[tuple[object, str, bytes], _Screened] = Recent()


def screen_request(
    caller: Caller, dialect: Dialect, body: bytes, request: Request, findings: Findings
) -> tuple[bytes, Request, list[str], bool]:
    """The body and view to send on, the name of each change, and whether they are known to need no redaction.

    Raises a Refusal if a guardrail blocks.
    """
    changes: list[str] = []
    is_clean = False
    if guardrails := guardrails_of(caller):
        is_clean = len(body) <= _SCANNED_WHOLE_BYTES and not guardrails.suspects(
            encode_json([request.messages, request.parameters, request.tools])
        )
        if not is_clean:
            body, request, changes, is_clean = _screen_parts(guardrails, dialect, body, request, findings)
    # Also without guardrails, or a conversation could not outlive the one that sealed its reasoning.
    if restored := dialect.unsealed(request.messages, Seal(caller)):
        return *dialect.with_parts(body, request, restored, {}), [*changes, "reasoning_restored"], False
    return body, request, changes, is_clean


def _screen_parts(
    guardrails: Guardrails, dialect: Dialect, body: bytes, request: Request, findings: Findings
) -> tuple[bytes, Request, list[str], bool]:
    sightings: dict[Sighting, str | None] = {}
    messages: dict[int, Any] = {}
    fields: dict[str, Any] = {}
    is_clean = True
    for number, message in enumerate(request.messages):
        if (screened := _screen(guardrails, dialect.name, message, dialect.screen_message)) is not _CLEAN:
            is_clean = False
            sightings = dict.fromkeys(screened.sightings, f"message {number + 1}") | sightings
            if screened.replacement is not None:
                messages[number] = screened.replacement
    # Apart, since the tools are many and stay the same while parameters change.
    for part in (request.parameters, {"tools": request.tools}) if request.tools else (request.parameters,):
        screened = _screen(guardrails, f"{dialect.name} fields", part, dialect.screen_fields)
        is_clean &= screened is _CLEAN
        sightings = dict.fromkeys(screened.sightings, "outside its messages") | sightings
        fields |= {name: new for name, new in (screened.replacement or {}).items() if new != part[name]}
    changes = report(sightings, findings) if sightings else []
    if messages or fields:
        body, request = dialect.with_parts(body, request, messages, fields)
    return body, request, changes, is_clean


def _screen(
    guardrails: Guardrails, kind: str, part: Any, screen: Callable[[Any, Inspection], Any]
) -> _Screened:
    piece = plain_piece(part)
    key = (guardrails.token, kind, piece.fingerprint)
    if (screened := _screened.get(key)) is None:
        screened = _CLEAN
        if guardrails.suspects(piece.data):
            inspection = Inspection(guardrails.all)
            edited = screen(part, inspection)
            screened = _Screened(tuple(inspection.sightings), None if edited == part else edited)
        # Parsed JSON weighs a few times as much as its text.
        _screened.put(key, screened, 0 if screened.replacement is None else 4 * len(piece.data))
    return screened
