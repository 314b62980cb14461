"""Model routes."""

from typing import Any

from gateway import pipeline
from gateway.consumers.agent import AgentConsumer
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.llm.call import ModelCall
from gateway.policy.decide import may_use
from gateway.refusals import Code, Refusal
from gateway.worker import current_worker
from tenants.snapshot import Route


class ChatConsumer(GatewayConsumer):
    methods = ("POST",)

    async def handle(self, exchange: Exchange, **route: str) -> None:
        worker = await current_worker()
        await pipeline.run(worker, route["tenant"], exchange, ModelCall(worker, exchange, self.dialect))

    async def end_broken_reply(self, exchange: Exchange, refusal: Refusal) -> None:
        await exchange.finish(self.dialect.error_frame(refusal))


class ModelListConsumer(AgentConsumer):
    """A pattern is not a name that can be asked for, so it is not listed."""

    kind = "models"

    async def answer(self, exchange: Exchange, caller: Caller, **route: str) -> None:
        routes = caller.snapshot.routes.items()
        listed = [_describe(caller, name, found) for name, found in routes if may_use(caller, name, found)]
        await exchange.reply_json({"object": "list", "data": listed})


class ModelConsumer(AgentConsumer):
    kind = "models"

    async def answer(self, exchange: Exchange, caller: Caller, **route: str) -> None:
        found = caller.snapshot.route_for(route["model"])
        if found is None or not may_use(caller, route["model"], found):
            raise Refusal(Code.MODEL_NOT_FOUND, "There is no such model here.")
        await exchange.reply_json(_describe(caller, route["model"], found))


def _describe(caller: Caller, name: str, route: Route) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": route.created, "owned_by": caller.snapshot.keys.tenant}
