"""The ASGI applications: everything, or the gateway alone."""

import os
from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import re_path
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
_pages: Any = get_asgi_application()

from controlplane.live.consumer import no_such_socket, socket_routes  # noqa: E402 (these need Django set up)
from controlplane.serving.body_cap import capping_bodies  # noqa: E402
from controlplane.serving.lifespan import lifespan  # noqa: E402
from controlplane.serving.turns import taking_turns  # noqa: E402
from gateway.http.router import RememberingRouter  # noqa: E402
from gateway.routing import http_routes, unknown_route  # noqa: E402


def _application(everything_else: Any, sockets: Any) -> ProtocolTypeRouter:
    routes: Any = [*http_routes, re_path("", everything_else)]
    protocols: dict[str, Any] = {
        "http": RememberingRouter(routes),
        "websocket": sockets,
        "lifespan": lifespan,
    }
    return ProtocolTypeRouter(protocols)


_trusted_proxies = os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1")
application = _application(
    ProxyHeadersMiddleware(capping_bodies(taking_turns(_pages)), _trusted_proxies), URLRouter(socket_routes)
)
gateway_application = _application(unknown_route, no_such_socket)
