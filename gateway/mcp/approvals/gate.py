"""Parks a tool call until the people that its policies name have decided."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any
from weakref import WeakKeyDictionary

from gateway import threads
from gateway.identity.callers import Caller
from gateway.journal.errors import Stale
from gateway.mcp.approvals.conditions import rules_for
from gateway.mcp.approvals.parking import Parked, Parking
from gateway.mcp.approvals.requesters import requesters_of
from gateway.mcp.approvals.requests import ask, find, unasked
from gateway.mcp.retries import request_digest
from gateway.mcp.tables import Approval
from gateway.mcp.wire import Json
from gateway.pipeline import MAX_DECISIONS
from gateway.policy.findings import Findings
from gateway.policy.names import shown_name
from gateway.receipts.events import Action, Approved
from gateway.refusals import Code
from gateway.worker import is_draining
from tenants.policies.selection import Policy

PROGRESS_SECONDS = 5
_DRAIN_CHECK_SECONDS = 0.5
_SPARE_DECISIONS = 5

State = Approval.State


@dataclass
class _Visit:
    """What an HTTP request keeps when it is decided again, and so meets a new gate."""

    began: float = field(default_factory=time.monotonic)
    # The requests that it knows to be used.
    used: set[str] = field(default_factory=set)
    decisions: int = 0

    def deadline(self, caller: Caller, policy: Policy[Any]) -> float:
        # Each edit has the call decided again. It stops waiting before the pipeline would give it up.
        seconds: int = policy.spec.wait_seconds if self.decisions < MAX_DECISIONS - _SPARE_DECISIONS else 0
        return min(self.began + seconds, time.monotonic() + caller.principal.expires_at - time.time())


_parking = Parking()
_visits: WeakKeyDictionary[Any, _Visit] = WeakKeyDictionary()  # by task


class ApprovalGate:
    """The approvals that one call needs."""

    def __init__(self, caller: Caller, tool: str, arguments: Json, findings: Findings) -> None:
        """`tool` is the full name. It is pure, and quick where no approval policy binds the caller."""
        self._caller, self._tool, self._arguments, self._findings = caller, tool, arguments, findings
        # The enforced policies that want a decision on this call.
        self.policies: Sequence[Policy[Any]] = ()
        # The arguments that they tested, by name, where an event may hold them.
        self.values: dict[str, str] = {}
        # Where each request stands, kept up to date for the call's event, however the wait ends.
        self.records: list[Approved] = []
        for rule in rules_for(caller.rules, tool):
            if not rule.covers(arguments, self.values):
                continue
            if rule.policy.enforces:
                self.policies = (*self.policies, rule.policy)
            else:
                reason = "needs a person's approval before this call runs."
                findings.note(rule.policy, Action.REFUSED, reason, tool=shown_name(caller, tool))

    async def wait(
        self, request: str, session: str | None, waiting: Callable[[str], Awaitable[None]]
    ) -> None:
        """Return once every request is approved, or raise a Refusal. The journal then spends them.

        `request` is a digest of principal, tool and arguments. `waiting` takes a line of progress: once the
        call is parked, and every few seconds after. Raises Stale if the call must be decided again.
        """
        if not self.policies:
            return
        caller = self._caller
        visit = _visits.setdefault(asyncio.current_task(), _Visit())
        visit.decisions += 1
        request = await asyncio.to_thread(self._as_approved, request)
        while undecided := await self._look(visit, request, session):
            policy = min(undecided, key=lambda each: each.spec.wait_seconds)
            parked = Parked(caller.snapshot.version, list(undecided.values()))
            line = f'Waiting for a person to approve this call, as the policy "{policy.name}" requires.'
            if not await _park(parked, visit.deadline(caller, policy), waiting, line):
                self._refuse(
                    policy,
                    Code.APPROVAL_PENDING,
                    "needs a person's approval for this call, and nobody has decided yet. It has not run. "
                    "The request stays open, so retry later with the very same tool and arguments.",
                )
            if parked.is_stale or time.time() >= caller.principal.expires_at:
                raise Stale

    def refuse_own_tool(self) -> None:
        """For a tool that the agent runs itself, where nothing holds it to one run of what was approved."""
        for policy in self.policies:
            self._refuse(
                policy,
                Code.APPROVAL_REQUIRED,
                "needs a person's approval for this call, which only a call through /mcp can ask for. "
                "Call the tool there, or do without it.",
            )

    def _as_approved(self, request: str) -> str:
        """The same request can have other masks after an edit, and other people behind another token."""
        covered = (request, self._arguments, sorted(requesters_of(self._caller)))
        return request_digest(self._caller, "approval", self._tool, covered)

    async def _look(self, visit: _Visit, request: str, session: str | None) -> dict[Policy[Any], str]:
        """The id of each request that is pending. Raises a Refusal if one was denied."""
        caller, policies = self._caller, self.policies
        found = await threads.read(find, caller, policies, request)
        if used := {row.id for row in found.values() if row.state == State.USED} - visit.used:
            # A duplicate may have just spent it. This call is then a retry, about which nobody is asked.
            visit.used |= used
            raise Stale
        if unasked(policies, found):
            found = await threads.run(ask, caller, policies, request, self._tool, self._arguments, session)
        found = {id_: row for id_, row in found.items() if row.state != State.USED}
        rows = {policy: found[policy.id] for policy in self.policies if policy.id in found}
        self.records[:] = [_record(policy, row) for policy, row in rows.items()]
        for policy, row in rows.items():
            if row.state == State.DENIED:
                why = f' Their reason: "{row.reason}"' if row.reason else ""
                reason = f"needs a person's approval for this call, and they denied it. Do not retry it.{why}"
                self._refuse(policy, Code.APPROVAL_DENIED, reason)
        return {policy: row.id for policy, row in rows.items() if row.state == State.PENDING}

    def _refuse(self, policy: Policy[Any], code: Code, reason: str) -> None:
        self._findings.refuse(policy, reason, code, tool=shown_name(self._caller, self._tool))


async def _park(call: Parked, deadline: float, waiting: Callable[[str], Awaitable[None]], line: str) -> bool:
    """Whether there is news. A worker that is shutting down waits for none: the request outlives it."""
    with _parking.watching(call):
        progress_due = 0.0
        while (now := time.monotonic()) < deadline and not (call.news.is_set() or is_draining()):
            if now >= progress_due:
                progress_due = now + PROGRESS_SECONDS
                await waiting(line)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(deadline - now, _DRAIN_CHECK_SECONDS)):
                    await call.news.wait()
    return call.news.is_set()


def _record(policy: Policy[Any], row: Approval) -> Approved:
    if row.decided_by is None or row.decided_at is None:
        return Approved(row.id, policy.name, row.state)
    at = f"{row.decided_at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    return Approved(
        row.id, policy.name, row.state, row.decided_by.email, at, row.reason or None, row.decider_unconfirmed
    )
