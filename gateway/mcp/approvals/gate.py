"""Parks a tool call until the people that its policies name have decided."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from gateway.identity.callers import Caller
from gateway.mcp.wire import Json
from gateway.policy.findings import Findings
from gateway.receipts.events import Approved
from tenants.policies.selection import Policy


class ApprovalGate:
    """The approvals that one call needs."""

    def __init__(self, caller: Caller, tool: str, arguments: Json, findings: Findings) -> None:
        """`tool` is the full name. It is pure, and quick where no approval policy binds the caller."""
        # The enforced policies that want a decision on this call.
        self.policies: Sequence[Policy[Any]] = ()
        # The arguments that they tested, by name, where an event may hold them.
        self.values: dict[str, str] = {}
        # Where each request stands, kept up to date for the call's event, however the wait ends.
        self.records: list[Approved] = []

    async def wait(
        self, request: str, session: str | None, waiting: Callable[[str], Awaitable[None]]
    ) -> None:
        """Return once every request is approved, or raise a Refusal. The journal then spends them.

        `request` is a digest of principal, tool and arguments. `waiting` takes a line of progress: once the
        call is parked, and every few seconds after. Raises Stale if the configuration changes meanwhile.
        """
