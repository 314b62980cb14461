"""Where MCP clients learn how to sign in. Anyone may ask."""

from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.identity.resources import MCP_PATH, origin_of
from gateway.mcp.credentials.metadata import describe_resource
from gateway.refusals import Code, Refusal
from gateway.worker import current_worker


class ResourceMetadataConsumer(GatewayConsumer):
    async def handle(self, exchange: Exchange, **route: str) -> None:
        path = f"/{route['resource']}".removesuffix("/")
        named = MCP_PATH.fullmatch(path)
        snapshot = await (await current_worker()).snapshots.current(named["tenant"]) if named else None
        document = snapshot and describe_resource(snapshot, origin_of(exchange.headers[b"host"]) + path)
        if not document:
            raise Refusal(Code.NOT_FOUND, "No identity provider is set up for this URL. Send an agent key.")
        await exchange.reply_json(document)
