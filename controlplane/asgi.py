"""The ASGI applications: everything, or the gateway alone."""

import os
from typing import Any

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import re_path

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
_pages: Any = get_asgi_application()

from controlplane.serving.lifespan import lifespan  # noqa: E402 (these need Django set up)
from gateway.routing import http_routes, unknown_route  # noqa: E402


def _application(everything_else: Any) -> ProtocolTypeRouter:
    routes: Any = [*http_routes, re_path("", everything_else)]
    protocols: dict[str, Any] = {"http": URLRouter(routes), "lifespan": lifespan}
    return ProtocolTypeRouter(protocols)


application = _application(_pages)
gateway_application = _application(unknown_route)
