"""What the feed says of finished work. No item holds content, or a subject's name."""

import msgspec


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
    digest: str


Item = (
    SessionChanged
    | CallRefused
    | SessionQuarantined
    | BudgetAlerted
    | ApprovalRequested
    | ApprovalDecided
    | ToolChanged
)
