"""Evidence as files, for pages and REST."""

from collections.abc import Iterator

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from controlplane.archives.actions import open_archive
from controlplane.archives.tables import Archive
from controlplane.content_reads import Via, log_read
from gateway.journal.errors import Quarantined
from gateway.journal.reading import iter_bundle, stream
from gateway.models import Receipt, Session
from tenants.models import SigningKey, Tenant
from tenants.roles import Actor, Permission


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
    return attach(JsonResponse(receipt_of(session).envelope()), f"{session.id}.receipt.json")


def bundle_file(request: HttpRequest, actor: Actor, session: Session, *, content: bool) -> HttpResponseBase:
    if content:
        actor.require(Permission.READ_CONTENT, session.tenant_id)
    # A failure must come before the first byte.
    receipt_of(session)
    if content:
        log_read(actor, session.tenant, session.id, Via.BUNDLE)
    parts = iter_bundle(session, content=content)
    return _streamed(request, parts, "application/json", bundle_name(session))


def archive_file(request: HttpRequest, actor: Actor, archive: Archive) -> HttpResponseBase:
    name = f"{archive.tenant.slug}.receipts.{archive.since}.{archive.until}.zip"
    response = _streamed(request, open_archive(actor, archive), "application/zip", name)
    response["Content-Length"] = archive.size
    return response


def _streamed(request: HttpRequest, parts: Iterator[bytes], kind: str, name: str) -> HttpResponseBase:
    # Django reads the wrong kind of iterator whole before it sends any of it.
    body = stream(parts) if isinstance(request, ASGIRequest) else parts
    return attach(StreamingHttpResponse(body, content_type=kind), name)


def keys_file(tenant: Tenant) -> HttpResponseBase:
    return attach(JsonResponse(SigningKey.jwks(tenant, SigningKey.Purpose.RECEIPT)), keys_name(tenant))


def attach[R: HttpResponseBase](response: R, name: str) -> R:
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response
