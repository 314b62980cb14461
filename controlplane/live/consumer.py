"""The socket of a live page. It says only that something moved; the page then fetches itself."""

import asyncio
from contextlib import suppress
from importlib import import_module
from typing import Any
from uuid import UUID

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.sessions import CookieMiddleware
from django.conf import settings
from django.contrib.auth import get_user
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest
from django.http.request import split_domain_port, validate_host
from django.urls import path, re_path

from controlplane.dashboard.base import TenantView
from controlplane.live.hub import Full, Hub, Listener, Topic
from controlplane.visibility import own_subject, visible_sessions
from gateway import threads

SIGNAL = "moved"
QUIET_SECONDS = 1.0
RECHECK_SECONDS = 15.0
# A page comes back after any other code.
FORBIDDEN = 4403
TRY_LATER = 4429

_hub = Hub()


class LivePage(AsyncWebsocketConsumer):
    # Every worker reads the feed from the database, so pages stay live while Redis is down.
    channel_layer_alias = ""

    _watching: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if self._watching:
                self._watching.cancel()

    async def connect(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        """A page has nothing to say."""
        if self._watching and self._watching.cancel():
            await self.close(FORBIDDEN)

    async def _watch(self) -> None:
        code = TRY_LATER
        with threads.surviving("A live page's socket"), suppress(Full, OSError):
            if _is_own_origin(self.scope) and (allowed := await self._authorise()):
                async with _hub.listening(*allowed) as listener:
                    await self.accept()
                    while True:
                        await self._signal_for_a_while(listener)
                        if await self._authorise() != allowed:
                            break
            code = FORBIDDEN
        with suppress(OSError):
            await self.close(code)

    async def _signal_for_a_while(self, listener: Listener) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(RECHECK_SECONDS):
                while await listener.moved.wait():
                    await self.send(SIGNAL)
                    listener.moved.clear()
                    await asyncio.sleep(QUIET_SECONDS)

    async def _authorise(self) -> tuple[int, Topic] | None:
        scope: Any = self.scope
        if cookie := scope["cookies"].get(settings.SESSION_COOKIE_NAME):
            named = scope["url_route"]["kwargs"]
            return await threads.run(_person_and_topic, cookie, named["tenant"], named.get("id"))
        return None


def _person_and_topic(cookie: str, slug: str, session_id: UUID | None) -> tuple[int, Topic] | None:
    """Asks afresh what a page's request would be asked."""
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(cookie)
    request.user = get_user(request)
    view = TenantView()
    view.setup(request, tenant=slug)
    try:
        view.fetch()
        topic = Topic(view.tenant.pk, own_subject(view.actor, view.tenant))
    except Http404, PermissionDenied:
        return None
    if session_id:
        if not visible_sessions(view.actor, view.tenant).filter(id=session_id).exists():
            return None
        topic = Topic(view.tenant.pk, session_id=str(session_id))
    return view.actor.user_id or 0, topic


def _is_own_origin(scope: Any) -> bool:
    """As for forms. Channels' own check lets in any port of an allowed host, and cookies ignore ports."""
    headers = dict(scope["headers"])
    origin, host = (headers.get(name, b"").decode("latin-1") for name in (b"origin", b"host"))
    if origin and origin == settings.COUNTERSIGN_PUBLIC_URL:
        return True
    is_allowed = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
    return is_allowed and origin in (f"http://{host}", f"https://{host}")


class _NoSuchSocket(AsyncWebsocketConsumer):
    channel_layer_alias = ""

    async def connect(self) -> None:
        await self.close()


_live_page: Any = CookieMiddleware(LivePage.as_asgi())
no_such_socket: Any = _NoSuchSocket.as_asgi()
socket_routes: list[Any] = [
    path("tenants/<slug:tenant>/live/", _live_page, name="live"),
    path("tenants/<slug:tenant>/sessions/<uuid:id>/live/", _live_page, name="live_session"),
    re_path("", no_such_socket),
]
