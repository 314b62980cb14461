"""Looks at claims from outside the journal's transactions."""

from collections.abc import Collection

from django.db import connections

from gateway.forgetting import delete_in_batches
from gateway.journal import claims
from gateway.journal.leases import database_now
from gateway.journal.sql import Sql
from gateway.mcp.tables import Claim
from gateway.models import OpenCall
from tenants.snapshot import EvidenceKeys


def is_claimed(marks: Collection[str]) -> bool:
    return Claim.unscoped.filter(mark__in=marks, expires_at__gt=database_now().timestamp()).exists()


def fate_of(keys: EvidenceKeys, mark: str) -> tuple[claims.Retry | None, bool]:
    """What a retry would get, if the call was forwarded, and whether that call is still running."""
    stored = Claim.unscoped.filter(mark=mark)
    call = stored.values_list("call", flat=True).first()
    # In this order, so that a call that ends meanwhile is not taken for lost.
    is_running = call is not None and OpenCall.unscoped.filter(id=call, lease_id__isnull=False).exists()
    row = stored.values_list(*claims.Claim._fields).first()
    retry = claims.retry_for(Sql(connections["default"]), keys, claims.Claim(*row)) if row else None
    return retry, is_running


def drop_expired() -> None:
    delete_in_batches(Claim.unscoped.filter(expires_at__lt=database_now().timestamp()))
