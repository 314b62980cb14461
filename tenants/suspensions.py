"""Suspensions, and the record of deleted tenants. Write them only through tenants.actions."""

from typing import Any, ClassVar

from django.db import models
from django.utils import timezone

from tenants import validators
from tenants.models import Configured, Tenant

# In place of an agent's name.
WHOLE_TENANT = ""


class Suspension(Configured):
    """Goes by the agent's name, so that removing an agent and adding it again lifts nothing."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_index=False)
    agent = models.CharField(
        max_length=64, blank=True, help_text="An agent's name. Empty for the whole tenant."
    )
    reason = models.CharField(
        max_length=500,
        blank=True,
        validators=[validators.validate_printable],
        help_text="Shown on the dashboard. Agents are not told it.",
    )
    by = models.CharField(max_length=300)
    by_operator = models.BooleanField(help_text="Then only an operator can lift it.")

    noun = "suspension"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "agent"], name="suspension_once")]

    def __str__(self) -> str:
        return f"agent {self.agent}" if self.agent else "whole tenant"

    def describe(self) -> dict[str, Any]:
        # A reason may name a person, and the change log can never be erased.
        return {"agent": self.agent or None, "by_operator": self.by_operator}


class TenantDeletion(models.Model):
    """Outlives its tenant. Receipts name the slug, so this also keeps it from being used again."""

    former_id = models.BigIntegerField(unique=True, help_text="The id that the tenant had.")
    slug = models.CharField(max_length=63, unique=True)
    name = models.CharField(max_length=200, blank=True)
    by = models.CharField(max_length=300)
    requested_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True, help_text="Empty while rows are left.")
    rows_removed = models.BigIntegerField(default=0)
    receipt_keys = models.JSONField(help_text="Public. Receipts that were handed out verify with them.")

    objects: ClassVar[models.Manager[TenantDeletion]] = models.Manager()

    def __str__(self) -> str:
        return self.slug
