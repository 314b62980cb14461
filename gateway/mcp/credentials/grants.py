"""The tokens of an admin's consent, as the database holds them."""

import secrets
from datetime import timedelta

import msgspec
from django.db.models import F, Q, QuerySet

from gateway.journal.leases import database_now
from gateway.mcp.credentials.token_endpoint import Client, Tokens
from gateway.mcp.credentials.web import REQUEST_SECONDS
from gateway.mcp.tables import BackendGrant, ConsentRequest
from tenants import models, vault
from tenants.snapshot import Backend

# Outlasts the request and the saving of its answer, so that a refresh token is never sent twice at once.
TURN_SECONDS = 3 * REQUEST_SECONDS


class Grant(msgspec.Struct, frozen=True):
    client: Client
    tokens: Tokens


class Stored(msgspec.Struct, frozen=True):
    revision: str
    # None once the authorization server has ended it.
    grant: Grant | None


def row_of(backend: Backend | models.Backend) -> QuerySet[BackendGrant]:
    return BackendGrant.unscoped.filter(backend=backend.id, auth_version=backend.auth_version)


def create(backend: models.Backend, grant: Grant, granted_by: str) -> None:
    BackendGrant(
        backend=backend,
        tenant_id=backend.tenant_id,
        auth_version=backend.auth_version,
        sealed=_seal(backend, grant),
        revision=secrets.token_hex(16),
        granted_by=granted_by,
        granted_at=database_now(),
    ).save()


def load(backend: Backend) -> Stored | None:
    row = row_of(backend).first()
    if row is None:
        return None
    if row.sealed is None:
        return Stored(row.revision, None)
    return Stored(row.revision, msgspec.json.decode(vault.unseal(row.sealed, _context(backend)), type=Grant))


def take_turn(backend: Backend, revision: str) -> bool:
    """Whether this worker is the one to refresh these tokens."""
    now = database_now()
    free = row_of(backend).filter(Q(refreshing_until=None) | Q(refreshing_until__lt=now), revision=revision)
    return bool(free.update(refreshing_until=now + timedelta(seconds=TURN_SECONDS)))


def end_turn(backend: Backend, revision: str, grant: Grant | None) -> None:
    row_of(backend).filter(revision=revision).update(
        sealed=grant and _seal(backend, grant), revision=secrets.token_hex(16), refreshing_until=None
    )


def forget_void() -> None:
    """Erase the tokens of backends that were edited or removed, and consents that nobody finished."""
    is_void = Q(auth_version__lt=F("backend__auth_version")) | Q(backend__retired_at__isnull=False)
    for backend, revision in BackendGrant.unscoped.filter(is_void).values_list("backend", "revision")[:500]:
        BackendGrant.unscoped.filter(backend=backend, revision=revision).delete()
    if (lapsed := ConsentRequest.unscoped.filter(expires_at__lt=database_now())).exists():
        lapsed.delete()


def _seal(backend: Backend | models.Backend, grant: Grant) -> bytes:
    return vault.seal(msgspec.json.encode(grant), _context(backend))


def _context(backend: Backend | models.Backend) -> str:
    return f"grant of backend {backend.id} under auth {backend.auth_version}"
