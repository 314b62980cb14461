"""The base of agents' routes that never admit a call."""

from typing import ClassVar

from gateway import pipeline
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller, announce_session, authenticate, session_name
from gateway.refusals import Code, Refusal
from gateway.worker import current_worker


class AgentConsumer(GatewayConsumer):
    # What the refusal of a suspended caller is recorded as. None where they are still served.
    kind: ClassVar[str | None]

    async def answer(self, exchange: Exchange, caller: Caller, **route: str) -> None:
        raise NotImplementedError

    async def handle(self, exchange: Exchange, **route: str) -> None:
        worker = await current_worker()
        # No admission follows to notice a stale snapshot, so the version is checked here.
        caller = await authenticate(worker.snapshots, route.pop("tenant"), exchange, may_be_stale=False)
        announce_session(exchange)
        if self.kind is None:
            worker.snapshots.running[exchange].outlasts_suspension = True
        elif caller.suspension():
            await pipeline.refuse_if_suspended(
                worker, exchange, caller, self.kind, session_name(exchange, caller)
            )
        await self.answer(exchange, caller, **route)


class UnknownRouteConsumer(GatewayConsumer):
    methods = ()

    async def handle(self, exchange: Exchange, **route: str) -> None:
        raise Refusal(Code.NOT_FOUND, "There is no such route. An SDK's base URL ends in /t/{tenant}/v1.")
