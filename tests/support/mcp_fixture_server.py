"""The process behind tests.support.mcp_fixture: resources, prompts, and the tools of mcp_fixture_tools."""

import socket
import sys
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import anyio
import mcp_types as types
import uvicorn
from mcp import MCPDeprecationWarning, MCPError
from mcp.server import subscriptions
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.streamable_http import EventMessage, EventStore
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support import mcp_fixture_tools as tools
from tests.support.mcp_fixture_tools import IMAGE, embedded, is_modern, says, text

# The conformance scenarios read one page only, and so need the tools in one.
PAGE_SIZES = {"tools": 100, "prompts": 2, "resources": 2, "resourceTemplates": 2}
LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Text that never changes."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Text to subscribe to."},
}
TEMPLATE = "test://template/{id}/data"
# By name: its arguments, and what makes its content from them.
PROMPTS = {
    "test_simple_prompt": ([], lambda: text("Say something.")),
    "test_prompt_with_arguments": (["arg1", "arg2"], lambda arg1, arg2: text(f"Compare {arg1} and {arg2}.")),
    "test_prompt_with_embedded_resource": (["resourceUri"], lambda uri: embedded(uri, "Inside a prompt.")),
    "test_prompt_with_image": ([], lambda: IMAGE),
}


@dataclass
class LegacyClient:
    session: object
    level: str = "debug"
    subscribed: set = field(default_factory=set)


class Audience:
    """Everyone who is listening, in either era."""

    def __init__(self):
        self.bus, self.clients, self.extras = subscriptions.InMemorySubscriptionBus(), {}, []

    def client(self, context):
        session_id = context.request.headers["mcp-session-id"]
        return self.clients.setdefault(session_id, LegacyClient(context.session))

    async def welcome(self, context, params):
        self.client(context)

    async def log(self, context, level, words):
        if is_modern(context) or LEVELS.index(level) >= LEVELS.index(self.client(context).level):
            await context.session.send_log_message(level, words, "fixture", context.request_id)

    async def change_lists(self, name, present):
        self.extras = [each for each in self.extras if each != name] + [name] * present
        for event in ("ToolsListChanged", "PromptsListChanged", "ResourcesListChanged"):
            await self._announce(getattr(subscriptions, event)(), self.clients.values())

    async def update_resource(self, uri):
        subscribers = [client for client in self.clients.values() if uri in client.subscribed]
        await self._announce(subscriptions.ResourceUpdated(uri), subscribers)

    async def _announce(self, event, clients):
        await self.bus.publish(event)
        notification = subscriptions.event_to_notification(event, None)
        for client in list(clients):
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                await client.session.send_notification(notification)


audience = Audience()


class Events(EventStore):
    """An event's id is its place in the list, from 1."""

    def __init__(self):
        self.events = []

    async def store_event(self, stream_id, message):
        self.events.append((stream_id, message))
        return str(len(self.events))

    async def replay_events_after(self, last_event_id, send_callback):
        position = int(last_event_id)
        wanted, _ = self.events[position - 1]
        while position < len(self.events):
            stream_id, message = self.events[position]
            position += 1
            if stream_id == wanted and message is not None:
                await send_callback(EventMessage(message, str(position)))
        return wanted


def listing(key, result_type, items):
    async def handler(context, params):
        start, everything = int((params and params.cursor) or 0), items()
        end = start + PAGE_SIZES[key]
        cursor = str(end) if end < len(everything) else None
        return result_type.model_validate({key: everything[start:end], "nextCursor": cursor})

    return handler


def all_tools():
    extra = {"description": "Added later.", "inputSchema": {"type": "object"}}
    return [*tools.DEFINITIONS.values(), *({"name": name} | extra for name in audience.extras)]


def all_prompts():
    arguments = {name: names for name, (names, _) in PROMPTS.items()} | dict.fromkeys(audience.extras, ())
    return [
        {"name": name, "description": "A prompt.", "arguments": [{"name": each} for each in names]}
        for name, names in arguments.items()
    ]


def all_resources():
    uris = [*RESOURCES, *(f"test://{name}" for name in audience.extras)]
    return [{"uri": uri, "name": uri.removeprefix("test://"), "description": "A resource."} for uri in uris]


async def call_tool(context, params):
    if params.name in audience.extras:
        return types.CallToolResult.model_validate(says(params.name))
    if params.name not in tools.HANDLERS:
        raise MCPError(types.INVALID_PARAMS, "There is no such tool.")
    try:
        result = await tools.HANDLERS[params.name](context, **params.arguments or {})
    except tools.InputRequired as needed:
        return types.InputRequiredResult.model_validate(needed.args[0])
    return types.CallToolResult.model_validate(result)


async def read_resource(context, params):
    uri = str(params.uri)
    start, end = TEMPLATE.split("{id}")
    if uri.startswith(start) and uri.endswith(end):
        content = {"mimeType": "text/plain", "text": f"Data for {uri[len(start) : -len(end)]}."}
    elif not (content := RESOURCES.get(uri)):
        raise MCPError(types.INVALID_PARAMS if is_modern(context) else -32002, "There is no such resource.")
    return types.ReadResourceResult.model_validate({"contents": [{"uri": uri} | content]})


async def get_prompt(context, params):
    if params.name not in PROMPTS:
        raise MCPError(types.INVALID_PARAMS, "There is no such prompt.")
    names, make = PROMPTS[params.name]
    content = make(*(params.arguments[name] for name in names))
    return types.GetPromptResult.model_validate({"messages": [{"role": "user", "content": content}]})


async def complete(context, params):
    about = getattr(params.ref, "name", None) or params.ref.uri
    values = [f"{params.argument.value} for {params.argument.name} of {about}"]
    return types.CompleteResult(completion=types.Completion(values=values, total=1, has_more=False))


async def set_level(context, params):
    audience.client(context).level = params.level
    return types.EmptyResult()


async def subscribe(context, params):
    audience.client(context).subscribed.add(str(params.uri))
    return types.EmptyResult()


async def unsubscribe(context, params):
    audience.client(context).subscribed.discard(str(params.uri))
    return types.EmptyResult()


class AnnouncingServer(Server):
    def create_initialization_options(self, *_, **__):
        return super().create_initialization_options(NotificationOptions(True, True, True))


def application(eras):
    templates = [{"uriTemplate": TEMPLATE, "name": "data", "mimeType": "text/plain"}]
    server = AnnouncingServer(
        "fixture",
        version="1",
        instructions="Call echo first.",
        lifespan=lambda _: nullcontext(audience),
        on_list_tools=listing("tools", types.ListToolsResult, all_tools),
        on_list_prompts=listing("prompts", types.ListPromptsResult, all_prompts),
        on_list_resources=listing("resources", types.ListResourcesResult, all_resources),
        on_list_resource_templates=listing(
            "resourceTemplates", types.ListResourceTemplatesResult, lambda: templates
        ),
        on_call_tool=call_tool,
        on_read_resource=read_resource,
        on_get_prompt=get_prompt,
        on_completion=complete,
        on_set_logging_level=set_level,
        on_subscribe_resource=subscribe,
        on_unsubscribe_resource=unsubscribe,
        on_subscriptions_listen=subscriptions.ListenHandler(audience.bus),
    )
    server.add_notification_handler("notifications/initialized", types.NotificationParams, audience.welcome)
    both_eras = server.streamable_http_app(event_store=Events(), retry_interval=100)

    async def serve(scope, receive, send):
        own_reply = scope["type"] == "http" and _own_reply(Request(scope), eras)
        await (own_reply or both_eras)(scope, receive, send)

    return serve


def _own_reply(request, eras):
    if request.url.path == "/counts":
        return JSONResponse(tools.counts)
    version = request.headers.get("mcp-protocol-version", "")
    if eras in ("both", "modern" if version in MODERN_PROTOCOL_VERSIONS else "legacy"):
        return None
    if request.method != "POST":
        return Response(status_code=405)
    error = {"code": -32000, "message": "Unsupported protocol version."}
    if eras == "modern":
        error |= {"code": -32022, "data": {"supported": [*MODERN_PROTOCOL_VERSIONS], "requested": version}}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)


if __name__ == "__main__":
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    config = uvicorn.Config(
        application(sys.argv[1]), log_level="critical", timeout_graceful_shutdown=0, timeout_keep_alive=600
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
