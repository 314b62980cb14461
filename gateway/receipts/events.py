"""The events of a session, version 1. docs/receipts.md describes each field."""

from enum import StrEnum
from typing import Any

import msgspec

# A content digest by role, such as "reply", or a list of them, such as "messages".
ContentRefs = dict[str, str | list[str]]


class Outcome(StrEnum):
    COMPLETED = "completed"  # the whole reply arrived
    FAILED = "failed"  # the upstream answered with an error
    NOT_SENT = "not_sent"  # the request provably never left
    CUT = "cut"  # the reply broke off, or never came
    CANCELLED = "cancelled"  # the client left first
    UNCERTAIN = "uncertain"  # the worker was lost, or a tool may have run and gave no answer


class StopReason(StrEnum):
    """Why a session ended."""

    REQUESTED = "requested"
    IDLE = "idle"
    ONE_SHOT = "one_shot"
    CORRECTION = "correction"
    LOOP = "loop"
    STOPPED = "stopped"


class Action(StrEnum):
    """What a policy did to a call, or would have done if it were enforced."""

    REFUSED = "refused"
    MASKED = "masked"
    CORRECTED = "corrected"
    LIMITED = "limited"
    WOULD_REFUSE = "would_have_refused"
    WOULD_MASK = "would_have_masked"
    WOULD_CORRECT = "would_have_corrected"

    def of(self, enforced: bool) -> Action:
        return self if enforced else Action(f"would_have_{self}")


class Usage(msgspec.Struct, frozen=True, gc=False):
    """The four token counts never overlap."""

    input_tokens: int
    cached_input_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd_nanos: int
    estimated: bool
    unpriced: bool


class Rates(msgspec.Struct, frozen=True, gc=False):
    """Nanodollars per million tokens, and where they came from."""

    input: int
    cached_input: int
    cache_write: int
    output: int
    source: str


class Prefix(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Messages `start` up to `count` are the same as in the call that event `seq` started."""

    seq: int
    count: int
    start: int = 0


class Failure(msgspec.Struct, frozen=True, gc=False):
    code: str
    message: str


class Finding(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    policy: str
    kind: str
    action: Action
    reason: str
    tool: str | None = None


class Token(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The token that a call was made with."""

    id: str
    issuer: str
    instance: str | None = None
    # Those who act for the subject, the present one first.
    actors: tuple[str, ...] = ()


class Approved(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A request for a person's approval, and what came of it."""

    id: str
    policy: str
    # "approved", "denied" or "pending".
    decision: str
    by: str | None = None
    at: str | None = None
    reason: str | None = None
    # Nothing had shown that the account's holder owns the address in `by`.
    unconfirmed: bool = False


# Amounts by the name of their ledger.
Amounts = dict[str, int]


class Link(msgspec.Struct, gc=False):
    """What every event has."""

    seq: int
    time: str
    prev: str | None


# The link of an event that the journal has not appended yet.
UNLINKED = (0, "", None)


class _Event(Link, tag_field="type", omit_defaults=True):
    pass


class SessionOpened(_Event, tag="session.opened"):
    tenant: str
    session: str
    agent: str
    name: str | None = None
    previous: str | None = None
    subject: str | None = None
    content: ContentRefs | None = None


class CallStarted(_Event, tag="call.started"):
    """The intent of one attempt, committed before its request leaves."""

    call: str
    attempt: int
    config_version: int
    key: int | None
    kind: str
    dialect: str
    model: str
    stream: bool
    route: str
    backend: str
    upstream_model: str
    hold: Usage
    sent: str
    changes: list[str] = []
    token: Token | None = None
    findings: list[Finding] = []
    holds: Amounts | None = None
    charges: Amounts | None = None
    output_limit: int | None = None
    prefix: Prefix | None = None
    content: ContentRefs | None = None


class CallFinished(_Event, tag="call.finished"):
    """The outcome of one attempt, committed before its reply is complete at the client."""

    call: str
    attempt: int
    outcome: Outcome
    usage: Usage | None
    rates: Rates | None = None
    status: int | None = None
    duration_ms: int | None = None
    reply_model: str | None = None
    stop_reasons: list[str] = []
    native_stop_reasons: list[str] = []
    error: Failure | None = None
    received: str | None = None
    # A tool ran, and its answer was an error.
    is_error: bool = False
    changes: list[str] = []
    findings: list[Finding] = []
    charges: Amounts | None = None
    content: ContentRefs | None = None

    @property
    def may_have_run(self) -> bool:
        return self.usage is not None or self.outcome not in (Outcome.NOT_SENT, Outcome.FAILED)


class CallCorrected(CallFinished, tag="call.corrected", kw_only=True):
    """What a late worker saw of a call that was already charged as uncertain. It moves no total."""

    corrects_session: str


class HoldRaised(_Event, tag="hold.raised"):
    """A stream ran past its hold, and its budgets had room for this one."""

    call: str
    attempt: int
    hold: Usage
    holds: Amounts


class CallRefused(_Event, tag="call.refused"):
    call: str
    config_version: int
    key: int | None
    kind: str
    status: int
    error: Failure
    model: str | None = None
    token: Token | None = None
    findings: list[Finding] = []


class ToolChecked(_Event, tag="tool.checked"):
    """A verdict on a tool that the agent runs itself: one that it asked about, or that a model proposed."""

    call: str
    config_version: int
    key: int | None
    tool: str
    # Why it was refused. None if it was allowed.
    error: Failure | None = None
    proposed: bool = False
    token: Token | None = None
    findings: list[Finding] = []
    # The values that policies tested, such as a payout's amount, by name.
    values: dict[str, str] | None = None
    charges: Amounts | None = None
    content: ContentRefs | None = None


class McpOpened(_Event, tag="mcp.opened"):
    """An MCP client began a session. Its name and version are its own word."""

    call: str
    config_version: int
    key: int | None
    protocol: str
    self_reported_client: str
    backend: str | None = None
    token: Token | None = None


class ToolStarted(_Event, tag="tool.started"):
    """The intent of a call to a tool backend, committed before it leaves. A `call.finished` ends it."""

    call: str
    attempt: int
    config_version: int
    key: int | None
    # "tools/call", or "resources/read" or "prompts/get", which count as no tool call.
    method: str
    backend: str
    sent: str
    tool: str | None = None
    # The digest of the tool's definition, and whether that differs from all that were accepted.
    definition: str | None = None
    definition_changed: bool = False
    changes: list[str] = []
    token: Token | None = None
    findings: list[Finding] = []
    values: dict[str, str] | None = None
    approvals: list[Approved] = []
    holds: Amounts | None = None
    charges: Amounts | None = None
    content: ContentRefs | None = None


class ToolDenied(ToolChecked, tag="tool.denied", kw_only=True):
    """A call to a tool backend that the gateway did not forward."""

    approvals: list[Approved] = []


class ToolRepeated(_Event, tag="tool.repeated"):
    """A retry, which was not forwarded. With no error, it got the first call's outcome."""

    call: str
    config_version: int
    key: int | None
    tool: str
    # The first call and its session, unless they are another principal's or had other arguments.
    repeats: str | None = None
    repeats_session: str | None = None
    error: Failure | None = None
    token: Token | None = None


class SessionClosed(_Event, tag="session.closed"):
    stop_reason: str


Event = (
    SessionOpened
    | CallStarted
    | HoldRaised
    | CallFinished
    | CallCorrected
    | CallRefused
    | ToolChecked
    | McpOpened
    | ToolStarted
    | ToolDenied
    | ToolRepeated
    | SessionClosed
)

encode_event = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(Event)


def decode_event(text: str | bytes) -> Event:
    event: Event = _decoder.decode(text)
    return event


def content_digests(event: Event) -> list[str]:
    """Every piece of content that an event names."""
    refs: ContentRefs = getattr(event, "content", None) or {}
    return [digest for ref in refs.values() for digest in ([ref] if isinstance(ref, str) else ref)]
