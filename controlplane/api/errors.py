"""The one shape of every REST error. docs/rest-api.md lists the codes."""

import logging
from collections.abc import Iterator
from typing import Any

from django.core import exceptions as django
from django.db import OperationalError
from django.http import Http404, HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions as drf
from rest_framework.settings import api_settings

from controlplane.config_files.report import Mistaken
from controlplane.dashboard.downloads import NoReceiptYet
from gateway.journal.errors import Busy, Quarantined, Unavailable
from tenants.actions.editing import ALREADY_EXISTS
from tenants.models import PRICE_PARTS

logger = logging.getLogger(__name__)

# A price is one object here, and four columns to the actions.
_PRICE_FIELDS = {f"price_{part}": f"price.{part}" for part in PRICE_PARTS}


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, fields: dict[str, list[str]] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"code": code, "message": message, "fields": fields or {}}}
        self.headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})

    def response(self) -> JsonResponse:
        return JsonResponse(self.body, status=self.status, headers=self.headers)


def handle_exception(exception: Exception, context: dict[str, Any]) -> JsonResponse | None:
    error = translate(exception)
    return error.response() if error else None


@csrf_exempt
def unknown_path(request: HttpRequest) -> JsonResponse:
    """Answered here so that Django never redirects to add a slash, which would turn a POST into a GET."""
    hint = "/api/v1/docs/ lists them." if request.path.endswith("/") else "Every path ends with a slash."
    return ApiError(404, "not_found", f"There is no such path. {hint}").response()


def translate(exception: Exception) -> ApiError | None:
    match exception:
        case ApiError():
            return exception
        case Mistaken():
            return ApiError(400, "invalid_config", str(exception), {"file": exception.mistakes})
        case Http404():
            return ApiError(404, "not_found", "There is no such object.")
        case django.PermissionDenied():
            return ApiError(403, "forbidden", str(exception))
        case django.ValidationError():
            return _from_action(exception)
        case drf.ValidationError():
            return _invalid(dict(_flatten(exception.detail, "")))
        case drf.AuthenticationFailed():
            return ApiError(401, "unauthenticated", str(exception.detail))
        case drf.APIException():
            return ApiError(exception.status_code, exception.default_code, str(exception.detail))
        case Quarantined():
            return ApiError(409, "quarantined", str(exception))
        case NoReceiptYet():
            return ApiError(409, "session_not_closed", str(exception))
        case OperationalError() | Busy() | Unavailable():
            logger.warning("A REST call could not use the database: %r", exception)
            return ApiError(503, "unavailable", "The database is busy or unreachable. Try again.")
    return None


def _from_action(exception: django.ValidationError) -> ApiError:
    errors = exception.update_error_dict({})
    fields = {
        _PRICE_FIELDS.get(field, field): django.ValidationError(found).messages
        for field, found in errors.items()
    }
    if any(error.code == ALREADY_EXISTS for found in errors.values() for error in found):
        return ApiError(409, ALREADY_EXISTS, f"{exception.messages[0]} PATCH changes it.", fields)
    return _invalid(fields)


def _invalid(fields: dict[str, list[str]]) -> ApiError:
    general = fields.pop(django.NON_FIELD_ERRORS, [])
    message = " ".join([*general, *(f"{field}: {' '.join(messages)}" for field, messages in fields.items())])
    return ApiError(400, "invalid_request", message, fields)


def _flatten(detail: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    """Turn nested errors into messages by dotted path, such as targets.0.backend."""
    if isinstance(detail, list) and all(isinstance(item, str) for item in detail):
        yield path, [str(item) for item in detail]
        return
    for key, nested in detail.items() if isinstance(detail, dict) else enumerate(detail):
        if nested:
            whole_value = key == api_settings.NON_FIELD_ERRORS_KEY
            yield from _flatten(nested, path if whole_value else f"{path}.{key}".removeprefix("."))
