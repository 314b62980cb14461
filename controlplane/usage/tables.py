"""What the feed adds up to. Only controlplane.usage writes these."""

from typing import ClassVar

from django.db import models
from django.db.models import Q

from tenants.models import Tenant
from tenants.scoping import TenantScoped

HOUR, DAY = 3600, 24 * 3600


class Dimension(models.TextChoices):
    AGENT = "agent"
    MODEL = "model"
    TOOL = "tool"
    # Its two names are "model" and "tool".
    KIND = "kind"


class Rollup(TenantScoped):
    """The use of one agent, model or tool in one span of time."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    subject_key = models.TextField(blank=True, help_text="A member's own use. Empty for the whole tenant's.")
    span = models.IntegerField(help_text="In seconds.")
    dimension = models.TextField(choices=Dimension.choices)
    start = models.BigIntegerField(help_text="In seconds since 1970.")
    name = models.TextField(blank=True, help_text="Empty for calls that named nothing, or one name too many.")

    model_calls = models.BigIntegerField()
    tool_calls = models.BigIntegerField()
    refusals = models.BigIntegerField()
    errors = models.BigIntegerField()
    input_tokens = models.BigIntegerField()
    cached_input_tokens = models.BigIntegerField()
    cache_write_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cost_usd_nanos = models.BigIntegerField()
    estimated = models.BigIntegerField(help_text="How many attempts' usage is an estimate.")
    unpriced = models.BigIntegerField(help_text="How many attempts had no known price.")
    latency = models.BinaryField(help_text="A histogram.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "subject_key", "span", "dimension", "start", "name"], name="rollup_once"
            )
        ]
        indexes = [models.Index(fields=["span", "start"], condition=Q(span__lt=DAY), name="rollup_by_age")]

    def __str__(self) -> str:
        return f"{self.dimension} {self.name}"


class RecentOutcomes(TenantScoped):
    """How a backend's last attempts ended."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    backend = models.TextField()
    marks = models.TextField(help_text="Oldest first: + for an answer, - for a fault of the backend.")
    last_at = models.DateTimeField()
    problem = models.TextField(blank=True, help_text="The newest fault.")

    class Meta:
        verbose_name_plural = "recent outcomes"
        constraints = [models.UniqueConstraint(fields=["tenant", "backend"], name="recent_outcomes_once")]

    def __str__(self) -> str:
        return self.backend


class RollupProgress(models.Model):
    """One row."""

    revision = models.BigIntegerField(default=0, help_text="Raised by each write, so that only one run wins.")
    backfill_before = models.DateTimeField(
        null=True, help_text="When the feed began. Empty once the earlier events are counted."
    )
    backfill_session = models.TextField(default="00000000-0000-0000-0000-000000000000")
    backfill_seq = models.IntegerField(default=-1)

    objects: ClassVar[models.Manager[RollupProgress]] = models.Manager()

    class Meta:
        verbose_name_plural = "rollup progress"

    def __str__(self) -> str:
        return f"Revision {self.revision}"
