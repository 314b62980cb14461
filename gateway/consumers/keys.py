"""A tenant's public keys, which anyone may fetch."""

from typing import Any

from gateway import threads
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.refusals import Code, Refusal
from tenants.models import SigningKey, Tenant


class PublicKeysConsumer(GatewayConsumer):
    async def handle(self, exchange: Exchange, **route: str) -> None:
        jwks = await threads.read(_jwks, route["tenant"], route["purpose"])
        if jwks is None:
            raise Refusal(Code.NOT_FOUND, "There is no such tenant.")
        await exchange.reply_json(jwks)


def _jwks(slug: str, purpose: str) -> dict[str, Any] | None:
    tenant = Tenant.objects.filter(slug=slug).first()
    return SigningKey.jwks(tenant, purpose) if tenant else None
