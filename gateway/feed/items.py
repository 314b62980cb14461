"""What the feed says of finished work. No item holds content, or a subject's name.

Items are stored as arrays, so a new field goes at the end, with a default. `at` is the time of the journal's
transaction, in seconds since 1970.
"""

import msgspec

from gateway.receipts.events import Outcome, Usage


class _Item(msgspec.Struct, array_like=True, tag=True, gc=False):
    tenant_id: int


class SessionChanged(_Item):
    """It opened, gained events or ended."""

    session_id: str
    subject_key: str


class CallRefused(_Item):
    """A model call was refused, or a tool was blocked."""

    session_id: str
    agent_id: int
    subject_key: str
    # The event that says so.
    seq: int
    is_tool: bool
    name: str
    code: str
    at: int = 0


class ToolAllowed(_Item):
    """A tool that the agent runs itself."""

    agent_id: int
    subject_key: str
    name: str
    at: int


class Target(msgspec.Struct, array_like=True, frozen=True, gc=False):
    is_tool: bool
    # None for a request to a tool backend that calls no tool, such as reading a resource.
    name: str | None
    backend: str


class CompactUsage(Usage, array_like=True, frozen=True):
    pass


class AttemptFinished(_Item):
    """One try of a call to a model or a tool backend. A late correction gives no item."""

    agent_id: int
    subject_key: str
    target: Target
    # No fallback follows.
    is_last: bool
    outcome: Outcome
    status: int | None
    is_error: bool
    duration_ms: int | None
    usage: CompactUsage
    at: int
    error_code: str = ""


class SessionQuarantined(_Item):
    session_id: str
    agent_id: int


class BudgetAlerted(_Item):
    ledger: str
    percent: int
    spent: int
    cap: int


class ApprovalRequested(_Item):
    approval_id: str


class ApprovalDecided(_Item):
    approval_id: str


class ToolChanged(_Item):
    """A backend listed a definition that waits for review."""

    backend_id: int
    tool: str


Item = (
    SessionChanged
    | CallRefused
    | ToolAllowed
    | AttemptFinished
    | SessionQuarantined
    | BudgetAlerted
    | ApprovalRequested
    | ApprovalDecided
    | ToolChanged
)

# JSON, because a provider can report a count that does not fit in 64 bits.
encode_items = msgspec.json.Encoder().encode
decode_items = msgspec.json.Decoder(list[Item]).decode
decode_target = msgspec.json.Decoder(Target).decode
