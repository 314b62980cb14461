"""The route by which an agent asks about a tool that it runs itself."""

from gateway import pipeline
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.policy.tool_check import ToolCheck
from gateway.worker import current_worker


class CheckConsumer(GatewayConsumer):
    methods = ("POST",)

    async def handle(self, exchange: Exchange, **route: str) -> None:
        worker = await current_worker()
        check = ToolCheck(worker, exchange)
        await pipeline.run(worker, route["tenant"], exchange, check)
        await exchange.reply_json(check.verdict())
