"""What a call brings to the journal, and how each part is written into its session and its ledgers."""

from collections.abc import Callable, Sequence

import msgspec

from gateway.feed.reports import encode_target
from gateway.journal import histories
from gateway.journal.batch import Batch, OpenCall
from gateway.journal.claims import Claims
from gateway.journal.content import Piece
from gateway.journal.heads import LockedSession
from gateway.ledgers.admission import Admission
from gateway.ledgers.book import Holds, decode_holds, encode_holds
from gateway.ledgers.demands import ModelDemand, ToolDemand
from gateway.receipts.content import salted_digest
from gateway.receipts.events import (
    UNLINKED,
    Amounts,
    CallFinished,
    CallRefused,
    CallStarted,
    ContentRefs,
    Failure,
    Finding,
    McpOpened,
    Outcome,
    ToolChecked,
    ToolStarted,
)
from gateway.refusals import Refusal

FirstEvent = CallStarted | ToolStarted | ToolChecked | CallRefused | McpOpened


class Intent(msgspec.Struct):
    """An attempt's first event, before the journal links it and fills in its digests and holds."""

    event: CallStarted
    messages: list[Piece]
    pieces: dict[str, Piece]
    sent: bytes  # the fingerprint of the bytes that go upstream
    findings: Sequence[Finding] = ()
    demand: ModelDemand | None = None
    # Rewrites the request for this output limit, or for the caller's own, and returns its new fingerprint.
    limit_output: Callable[[int | None], bytes] | None = None


class Result(msgspec.Struct):
    """An attempt's last event, likewise."""

    event: CallFinished
    pieces: dict[str, Piece] = {}
    received: bytes | None = None
    # The tool calls of the reply that policies refused.
    refused_tools: Sequence[ToolChecked] = ()
    # A tool call's claims, and what its retries get.
    claims: Claims | None = None
    answer: bytes | None = None

    @classmethod
    def not_sent(cls, started: CallStarted | ToolStarted, claims: Claims | None = None) -> Result:
        event = CallFinished(*UNLINKED, started.call, started.attempt, Outcome.NOT_SENT, None)
        return cls(event, claims=claims)


class Check(msgspec.Struct):
    """A verdict on a tool. If there is a demand, its ledgers have the last word."""

    event: ToolChecked
    pieces: dict[str, Piece]
    findings: Sequence[Finding]
    demand: ToolDemand | None


def store_roles(session: LockedSession, pieces: dict[str, Piece]) -> ContentRefs:
    return dict(zip(pieces, session.store(pieces.values()), strict=True))


def start_attempt(
    batch: Batch, session: LockedSession, intent: Intent, admission: Admission | None
) -> Refusal | None:
    """Append the intent and place its holds, or append and return its ledgers' refusal."""
    head, event, holds = session.head, intent.event, None
    event.findings = [*intent.findings, *admission.findings()] if admission else list(intent.findings)
    if admission and admission.obstacle:
        refusal = admission.refuse()
        session.append(refused(event, refusal, event.findings), batch.time)
        return refusal
    if admission:
        holds = _place_holds(intent, admission)
    event.prefix = None
    if head.name_key and intent.messages:
        fingerprints = [piece.fingerprint for piece in intent.messages]
        event.prefix, head.histories = histories.advance(
            head.histories, head.secret, head.event_count, fingerprints
        )
    new_messages = intent.messages
    if event.prefix:
        new_messages = new_messages[: event.prefix.start] + new_messages[event.prefix.count :]
    refs = store_roles(session, intent.pieces)
    refs["messages"] = session.store(new_messages)
    event.content, event.sent = refs, salted_digest(head.secret, intent.sent)
    open_call(batch, session, event, holds)
    return None


def open_call(
    batch: Batch, session: LockedSession, event: CallStarted | ToolStarted, holds: bytes | None
) -> None:
    head, target = session.head, encode_target(event)
    call = OpenCall(event.call, head.id, batch.lease_id, event.attempt, head.event_count, holds, target)
    batch.set_call(event.call, call)
    session.append(event, batch.time)


def release_holds(batch: Batch, call: OpenCall | None, event: CallFinished) -> Amounts | None:
    """Turn a call's holds into charges. The caller then drops them from the open call."""
    return batch.book.settle(decode_holds(call.holds), event) if call and call.holds else None


def finish_attempt(batch: Batch, session: LockedSession, result: Result, event: CallFinished) -> None:
    event.content = store_roles(session, result.pieces) or None
    event.received = salted_digest(session.head.secret, result.received) if result.received else None
    session.append(event, batch.time)


def record_check(
    batch: Batch, session: LockedSession, check: Check, admission: Admission | None
) -> Refusal | None:
    event, refusal = check.event, None
    event.findings = [*check.findings, *(admission.findings() if admission else ())]
    if admission:
        refusal = admission.refuse() if admission.obstacle else None
        event.error = Failure(refusal.code.value, refusal.message) if refusal else None
        event.charges = None if refusal else admission.take(is_over=True)[1] or None
    event.content = store_roles(session, check.pieces)
    session.append(event, batch.time)
    # A "no" is an answer. Only a "not yet" is an error.
    return refusal if refusal and refusal.code.status == 429 else None


def _place_holds(intent: Intent, admission: Admission) -> bytes:
    event, grant = intent.event, admission.grant
    limit = grant.lowered[0] if grant.lowered else None
    if limit != event.output_limit and intent.limit_output:
        event.output_limit, intent.sent = limit, intent.limit_output(limit)
    holds, charges = admission.take()
    event.hold, event.holds, event.charges = grant.usage or event.hold, holds or None, charges or None
    return encode_holds(Holds(event.hold, holds))


def refused(event: FirstEvent, refusal: Refusal, findings: Sequence[Finding] = ()) -> CallRefused:
    match event:
        case CallStarted() | CallRefused():
            kind, model = event.kind, event.model
        case ToolStarted():
            kind, model = event.method, None
        case ToolChecked():
            kind, model = "tool_check", None
        case McpOpened():
            kind, model = "initialize", None
    return CallRefused(
        *UNLINKED,
        call=event.call,
        config_version=event.config_version,
        key=event.key,
        kind=kind,
        status=refusal.code.status,
        error=Failure(refusal.code.value, refusal.message),
        model=model,
        token=event.token,
        findings=list(findings),
    )
