"""Reading a resource or getting a prompt. It is recorded, counts for rates and passes guardrails."""

import asyncio

from gateway.identity.callers import Caller
from gateway.journal.content import redacted_piece
from gateway.journal.errors import Stale
from gateway.journal.tool_calls import ToolIntent
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.tool_demands import reading_demand
from gateway.mcp.attempt import McpAttempt
from gateway.mcp.calls import McpCall
from gateway.mcp.posts import require_mount
from gateway.mcp.upstream.links import Errand
from gateway.mcp.wire import NAMED_BY, Json, RpcError
from gateway.pipeline import Decision
from gateway.policy.guardrails import screen_arguments, storage_scanner
from gateway.policy.json_text import encode_json
from gateway.receipts.content import fingerprint

# A template's arguments are in its URI.
SCREENED_PARAMS = ("uri", "arguments")


class Reading(McpCall):
    async def read(self, session: str | None) -> None:
        view, catalogue, key = self.view, self._state.catalogue, NAMED_BY[self.kind]
        self._session, self.name, given = session, self.kind, self.post.message.params
        require_mount(view)
        locate = catalogue.prompt if self.kind == "prompts/get" else catalogue.resource
        try:
            self._backend, self._link, own = await locate(view, given[key])
        except RpcError:
            # No admission follows, which would notice that the caller's view is out of date.
            if await self.post.worker.snapshots.current(self.post.tenant) is not view.caller.snapshot:
                raise Stale from None
            raise
        params = self._forwarded(**{key: own})
        await asyncio.to_thread(self._screen, params) if self.is_heavy else self._screen(params)

    def decide(self, caller: Caller) -> Decision:
        return Decision([McpAttempt(self._state, self, self._backend, self._link, self._errand)])

    def intent(self, call_id: str) -> ToolIntent:
        caller = self.view.caller
        self._take_seat(self._backend)
        event = self._started(call_id, self._backend.name, changes=self._changes)
        demand = reading_demand(accounts_of(caller.rules, caller.principal, self._session))
        return ToolIntent(
            event, {"params": self._piece}, self._sent, demand=demand if demand.accounts else None
        )

    def _screen(self, params: Json) -> None:
        caller = self.view.caller
        self._changes: list[str] = []
        for name in SCREENED_PARAMS:
            if name in params:
                given = params[name]
                params[name] = screen_arguments(caller, self.name, given, self.findings)
                if params[name] is not given:
                    self._changes = ["arguments_masked"]
        self._errand = Errand(self.kind, params)
        self._piece, self._sent = (
            redacted_piece(params, storage_scanner(caller)),
            fingerprint(encode_json(params)),
        )
