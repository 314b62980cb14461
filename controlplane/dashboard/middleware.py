"""What every page, admin view and REST call passes through."""

from collections.abc import Callable
from io import BytesIO

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from whitenoise.middleware import WhiteNoiseMiddleware
from whitenoise.responders import StaticFile

Handler = Callable[[HttpRequest], HttpResponseBase]

_POLICY = "default-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
PAGE_POLICY = f"{_POLICY}; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
# The admin's theme evaluates Alpine.js expressions and sets inline styles. It never shows prompts.
ADMIN_POLICY = (
    f"{_POLICY}; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; font-src 'self'; connect-src 'self'"
)


class StaticFiles(WhiteNoiseMiddleware):  # type: ignore[misc]
    @staticmethod
    def serve(static_file: StaticFile, request: HttpRequest) -> HttpResponse:
        # Under ASGI, Django would read WhiteNoise's file iterator whole anyway, and log a warning.
        found = static_file.get_response(request.method, request.META)
        with found.file or BytesIO() as file:
            return HttpResponse(file.read(), status=int(found.status), headers=dict(found.headers))


def protect_responses(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        policy = ADMIN_POLICY if request.path.startswith("/admin/") else PAGE_POLICY
        response.setdefault("Content-Security-Policy", policy)
        response.setdefault("Cache-Control", "no-store")
        return response

    return middleware


def refuse_nul_in_url(get_response: Handler) -> Handler:
    """PostgreSQL raises on a NUL in any query, and parts of the URL end up in queries."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if "\0" in request.path or "%00" in request.GET.urlencode():
            raise BadRequest("The URL holds a NUL character.")
        return get_response(request)

    return middleware
