"""A backend's endpoint, as spoken to in one revision and at most one session."""

import asyncio

import aiohttp

from gateway.mcp.credentials.supply import Presented
from gateway.mcp.upstream.endpoint import Endpoint
from gateway.mcp.upstream.reading import fits_header
from gateway.mcp.upstream.redaction import Redactor
from gateway.mcp.views import View
from gateway.mcp.wire import LEGACY

# For what gets no reply: a notification, an answer, the end of a session.
ASIDE_SECONDS = 10.0


class Channel:
    __slots__ = ("_secrets", "endpoint", "headers", "session_id", "version")

    def __init__(self, endpoint: Endpoint, version: str = "", session_id: str = "") -> None:
        self.endpoint = endpoint
        self.headers = {
            "Accept": "application/json, text/event-stream",
            "Accept-Encoding": "identity",
            "User-Agent": "countersign",
        }
        self.speak(version)
        self.join(session_id)

    @property
    def is_legacy(self) -> bool:
        return self.version in LEGACY

    def speak(self, version: str) -> None:
        self.version = version
        if version:
            self.headers["MCP-Protocol-Version"] = version

    def join(self, session_id: str) -> None:
        if not fits_header(session_id):
            raise self.endpoint.invalid("its session id is too long or not ASCII")
        self.session_id = session_id
        self._secrets = (session_id.encode(),) if session_id else ()
        if session_id:
            self.headers["Mcp-Session-Id"] = session_id

    def redactor(self, presented: Presented) -> Redactor:
        endpoint = self.endpoint
        return Redactor(endpoint.backend.url, presented.secrets + self._secrets, endpoint.token_start)

    async def get(
        self, view: View, last_event_id: str, timeout: aiohttp.ClientTimeout | None = None
    ) -> tuple[aiohttp.ClientResponse, Presented]:
        headers = {**self.headers, "Accept": "text/event-stream"}
        if last_event_id:
            headers["Last-Event-ID"] = last_event_id
        return await self.endpoint.request(view, "GET", headers, timeout=timeout)

    async def post(self, view: View, message: bytes) -> None:
        await self._aside(view, "POST", message)

    async def end(self, view: View) -> None:
        if self.session_id:
            await self._aside(view, "DELETE", None)

    async def _aside(self, view: View, verb: str, body: bytes | None) -> None:
        try:
            async with asyncio.timeout(ASIDE_SECONDS):
                response, _ = await self.endpoint.request(view, verb, self.headers, body)
        except TimeoutError:
            raise self.endpoint.silent(ASIDE_SECONDS) from None
        self.endpoint.network.background.release(response)
