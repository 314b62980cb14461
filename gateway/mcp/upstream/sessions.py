"""The stored backend sessions, by which every worker uses the same one for the same client."""

import hashlib
from collections.abc import Collection
from datetime import timedelta

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from gateway.forgetting import delete_in_batches
from gateway.journal.leases import database_now
from gateway.mcp.tables import BackendSession
from gateway.mcp.upstream.errands import Offer
from tenants import vault

KEPT_UNUSED = timedelta(days=2)


class Stored(msgspec.Struct, frozen=True):
    session_id: str
    offer: Offer
    log_level: str = ""
    subscriptions: list[str] = []


def load(key: str) -> Stored | None:
    row = BackendSession.unscoped.filter(key=key).first()
    return _opened(row) if row else None


def publish(key: str, backend_id: int, own: Stored, replacing: str | None) -> Stored:
    """Store a new session, unless another worker has been quicker. Returns the one that all are to use."""
    fields = {
        "sealed": vault.seal(msgspec.json.encode((own.session_id, own.offer)), _context(key)),
        "mark": _mark(own.session_id),
        "used_at": database_now(),
    }
    while True:
        if replacing is not None and _row(key, replacing).update(**fields):
            return own
        if winner := load(key):
            return winner
        try:
            BackendSession.unscoped.create(
                key=key,
                backend_id=backend_id,
                log_level=own.log_level,
                subscriptions=own.subscriptions,
                **fields,
            )
        except IntegrityError:
            continue
        return own


def touch(key: str, session_id: str) -> None:
    _row(key, session_id).update(used_at=database_now())


def drop(key: str, session_id: str) -> None:
    _row(key, session_id).delete()


def note_log_level(key: str, level: str) -> None:
    BackendSession.unscoped.filter(key=key).update(log_level=level)


def note_subscription(key: str, uri: str, wanted: bool) -> None:
    with transaction.atomic():
        if row := BackendSession.unscoped.select_for_update().filter(key=key).first():
            row.subscriptions = [each for each in row.subscriptions if each != uri] + [uri] * wanted
            row.save(update_fields=["subscriptions"])


def take(keys: Collection[str]) -> dict[str, Stored]:
    rows = BackendSession.unscoped.filter(key__in=keys)
    if found := {row.key: _opened(row) for row in rows}:
        rows.delete()
    return found


def forget_unused() -> None:
    delete_in_batches(BackendSession.unscoped.filter(used_at__lt=database_now() - KEPT_UNUSED))


def _row(key: str, session_id: str) -> QuerySet[BackendSession]:
    return BackendSession.unscoped.filter(key=key, mark=_mark(session_id))


def _opened(row: BackendSession) -> Stored:
    session_id, offer = msgspec.json.decode(
        vault.unseal(row.sealed, _context(row.key)), type=tuple[str, Offer]
    )
    return Stored(session_id, offer, row.log_level, row.subscriptions)


def _mark(session_id: str) -> str:
    return hashlib.sha256(session_id.encode()).hexdigest()


def _context(key: str) -> str:
    return f"backend session {key}"
