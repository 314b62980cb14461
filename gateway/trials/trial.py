"""Tries a draft policy on a tenant's latest sessions. It writes nothing and calls nobody."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

from gateway.trials import judges, limits
from gateway.trials.callers import Callers
from gateway.trials.ledgers import LedgerJudge
from gateway.trials.record import PastCall, Record, read_record
from gateway.trials.verdicts import Effect, Example, Gap, Report, Unjudged, Verdict
from tenants.models import Tenant
from tenants.patterns import Wildcard
from tenants.policies.base import Spec
from tenants.policies.selection import Policy

MAX_EXAMPLES = 20

JUDGES: dict[str, type[judges.Judge]] = {
    "budget": LedgerJudge,
    "rate": LedgerJudge,
    "models": judges.ModelJudge,
    "tools": judges.ToolJudge,
    "arguments": judges.ToolJudge,
    "mission": judges.ToolJudge,
    "guardrail": judges.GuardrailJudge,
    "loop": judges.LoopJudge,
    "authzen": judges.AuthzenJudge,
    "approval": judges.ApprovalJudge,
}


def reads_content(kind: str, spec: Spec) -> bool:
    return bool(JUDGES[kind](spec).roles)


def try_policy(tenant: Tenant, kind: str, spec: Spec, agents: Sequence[str]) -> Report:
    """What it would have done, enforced and with no other policy."""
    draft = Policy(0, "draft", kind, True, tuple(map(Wildcard, agents)), spec)
    judge, pace = JUDGES[kind](spec), limits.Pace()
    record = read_record(tenant, draft.agents, pace)
    calls = [call for call in record.calls if judge.concerns(call)]
    rulings: dict[PastCall, Verdict | Gap] = dict.fromkeys(calls, Gap.SPENT)
    with suppress(limits.Spent):
        for ruled in judge.rule(calls, Callers(tenant, draft, record)):
            if ruled:
                rulings[ruled[0]] = ruled[1]
            pace.step()
    verdicts = {call: ruling for call, ruling in rulings.items() if isinstance(ruling, Verdict)}
    affected = {call: verdict for call, verdict in verdicts.items() if verdict.effect is not Effect.PASSED}
    counts = Counter(verdict.effect for verdict in verdicts.values())
    gaps = Counter(ruling for ruling in rulings.values() if isinstance(ruling, Gap))
    return Report(
        sessions=len(record.sessions),
        since=min((session.opened_at for session in record.sessions), default=None),
        is_whole_record=record.is_whole,
        calls=len(calls),
        counts={effect: counts[effect] for effect in Effect},
        affected_sessions=len({call.session.id for call in affected}),
        examples=_examples(record, affected),
        unjudged=[Unjudged(count, gap.value) for gap, count in gaps.most_common()],
        notes=[*(judge.notes() if verdicts else ()), *_notes(record, is_affected=bool(affected))],
    )


def _examples(record: Record, affected: dict[PastCall, Verdict]) -> list[Example]:
    """Each effect gets its turn, so that a few refusals are not lost among many masks."""
    newest = sorted(affected, key=lambda call: (call.start.time, call.start.seq), reverse=True)
    by_effect = [[call for call in newest if affected[call].effect is effect] for effect in Effect]
    chosen = set(islice(filter(None, chain.from_iterable(zip_longest(*by_effect))), MAX_EXAMPLES))
    return [
        Example(
            str(call.session.id),
            call.session.name,
            call.start.seq,
            call.time,
            record.agents[call.session.agent_id].name,
            call.called,
            *affected[call],
            call.was_refused,
        )
        for call in chain.from_iterable(by_effect)
        if call in chosen
    ]


def _notes(record: Record, *, is_affected: bool) -> Iterator[str]:
    if is_affected:
        yield "Each call was judged as it was made. An agent that met this policy might have changed course."
    if any(session.event_count > limits.MAX_SESSION_EVENTS for session in record.sessions):
        yield f"Of a long session, only the first {limits.MAX_SESSION_EVENTS:,} events were read."
    if record.damaged_sessions:
        yield f"Quarantined or damaged sessions were left out: {record.damaged_sessions:,}."
