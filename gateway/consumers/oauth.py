"""The base of the OAuth routes, whose credentials come in a form."""

from typing import Any

from gateway.http import oauth
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.identity.snapshots import Snapshots
from gateway.refusals import Refusal
from gateway.worker import current_worker
from tenants.snapshot import Snapshot


class OAuthConsumer(GatewayConsumer):
    methods = ("POST",)
    snapshots: Snapshots

    async def answer(self, exchange: Exchange, snapshot: Snapshot | None, form: oauth.Form) -> dict[str, Any]:
        """A missing tenant, which has no snapshot, answers exactly as a wrong credential does."""
        raise NotImplementedError

    async def handle(self, exchange: Exchange, **route: str) -> None:
        form = await oauth.receive_form(exchange)
        self.snapshots = (await current_worker()).snapshots
        exchange.reply_headers = ((b"pragma", b"no-cache"),)
        snapshot = await self.snapshots.current(route["tenant"])
        await exchange.reply_json(await self.answer(exchange, snapshot, form))

    def error_body(self, refusal: Refusal) -> bytes:
        return oauth.error_body(refusal)
