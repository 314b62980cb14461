"""A receipt's payload, version 1, and how a session's events add up to it."""

import msgspec
from msgspec.structs import asdict

from gateway.receipts.events import (
    Approved,
    CallFinished,
    CallRefused,
    CallStarted,
    Event,
    Outcome,
    SessionClosed,
    SessionOpened,
    ToolChecked,
    ToolDenied,
    ToolStarted,
    Usage,
)

VERSION = 1
PAYLOAD_TYPE = "application/vnd.countersign.receipt+json"


class Chain(msgspec.Struct, gc=False):
    events: int
    head: str


class ToolCalls(msgspec.Struct, gc=False):
    allowed: int
    blocked: int


class Approval(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A person's decision on a call."""

    id: str
    policy: str
    decision: str
    by: str | None
    at: str | None
    reason: str | None
    tool: str | None
    call: str
    unconfirmed: bool = False


class Payload(msgspec.Struct, gc=False, omit_defaults=True):
    version: int
    id: str
    tenant: str
    session: str
    session_name: str | None
    previous_session: str | None
    agent: str
    opened_at: str
    closed_at: str
    chain: Chain
    model_calls: int
    refused_calls: int
    tool_calls: ToolCalls
    usage: Usage
    complete: bool
    stop_reason: str
    subject: str | None = None
    instances: tuple[str, ...] = ()
    approvals: tuple[Approval, ...] = ()


class Totals(msgspec.Struct, gc=False):
    model_calls: int = 0
    refused_calls: int = 0
    allowed_tool_calls: int = 0
    blocked_tool_calls: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd_nanos: int = 0
    estimated: bool = False
    unpriced: bool = False
    uncertain: bool = False

    def add(self, event: Event) -> None:
        if type(event) is CallStarted:
            self.model_calls += event.attempt == 1
        elif type(event) is CallRefused:
            self.refused_calls += 1
        elif type(event) is CallFinished:  # and not a correction, which moves no total
            self.uncertain |= event.outcome is Outcome.UNCERTAIN
            if usage := event.usage:
                self.input_tokens += usage.input_tokens
                self.cached_input_tokens += usage.cached_input_tokens
                self.cache_write_tokens += usage.cache_write_tokens
                self.output_tokens += usage.output_tokens
                self.cost_usd_nanos += usage.cost_usd_nanos
                self.estimated |= usage.estimated
                self.unpriced |= usage.unpriced
        elif type(event) is ToolStarted:
            self.allowed_tool_calls += event.tool is not None
        elif isinstance(event, ToolChecked):
            self.allowed_tool_calls += event.error is None
            self.blocked_tool_calls += event.error is not None


class Tally:
    """Reads a session's events in order. The signer and the verifier both get the payload from here."""

    __slots__ = ("_approvals", "_instances", "_opened", "_totals", "_unfinished")

    def __init__(self, opened: SessionOpened) -> None:
        self._opened = opened
        self._totals = Totals()
        self._approvals: dict[str, Approval] = {}
        self._instances: set[str] = set()
        self._unfinished: set[tuple[str, int]] = set()

    def add(self, event: Event) -> None:
        self._totals.add(event)
        if type(event) is CallStarted:
            self._unfinished.add((event.call, event.attempt))
        elif type(event) is CallFinished:
            self._unfinished.discard((event.call, event.attempt))
        elif type(event) is ToolStarted:
            self._unfinished.add((event.call, event.attempt))
            self._note(event, event.approvals)
        elif type(event) is ToolDenied:
            self._note(event, event.approvals)
        if (token := getattr(event, "token", None)) and token.instance:
            self._instances.add(token.instance)

    def _note(self, event: ToolStarted | ToolDenied, approvals: list[Approved]) -> None:
        for each in approvals:
            if each.decision != "pending":
                self._approvals[each.id] = Approval(**asdict(each), tool=event.tool, call=event.call)

    def payload(self, closed: SessionClosed, head: str) -> Payload:
        opened, totals = self._opened, self._totals
        return Payload(
            version=VERSION,
            id=opened.session,
            tenant=opened.tenant,
            session=opened.session,
            session_name=opened.name,
            previous_session=opened.previous,
            agent=opened.agent,
            opened_at=opened.time,
            closed_at=closed.time,
            chain=Chain(closed.seq + 1, head),
            model_calls=totals.model_calls,
            refused_calls=totals.refused_calls,
            tool_calls=ToolCalls(totals.allowed_tool_calls, totals.blocked_tool_calls),
            usage=Usage(
                totals.input_tokens,
                totals.cached_input_tokens,
                totals.cache_write_tokens,
                totals.output_tokens,
                totals.cost_usd_nanos,
                totals.estimated,
                totals.unpriced,
            ),
            complete=not (totals.uncertain or self._unfinished),
            stop_reason=closed.stop_reason,
            subject=opened.subject,
            instances=tuple(sorted(self._instances)),
            approvals=tuple(self._approvals.values()),
        )
