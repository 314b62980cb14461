"""Adds the key that the conformance suite cannot send, and notes replies. Host and Origin pass untouched."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from tests.support.threaded_server import ThreadedServer

PER_CONNECTION = {"connection", "content-length", "keep-alive", "transfer-encoding"}


@dataclass
class Exchange:
    verb: str
    host: str
    request: dict
    status: int
    body: bytearray = field(default_factory=bytearray)

    @property
    def messages(self):
        if self.body.startswith(b"{"):
            return [json.loads(self.body)]
        lines = self.body.split(b"\n")[:-1]
        return [json.loads(line[5:]) for line in lines if line.startswith(b"data:") and line[5:].strip()]


class Relay(ThreadedServer):
    def __init__(self, target, key=None):
        super().__init__()
        self.url, self.target, self.exchanges = f"http://127.0.0.1:{self.port}/mcp", target, []
        self.added = {"Authorization": f"Bearer {key}"} if key else {}

    async def handle(self, request):
        # Bound now, since a scenario's streams may end after the next one has begun.
        exchanges, body = self.exchanges, await request.read()
        headers = _passed_on(request.headers) | self.added
        async with (
            aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=["Accept-Encoding"]) as session,
            session.request(request.method, self.target, data=body or None, headers=headers) as answer,
        ):
            exchange = Exchange(request.method, request.host, json.loads(body or b"{}"), answer.status)
            exchanges.append(exchange)
            response = web.StreamResponse(status=answer.status, headers=_passed_on(answer.headers))
            with suppress(ConnectionError):
                await response.prepare(request)
                async for part in answer.content.iter_any():
                    exchange.body += part
                    await response.write(part)
            return response


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in PER_CONNECTION}
