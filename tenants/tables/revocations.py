"""The record of what has been revoked."""

import hashlib
from typing import Any

from django.db import models
from django.db.models import Q

from tenants import validators
from tenants.tables.tenancy import Configured


class Revocation(Configured):
    """Append-only. Snapshots hold none of these: admission looks tokens up by their marks."""

    class Kind(models.TextChoices):
        KEY = "key"
        REST_KEY = "rest_key", "REST key"
        TOKEN = "token"
        INSTANCE = "instance"
        SUBJECT = "subject"
        AGENT = "agent"

    kind = models.CharField(max_length=16, choices=Kind.choices)
    target = models.CharField(max_length=256, help_text="An id or name. A subject appears as a keyed digest.")
    issuer = models.CharField(
        max_length=2000, blank=True, help_text="Set if only its token of that id falls."
    )
    key_ids = models.JSONField("keys", default=list, blank=True, help_text="The keys that fell with it.")
    by = models.CharField(max_length=300)
    reason = models.CharField(
        max_length=500,
        blank=True,
        validators=[validators.validate_printable],
        help_text="For your own records. It is not in the receipt.",
    )
    mark = models.CharField(max_length=32, editable=False)
    cutoff = models.BigIntegerField(editable=False, help_text="Its time, in whole seconds as a JWT's iat.")
    receipt = models.JSONField(null=True, blank=True, editable=False, help_text="The gateway signs it.")

    noun = "revocation"

    class Meta:
        indexes = [
            models.Index(fields=["mark", "cutoff"], name="revocation_by_mark"),
            models.Index(fields=["id"], condition=Q(receipt__isnull=True), name="revocation_unsigned"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.target}"

    def describe(self) -> dict[str, Any]:
        return {"id": self.pk, "kind": self.kind, "target": self.target, "keys": self.key_ids}

    @staticmethod
    def mark_of(tenant_id: int, kind: str, target: str, issuer: str = "") -> str:
        """What a revocation and the tokens that it covers have in common."""
        return hashlib.sha256(f"{tenant_id}\n{kind}\n{target}\n{issuer}".encode()).hexdigest()[:32]
