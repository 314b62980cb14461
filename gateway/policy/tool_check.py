"""A request for a verdict on a tool, as the pipeline runs it. Nothing is forwarded."""

import asyncio
from functools import partial
from typing import Any

from gateway.http import body as bodies
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.journal.attempts import Check
from gateway.journal.content import redacted_piece
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.demands import ToolDemand
from gateway.ledgers.tool_demands import tool_demand
from gateway.mcp.approvals.gate import ApprovalGate
from gateway.pipeline import Call, Decision, Gate
from gateway.policy.authzen import tool_gates
from gateway.policy.guardrails import screen_arguments, storage_scanner
from gateway.policy.names import MAX_NAME, shown_name
from gateway.policy.tools import judge_tool
from gateway.receipts.events import UNLINKED, Failure, ToolChecked
from gateway.refusals import Code, Refusal
from gateway.worker import Worker

_MAX_INLINE_BYTES = 16 * 1024


class ToolCheck(Call):
    kind = "tool_check"

    def __init__(self, worker: Worker, exchange: Exchange) -> None:
        self._worker = worker
        self._body = bodies.JsonBody(exchange)

    async def parse(self, caller: Caller, session: str | None) -> None:
        self._session = session
        body, encoding = await self._body.receive()
        if encoding or len(body) > _MAX_INLINE_BYTES:
            await asyncio.to_thread(self._judge, caller, body, encoding)
        else:
            self._judge(caller, body, encoding)

    def decide(self, caller: Caller) -> Decision:
        gates = tool_gates(self._worker, caller, self._session, self._tool, self._arguments, self.findings)
        return Decision((), [partial(self._ask, gate) for gate in gates], partial(self._check, caller))

    def verdict(self) -> dict[str, Any]:
        """The answer, once the pipeline has recorded it."""
        if self._event.error:
            return {"allowed": False, "error": self._event.error}
        return {"allowed": True} | ({"arguments": self._arguments} if self._is_masked else {})

    def _judge(self, caller: Caller, body: bytes, encoding: bytes) -> None:
        self._tool, given = _read(bodies.decode_json(body, encoding)[1])
        self._arguments, self._is_masked = given, False
        self._piece = redacted_piece(given, storage_scanner(caller))
        self._refusal: Refusal | None = None
        self._demand: ToolDemand | None = None
        self._values: dict[str, str] = {}
        try:
            caller.require(f"tool:{self._tool}")
            self._arguments = screen_arguments(caller, self._tool, given, self.findings)
            self._is_masked = self._arguments != given
            judge_tool(caller, self._tool, self._arguments, self.findings, proposed=False)
            accounts = accounts_of(caller.rules, caller.principal, self._session)
            accounts.require_holders(self.findings)
            self._demand, self._values = tool_demand(accounts, self._tool, self._arguments, self.findings)
            approvals = ApprovalGate(caller, self._tool, self._arguments, self.findings)
            self._values |= approvals.values
            approvals.refuse_own_tool()
        except Refusal as refusal:
            self._refusal = refusal

    async def _ask(self, gate: Gate) -> None:
        try:
            if not self._refusal:
                await gate()
        except Refusal as refusal:
            if refusal.code.status != 403:
                raise
            self._refusal = refusal

    def _check(self, caller: Caller, call_id: str) -> Check:
        scanner, refusal = storage_scanner(caller), self._refusal
        self._event = ToolChecked(
            *UNLINKED,
            call=call_id,
            config_version=caller.snapshot.version,
            key=caller.principal.key_id,
            tool=shown_name(caller, self._tool),
            error=Failure(refusal.code.value, scanner.redact(refusal.message)) if refusal else None,
            token=caller.token,
            values=self._values or None,
        )
        demand = self._demand if self._demand and self._demand.accounts and not refusal else None
        return Check(self._event, {"arguments": self._piece}, self.findings, demand)


def _read(document: dict[str, Any]) -> tuple[str, Any]:
    for name in sorted(document.keys() - {"tool", "arguments"})[:1]:
        # Misspelt arguments would otherwise pass as none.
        raise Refusal(Code.INVALID_REQUEST, f'Send only "tool" and "arguments", and not {name[:64]!r}.')
    tool, arguments = document.get("tool"), document.get("arguments", {})
    if not isinstance(tool, str) or not 0 < len(tool) <= MAX_NAME or not tool.isprintable():
        raise Refusal(
            Code.INVALID_REQUEST,
            f'"tool" must be a name of 1 to {MAX_NAME} characters.',
            parameter="tool",
        )
    if isinstance(arguments, str):
        # A model gives arguments as the text of an object. Other text, a custom tool's, is judged as it is.
        try:
            arguments = bodies.decode_json(arguments.encode(), b"")[1]
        except Refusal:
            return tool, arguments
    return tool, arguments
