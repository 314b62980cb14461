"""OAuth's form bodies and errors, as RFC 6749 has them."""

from urllib.parse import parse_qsl

import msgspec

from gateway.http.exchange import Exchange
from gateway.refusals import Code, Refusal

MAX_FORM_BYTES = 64 * 1024
MAX_PARAMETERS = 32

Form = dict[str, str]


class OAuthError(Refusal):
    def __init__(self, error: str, message: str, code: Code = Code.INVALID_REQUEST) -> None:
        super().__init__(code, message)
        self.error = error


def error_body(refusal: Refusal) -> bytes:
    if isinstance(refusal, OAuthError):
        error = refusal.error
    else:
        error = {500: "server_error", 503: "temporarily_unavailable"}.get(
            refusal.code.status, "invalid_request"
        )
    return msgspec.json.encode({"error": error, "error_description": refusal.message})


async def receive_form(exchange: Exchange) -> Form:
    """A parameter with no value counts as absent."""
    media_type = exchange.headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if media_type != b"application/x-www-form-urlencoded":
        raise Refusal(Code.INVALID_REQUEST, "Send a form, as application/x-www-form-urlencoded.")
    body = await receive_small_body(exchange)
    try:
        pairs = parse_qsl(body.decode(), max_num_fields=MAX_PARAMETERS, errors="strict")
    except ValueError:
        raise Refusal(
            Code.INVALID_REQUEST, f"The body is not a UTF-8 form of at most {MAX_PARAMETERS} parameters."
        ) from None
    form = dict(pairs)
    if len(form) < len(pairs):
        raise Refusal(Code.INVALID_REQUEST, "A parameter is repeated. Send each once.")
    return form


async def receive_small_body(exchange: Exchange) -> bytes:
    body = await exchange.receive_body(MAX_FORM_BYTES)
    if body is None:
        raise Refusal(Code.REQUEST_TOO_LARGE, f"The body is over the limit of {MAX_FORM_BYTES // 1024} KiB.")
    return body


def required(form: Form, name: str) -> str:
    if value := form.get(name, "").strip():
        return value
    raise Refusal(Code.INVALID_REQUEST, f"The {name} parameter is missing.")
