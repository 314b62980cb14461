"""This server's address as its users reach it."""

from django.conf import settings
from django.http import HttpRequest

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8484
DEFAULT_ORIGIN = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"


def public_origin() -> str:
    """For commands, which have no request to go by."""
    return settings.COUNTERSIGN_PUBLIC_URL or DEFAULT_ORIGIN


def public_url(request: HttpRequest, path: str) -> str:
    """Behind a proxy the request's own scheme and host are the inner ones, so the setting comes first."""
    return (settings.COUNTERSIGN_PUBLIC_URL or f"{request.scheme}://{request.get_host()}") + path
