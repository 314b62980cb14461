"""Revocations as users get them, each with its signed receipt."""

from typing import Any

import msgspec

from gateway.journal.sweeps import MAX_FOUND, evidence_keys
from gateway.receipts import dsse
from gateway.receipts.receipt import VERSION
from gateway.receipts.revocation import PAYLOAD_TYPE, Revoked
from tenants.models import Revocation
from tenants.snapshot import EvidenceKeys, load_evidence_keys


def receipt_of(revocation: Revocation) -> dict[str, Any]:
    """Signed now, if the task has not come to it yet."""
    if revocation.receipt is None:
        _sign(revocation, load_evidence_keys(revocation.tenant))
    receipt: dict[str, Any] = revocation.receipt  # type: ignore[assignment]
    return receipt


def describe(revocation: Revocation) -> dict[str, Any]:
    return revocation.describe() | {
        "by": revocation.by,
        "reason": revocation.reason,
        "created_at": _time_of(revocation),
        "receipt": receipt_of(revocation),
    }


def sign_revocations() -> None:
    unsigned = list(Revocation.unscoped.filter(receipt__isnull=True).order_by("id")[:MAX_FOUND])
    keys = evidence_keys(revocation.tenant_id for revocation in unsigned)
    for revocation in unsigned:
        if revocation.tenant_id in keys:
            _sign(revocation, keys[revocation.tenant_id])


def _sign(revocation: Revocation, keys: EvidenceKeys) -> None:
    """Ed25519 is deterministic, so two who sign at once make the same receipt."""
    revoked = Revoked(
        version=VERSION,
        id=revocation.pk,
        tenant=keys.tenant,
        kind=str(revocation.kind),
        target=revocation.target,
        keys=revocation.key_ids,
        by=revocation.by,
        revoked_at=_time_of(revocation),
        issuer=revocation.issuer,
    )
    payload = msgspec.json.encode(revoked)
    signature = dsse.sign(PAYLOAD_TYPE, payload, keys.receipt_seed)
    revocation.receipt = dsse.envelope(PAYLOAD_TYPE, payload, keys.receipt_kid, signature)
    Revocation.unscoped.filter(pk=revocation.pk, receipt__isnull=True).update(receipt=revocation.receipt)


def _time_of(revocation: Revocation) -> str:
    return f"{revocation.created_at:%Y-%m-%dT%H:%M:%S.%fZ}"
