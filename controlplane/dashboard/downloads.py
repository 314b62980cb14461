"""A session's evidence as files, for pages and REST."""

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from gateway.journal.errors import Quarantined
from gateway.journal.reading import iter_bundle, stream_bundle
from gateway.models import Receipt, Session
from tenants.models import SigningKey, Tenant


class NoReceiptYet(Exception):
    def __init__(self) -> None:
        super().__init__("This session has no receipt yet. It gets one when it closes.")


def receipt_of(session: Session) -> Receipt:
    if session.state == Session.State.QUARANTINED:
        raise Quarantined(str(session.id))
    try:
        return session.receipt
    except Receipt.DoesNotExist:
        raise NoReceiptYet from None


def bundle_name(session: Session) -> str:
    return f"{session.id}.bundle.json"


def keys_name(tenant: Tenant) -> str:
    return f"{tenant.slug}.receipt-keys.json"


def receipt_file(session: Session) -> HttpResponseBase:
    return _attach(JsonResponse(receipt_of(session).envelope()), f"{session.id}.receipt.json")


def bundle_file(request: HttpRequest, session: Session, *, content: bool) -> HttpResponseBase:
    # A failure must come before the first byte.
    receipt_of(session)
    # Django reads the wrong kind of iterator whole before it sends any of it.
    parts = stream_bundle if isinstance(request, ASGIRequest) else iter_bundle
    response = StreamingHttpResponse(parts(session, content=content), content_type="application/json")
    return _attach(response, bundle_name(session))


def keys_file(tenant: Tenant) -> HttpResponseBase:
    return _attach(JsonResponse(SigningKey.jwks(tenant, SigningKey.Purpose.RECEIPT)), keys_name(tenant))


def _attach(response: HttpResponseBase, name: str) -> HttpResponseBase:
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response
