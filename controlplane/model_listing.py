"""Asks an OpenAI-compatible server for its models, through the address guard."""

from collections.abc import Iterable
from http import HTTPStatus

import msgspec
from django.core.exceptions import ValidationError

from gateway import outbound
from tenants.models import ModelRoute


class ListingFailed(Exception):
    """Says why and what to do. It never quotes the reply, because providers echo keys in their errors."""


class ServerDown(ListingFailed):
    pass


class _Model(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    # Ollama sends null until a model is pulled.
    data: list[_Model] | None


def list_models(url: str, api_key: str, *, address_allowed: bool) -> list[str]:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        reply = outbound.fetch(
            "GET", f"{url.rstrip('/')}/models", headers=headers, address_allowed=address_allowed
        )
    except outbound.Unreachable as error:
        raise ServerDown(f"The server cannot be reached: {error}.") from None
    if reply.status_code != HTTPStatus.OK:
        raise ListingFailed(
            f"GET /models answered {reply.status_code}. {_advice(reply.status_code, api_key)}"
        )
    try:
        # Together sends the bare list.
        listing: _Listing | list[_Model] = msgspec.json.decode(reply.content, type=_Listing | list[_Model])
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        raise ListingFailed(f"GET /models answered with no list of models. {_CHECK_URL}") from None
    ids = [model.id for model in (listing if isinstance(listing, list) else listing.data or [])]
    # The key is write-only, and a server can put anything in its list.
    return [name for name in ids if not (len(api_key) >= 8 and api_key in name)]


def route_names(listed: Iterable[str]) -> list[str]:
    """Those that can be saved as a model's name, once each."""
    return [name for name in dict.fromkeys(listed) if _is_route_name(name)]


def first_chat_model(listed: Iterable[str]) -> str:
    """Empty if there is none."""
    return next((name for name in route_names(listed) if "embed" not in name.lower()), "")


def _is_route_name(name: str) -> bool:
    try:
        ModelRoute._meta.get_field("name").clean(name, None)
    except ValidationError:
        return False
    return True


_CHECK_URL = "Check the base URL, which usually ends in /v1."


def _advice(status: int, api_key: str) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return "Check the key, and that it may list models." if api_key else "The server wants a key."
    if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return "The server is busy or failing. Try again."
    if status < HTTPStatus.BAD_REQUEST:
        return "Redirects are never followed, so use the final URL."
    return _CHECK_URL
