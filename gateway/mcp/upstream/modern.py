"""A backend of the modern revision, behind the legacy form that the gateway uses inside."""

import asyncio
from collections.abc import Collection, Mapping

import msgspec

from gateway.mcp.replies import with_code
from gateway.mcp.upstream.channel import Channel
from gateway.mcp.upstream.errands import Errand, Listener
from gateway.mcp.upstream.inbox import NOBODY_TO_ASK
from gateway.mcp.upstream.messages import Malformed, error_reply, read_object
from gateway.mcp.upstream.peer import LIST_KINDS, Hearer, Peer
from gateway.mcp.upstream.redaction import Redactor
from gateway.mcp.upstream.trip import Trip
from gateway.mcp.views import Client, View
from gateway.mcp.wire import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LOG_LEVEL_KEY,
    LOG_LEVELS,
    METHOD_NOT_FOUND,
    MODERN,
    NAMED_BY,
    RESOURCE_NOT_FOUND,
    VERSION_KEY,
    Json,
    Reply,
    to_header,
)

MAX_ROUNDS = 32
MAX_INPUT_REQUESTS = 64
# A round that asks nothing means that the backend is still at work.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0


def modern_params(client: Client, errand: Errand) -> Json:
    own = errand.params.get("_meta")
    meta = {**own} if isinstance(own, dict) else {}
    meta[VERSION_KEY], meta[CAPABILITIES_KEY], meta[CLIENT_KEY] = (
        MODERN,
        client.capabilities,
        client.info,
    )
    # A legacy server logs until it is told not to, and a modern one only when it is asked.
    if errand.listener and (level := client.log_level or (None if client.is_modern else LOG_LEVELS[0])):
        meta[LOG_LEVEL_KEY] = level
    return {**errand.params, "_meta": meta}


def modern_headers(channel: Channel, errand: Errand) -> dict[str, str]:
    headers = {**channel.headers, **errand.mirrored, "Mcp-Method": errand.method}
    if isinstance(name := errand.params.get(NAMED_BY.get(errand.method, "")), str):
        headers["Mcp-Name"] = to_header(name)
    return headers


class _InputRequest(msgspec.Struct):
    method: str
    params: Json = {}


class _Round(msgspec.Struct, rename="camel"):
    input_requests: dict[str, _InputRequest] | None = None
    request_state: str | None = None


class ModernPeer(Peer):
    harmless_method = "server/discover"

    async def send(self, view: View, errand: Errand) -> Reply:
        first, headers = modern_params(view.client, errand), modern_headers(self.channel, errand)
        params, pause = first, _FIRST_PAUSE_SECONDS
        for _ in range(MAX_ROUNDS):
            trip = Trip(self.channel, view, errand)
            reply = await trip.fetch(params, headers)
            if not (wanted := self._round_in(reply)):
                if reply.is_error and errand.method == "resources/read":
                    reply = with_code(reply, INVALID_PARAMS, RESOURCE_NOT_FOUND)
                return await trip.redacted(reply)
            params = dict(first)
            if wanted.request_state is not None:
                params["requestState"] = wanted.request_state
            if not wanted.input_requests:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                continue
            answers = await _ask(errand.listener, wanted.input_requests, trip.redactor)
            if failed := next((answer for answer in answers.values() if "result" not in answer), None):
                return Reply(msgspec.json.encode(failed["error"]), is_error=True)
            params["inputResponses"] = {key: answer["result"] for key, answer in answers.items()}
        return error_reply(INTERNAL_ERROR, f"The backend still wanted input after {MAX_ROUNDS} rounds.")

    async def hear(self, view: View, uris: Collection[str], hearer: Hearer) -> None:
        wanted: Json = {f"{kind}ListChanged": True for kind in LIST_KINDS if self.offers(kind, "listChanged")}
        if uris and self.offers("resources", "subscribe"):
            wanted["resourceSubscriptions"] = sorted(uris)
        if not wanted or not await self._listen(view, wanted, hearer):
            await super().hear(view, uris, hearer)

    async def _listen(self, view: View, wanted: Json, hearer: Hearer) -> bool:
        """Returns once the stream has ended, and False if the backend has no such streams."""
        errand = Errand("subscriptions/listen", {"notifications": wanted})
        params = modern_params(view.client, errand)
        errand.listener = _Subscription(hearer)
        reply = await Trip(self.channel, view, errand).fetch(params, modern_headers(self.channel, errand))
        return not (reply.is_error and str(METHOD_NOT_FOUND).encode() in reply.text)

    def _round_in(self, reply: Reply) -> _Round | None:
        if reply.is_error or b"input_required" not in reply.text:
            return None
        try:
            if (result := read_object(reply.text)).get("resultType") != "input_required":
                return None
            wanted = msgspec.convert(result, _Round)
        except Malformed, msgspec.ValidationError:
            raise self.channel.endpoint.invalid("its request for input is malformed") from None
        if len(wanted.input_requests or ()) > MAX_INPUT_REQUESTS:
            raise self.channel.endpoint.invalid(f"it asks for over {MAX_INPUT_REQUESTS} inputs at once")
        if not wanted.input_requests and wanted.request_state is None:
            raise self.channel.endpoint.invalid("its request for input asks for nothing")
        return wanted


async def _ask(
    listener: Listener | None, requests: Mapping[str, _InputRequest], redactor: Redactor
) -> dict[str, Json]:
    """The answers, under the backend's own keys, which the client may have seen redacted."""
    shown = {
        key: next(iter(redactor.document({key: msgspec.to_builtins(request)}).items()))
        for key, request in requests.items()
    }
    answers = await listener.ask(dict(shown.values())) if listener else {}
    return {key: answers.get(shown_key) or NOBODY_TO_ASK for key, (shown_key, _) in shown.items()}


class _Subscription:
    def __init__(self, hearer: Hearer) -> None:
        self._hearer = hearer

    async def notify(self, method: str, params: Json) -> None:
        if method == "notifications/subscriptions/acknowledged":
            await self._hearer.connected(is_resumed=False)
        else:
            await self._hearer.notify(method, params)

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        return dict.fromkeys(requests, NOBODY_TO_ASK)
