"""The answers to requests that fail outside a view's own handling."""

import sys
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from django.core.exceptions import BadRequest, DisallowedHost, TooManyFieldsSent
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from controlplane.api.errors import ApiError


def error_response(request: HttpRequest, status: int, code: str, message: str) -> HttpResponse:
    if request.path.startswith("/api/"):
        return ApiError(status, code, message).response()
    # Rendered without the request, so that it works while the database is down.
    context = {"status": status, "title": HTTPStatus(status).phrase.capitalize(), "message": message}
    return HttpResponse(render_to_string("error.html", context), status=status)


def bad_query(errors: Mapping[str, Sequence[object]]) -> BadRequest:
    """For a filter's errors, by parameter."""
    return BadRequest(" ".join(f"{name}: {texts[0]}" for name, texts in errors.items()))


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        message = "This server does not answer to that host name. Set COUNTERSIGN_PUBLIC_URL to its address."
    elif isinstance(exception, TooManyFieldsSent):
        message = "This form has too many fields, so nothing was saved. Use REST or the config file."
    else:
        message = (
            str(exception) if isinstance(exception, BadRequest) else "The request is malformed or too large."
        )
    return error_response(request, 400, "invalid_request", message)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, 403, "forbidden", str(exception) or "Your account may not do this.")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = (
        "The form has expired, or came from another site. Go back, reload the page and try again. "
        "Behind a proxy, COUNTERSIGN_PUBLIC_URL must be the address in the browser."
    )
    return error_response(request, 403, "forbidden", message)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, 404, "not_found", "There is nothing here that your account can see.")


def too_many_requests(request: HttpRequest) -> HttpResponse:
    return error_response(request, 429, "rate_limited", "Too many attempts. Wait a minute and try again.")


def unavailable(request: HttpRequest) -> HttpResponse:
    return error_response(request, 503, "unavailable", "The database is busy or unreachable. Try again.")


def server_error(request: HttpRequest) -> HttpResponse:
    # Django calls this while it handles the exception, and does not pass it.
    if isinstance(sys.exception(), OperationalError):
        return unavailable(request)
    return error_response(
        request, 500, "internal_error", "Something failed here. The server's log says what."
    )
