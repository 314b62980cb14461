"""A webhook receiver on loopback."""

import asyncio
import json
from typing import NamedTuple

from aiohttp import web
from standardwebhooks.webhooks import Webhook

from tests.support.threaded_server import ThreadedServer


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def verified(self, secret):
        return Webhook(secret).verify(self.body, self.headers)

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadedServer):
    """Gives the `answers`, each a status and headers, and then 200. It never answers below /hang."""

    def __init__(self):
        super().__init__()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/hooks/T0KEN?sig=a%2Fb"
        self.received, self.answers = [], []

    async def handle(self, request):
        self.received.append(Received(request.raw_path, dict(request.headers), await request.read()))
        if request.path.startswith("/hang"):
            await asyncio.Event().wait()
        status, headers = self.answers.pop(0) if self.answers else (200, {})
        return web.Response(status=status, headers=headers, text=f"You called {request.raw_path}")

    def events(self):
        return [each.json["type"] for each in self.received]
