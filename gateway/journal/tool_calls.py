"""What a call to a tool backend brings to the journal, and how it is written there."""

from collections.abc import Sequence

import msgspec

from gateway.journal.attempts import Result, open_call, refused, store_roles
from gateway.journal.batch import Batch
from gateway.journal.claims import Claims, Retry, outcome_key
from gateway.journal.content import Piece
from gateway.journal.heads import LockedSession
from gateway.ledgers.admission import Admission
from gateway.ledgers.book import Holds, encode_holds
from gateway.ledgers.demands import ToolDemand
from gateway.receipts.content import salted_digest
from gateway.receipts.events import (
    UNLINKED,
    Failure,
    Finding,
    ToolDenied,
    ToolRepeated,
    ToolStarted,
)
from gateway.refusals import Refusal


class ToolIntent(msgspec.Struct):
    """A request that is to leave, or with a `denial` one that is not. Either may turn out to be a retry."""

    event: ToolStarted
    pieces: dict[str, Piece]
    sent: bytes  # the fingerprint of what goes upstream
    findings: Sequence[Finding] = ()
    demand: ToolDemand | None = None
    claims: Claims | None = None
    denial: Refusal | None = None


def start_tool_call(
    batch: Batch, session: LockedSession, intent: ToolIntent, admission: Admission | None, retry: Retry | None
) -> Refusal | None:
    """Append the intent with its holds and claims, or append and return why it does not leave."""
    head, event, holds = session.head, intent.event, None
    if retry:
        session.append(_repeated(event, retry), batch.time)
        return retry
    event.findings = [*intent.findings, *admission.findings()] if admission else list(intent.findings)
    refusal = admission.refuse() if admission and admission.obstacle else intent.denial
    if refusal and event.tool is None:
        session.append(refused(event, refusal, event.findings), batch.time)
        return refusal
    event.content = store_roles(session, intent.pieces)
    if refusal:
        session.append(_denied(event, refusal), batch.time)
        return refusal
    if admission:
        amounts, charges = admission.take()
        event.holds, event.charges = amounts or None, charges or None
        holds = encode_holds(Holds(None, amounts))
    if intent.claims:
        batch.claims.take(intent.claims, event.call, head.id)
    event.sent = salted_digest(head.secret, intent.sent)
    open_call(batch, session, event, holds)
    return None


def settle_claims(batch: Batch, session: LockedSession, result: Result) -> None:
    """Where the outcome is unknown, the claims stay as they are."""
    claims, event = result.claims, result.event
    if claims and not event.may_have_run:
        batch.claims.release(claims, event.call)
    elif claims and claims.marks and result.answer is not None:
        key = outcome_key(session.keys, session.head.secret, event.call)
        batch.claims.answer(claims, event.call, session.head.id, key, result.answer)


def _denied(started: ToolStarted, refusal: Refusal) -> ToolDenied:
    return ToolDenied(
        *UNLINKED,
        call=started.call,
        config_version=started.config_version,
        key=started.key,
        tool=started.tool or started.method,
        error=Failure(refusal.code.value, refusal.message),
        token=started.token,
        findings=started.findings,
        values=started.values,
        content=started.content,
        approvals=started.approvals,
    )


def _repeated(started: ToolStarted, retry: Retry) -> ToolRepeated:
    return ToolRepeated(
        *UNLINKED,
        call=started.call,
        config_version=started.config_version,
        key=started.key,
        tool=started.tool or started.method,
        repeats=retry.first.call if retry.first else None,
        repeats_session=retry.first.session if retry.first else None,
        error=None if retry.outcome else Failure(retry.code.value, retry.message),
        token=started.token,
    )
