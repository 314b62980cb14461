"""A tenant's latest calls, read back from their events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from gateway.models import EVENT_BYTES, Event, Session
from gateway.receipts import events
from gateway.trials import limits
from tenants.models import Agent, Tenant
from tenants.patterns import Wildcard

# Up to this many agents are each looked up by their own index.
_FEW_AGENTS = 20
_BATCH_EVENTS = 500

Start = events.CallStarted | events.ToolStarted | events.ToolChecked | events.CallRefused


class PastSession(NamedTuple):
    id: UUID
    name: str
    name_key: str
    agent_id: int
    subject_key: str
    opened_at: datetime
    event_count: int
    state: str


@dataclass(slots=True)
class Attempt:
    start: Start
    end: events.CallFinished | None = None


@dataclass(slots=True, eq=False)
class PastCall:
    session: PastSession
    attempts: list[Attempt]
    # Its session's model calls by event number. A resent history refers to them.
    turns: dict[int, events.CallStarted]

    @property
    def start(self) -> Start:
        return self.attempts[0].start

    @property
    def end(self) -> events.CallFinished | None:
        return self.attempts[-1].end

    @property
    def time(self) -> datetime:
        return datetime.fromisoformat(self.start.time)

    @property
    def session_name(self) -> str | None:
        return self.session.name if self.session.name_key else None

    @property
    def model(self) -> str | None:
        return getattr(self.start, "model", None)

    @property
    def tool(self) -> str | None:
        return getattr(self.start, "tool", None)

    @property
    def called(self) -> str:
        return self.model or self.tool or getattr(self.start, "method", "")

    @property
    def is_check(self) -> bool:
        """The agent asked about a tool that it runs itself."""
        return type(self.start) is events.ToolChecked

    @property
    def was_refused(self) -> bool:
        return getattr(self.start, "error", None) is not None


@dataclass
class Record:
    agents: dict[int, Agent]
    # The newest session first, and each one's calls in order.
    sessions: list[PastSession] = field(default_factory=list)
    calls: list[PastCall] = field(default_factory=list)
    is_whole: bool = True
    damaged_sessions: int = 0


def read_record(tenant: Tenant, patterns: Sequence[Wildcard], pace: limits.Pace) -> Record:
    """The latest sessions of the agents that these patterns match, or of all if there are none."""
    record = Record(
        {
            agent.pk: agent
            for agent in Agent.of(tenant)
            if not patterns or any(pattern.matches(agent.name) for pattern in patterns)
        }
    )
    latest = _latest_sessions(tenant, list(record.agents) if patterns else None)
    bound = [session for session in latest[: limits.MAX_SESSIONS] if session.agent_id in record.agents]
    room = limits.MAX_EVENT_BYTES
    for batch in _batches(bound):
        texts = defaultdict(list)
        rows = Event.unscoped.filter(
            session__in=[each.id for each in batch], seq__lt=limits.MAX_SESSION_EVENTS
        )
        for session_id, text in (
            rows.order_by("session_id", "seq").values_list("session_id", EVENT_BYTES).iterator(100)
        ):
            if (room := room - len(text)) < 0:
                break
            texts[session_id].append(bytes(text))
        for session in batch:
            if session.id in texts:
                _add(record, session, texts[session.id], pace)
        if room < 0:
            break
    record.is_whole &= len(latest) <= limits.MAX_SESSIONS and len(record.sessions) == len(bound)
    return record


def _latest_sessions(tenant: Tenant, agent_ids: list[int] | None) -> list[PastSession]:
    rows = Session.of(tenant).order_by("-id").values_list(*PastSession._fields)
    most = limits.MAX_SESSIONS + 1
    if agent_ids is None or len(agent_ids) > _FEW_AGENTS:
        return [PastSession(*row) for row in rows[:most]]
    found: list[Any] = []
    for agent_id in agent_ids:
        newer = rows.filter(id__gt=found[-1][0]) if len(found) == most else rows
        found = sorted([*found, *newer.filter(agent=agent_id)[:most]], reverse=True)[:most]
    return [PastSession(*row) for row in found]


def _batches(sessions: list[PastSession]) -> Iterator[list[PastSession]]:
    batch: list[PastSession] = []
    total = given = 0
    for session in sessions:
        batch.append(session)
        total += min(session.event_count, limits.MAX_SESSION_EVENTS)
        if total >= limits.MAX_EVENTS:
            break
        if total - given >= _BATCH_EVENTS:
            yield batch
            batch, given = [], total
    if batch:
        yield batch


def _add(record: Record, session: PastSession, texts: list[bytes], pace: limits.Pace) -> None:
    try:
        pace.step()
        decoded = (
            None if session.state == Session.State.QUARANTINED else list(map(events.decode_event, texts))
        )
    except limits.Spent:
        return
    except msgspec.DecodeError, UnicodeDecodeError:
        decoded = None
    if decoded is None:
        record.damaged_sessions += 1
        record.is_whole = False
        return
    record.sessions.append(session)
    record.is_whole &= len(texts) >= session.event_count
    calls: dict[str, PastCall] = {}
    turns = {event.seq: event for event in decoded if isinstance(event, events.CallStarted)}
    for event in decoded:
        if type(event) is events.CallFinished and event.call in calls:
            calls[event.call].attempts[-1].end = event
        elif isinstance(event, events.CallStarted | events.ToolStarted):
            calls.setdefault(event.call, PastCall(session, [], turns)).attempts.append(Attempt(event))
        # A proposal is judged with the reply that holds it.
        elif (isinstance(event, events.ToolChecked) and not event.proposed) or (
            isinstance(event, events.CallRefused) and event.model
        ):
            calls.setdefault(event.call, PastCall(session, [Attempt(event)], turns))
    record.calls += calls.values()
