"""Probes and metrics. Orchestrators and scrapers call a process by its address, so any Host is served."""

import hmac

import msgspec
from django.conf import settings
from prometheus_client import CONTENT_TYPE_LATEST

from gateway import metrics
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import JSON_TYPE, Exchange
from gateway.refusals import Code, Refusal
from gateway.worker import current_worker


class LivenessConsumer(GatewayConsumer):
    checks_host = False

    async def handle(self, exchange: Exchange, **route: str) -> None:
        await exchange.reply_json({"status": "ok"})


class ReadinessConsumer(GatewayConsumer):
    checks_host = False

    async def handle(self, exchange: Exchange, **route: str) -> None:
        worker = await current_worker()
        if worker.draining:
            status = "draining"
        elif await worker.lease.confirm():
            await exchange.reply_json({"status": "ok"})
            return
        else:
            status = "database_unwritable"
        await exchange.reply(
            503, msgspec.json.encode({"status": status}), [JSON_TYPE, (b"retry-after", b"1")]
        )


class MetricsConsumer(GatewayConsumer):
    checks_host = False

    async def handle(self, exchange: Exchange, **route: str) -> None:
        # Not opened to loopback either: behind a reverse proxy, that is where everyone comes from.
        token = settings.COUNTERSIGN_METRICS_TOKEN
        if not token or not hmac.compare_digest(
            exchange.headers.get(b"authorization", b""), f"Bearer {token}".encode()
        ):
            raise Refusal(
                Code.INVALID_API_KEY, "Send the value of COUNTERSIGN_METRICS_TOKEN as a bearer token."
            )
        await exchange.reply(200, metrics.exposition(), [(b"content-type", CONTENT_TYPE_LATEST.encode())])
