"""The demo's stand-in tool server: MCP with no sessions, for a shop that does not exist."""

from aiohttp import web

from gateway.mcp.wire import INVALID_PARAMS, LEGACY, METHOD_NOT_FOUND, Json, RpcError

_ORDER = {"order": {"type": "integer", "description": "The order's number."}}
_AMOUNT = {"amount": {"type": "number", "exclusiveMinimum": 0, "description": "In dollars."}}
# Each tool's description, arguments and answer.
_TOOLS: dict[str, tuple[str, Json, str]] = {
    "latest_order": ("Look up the latest order.", {}, "Order 1042 arrived damaged."),
    "delete_order": ("Delete an order.", _ORDER, "Pretended to delete order {order}."),
    "refund": ("Refund an order.", _ORDER | _AMOUNT, "Pretended to refund ${amount} on order {order}."),
}

routes = web.RouteTableDef()


@routes.post("/mcp")
async def _serve(request: web.Request) -> web.Response:
    message = await request.json()
    if "id" not in message:
        return web.Response(status=202)
    envelope = {"jsonrpc": "2.0", "id": message["id"]}
    try:
        return web.json_response(envelope | {"result": _result(message["method"], message.get("params", {}))})
    except RpcError as error:
        return web.json_response(envelope | {"error": error.as_json()}, status=error.status)


def _result(method: str, params: Json) -> Json:
    match method:
        case "initialize":
            info = {"name": "Countersign's stand-in shop", "version": "1"}
            return {"protocolVersion": LEGACY[0], "capabilities": {"tools": {}}, "serverInfo": info}
        case "ping":
            return {}
        case "tools/list":
            return {"tools": list(map(_definition, _TOOLS))}
        case "tools/call":
            try:
                text = _TOOLS[params["name"]][2].format_map(params.get("arguments", {}))
            except KeyError:
                raise RpcError(INVALID_PARAMS, "There is no such tool, or an argument is missing.") from None
            return {"content": [{"type": "text", "text": text}]}
    raise RpcError(METHOD_NOT_FOUND, "The stand-in shop has only tools.")


def _definition(name: str) -> Json:
    description, arguments, _ = _TOOLS[name]
    schema = {"type": "object", "properties": arguments, "required": list(arguments)}
    return {"name": name, "description": description, "inputSchema": schema}
