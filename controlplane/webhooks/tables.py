"""What waits to be sent to webhooks, and what came of it."""

from django.db import models
from django.db.models import Q

from gateway.models import IdField
from tenants.models import Tenant
from tenants.scoping import TenantScoped
from tenants.webhooks import Webhook


class Outbox(TenantScoped):
    """A webhook's queue. Its row is locked for each change to a delivery that waits."""

    webhook = models.OneToOneField(
        Webhook, models.PROTECT, primary_key=True, related_name="outbox", db_constraint=False
    )
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False)
    due_at = models.DateTimeField(null=True, db_index=True, help_text="When a worker should next look.")
    holder = models.TextField(blank=True, help_text="Set while a worker sends. `due_at` then ends its turn.")
    attempted_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True, help_text="Why the last attempt failed, if it did.")

    def __str__(self) -> str:
        return str(self.webhook_id)


class Delivery(TenantScoped):
    """One message for one webhook. Its id is the `webhook-id` of every attempt."""

    class State(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"
        CANCELLED = "cancelled"

    id = IdField(primary_key=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    webhook = models.ForeignKey(
        Webhook, models.PROTECT, related_name="+", db_constraint=False, db_index=False
    )
    event = models.TextField()
    payload = models.TextField(help_text="JSON. It holds no content and no subject's name.")
    created_at = models.DateTimeField()
    state = models.TextField(choices=State.choices, default=State.PENDING)
    due_at = models.DateTimeField(null=True, help_text="Of the next attempt. Empty unless it is pending.")
    first_attempt_at = models.DateTimeField(null=True)
    is_gathering = models.BooleanField(default=False, help_text="Never attempted, so more events can join.")
    failures = models.IntegerField(default=0, help_text="Since it was made or resent.")
    attempts = models.JSONField(default=list, help_text="The latest ones, oldest first.")

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["tenant", "id"], name="delivery_by_tenant"),
            models.Index(fields=["tenant", "state", "id"], name="delivery_by_tenant_state"),
            models.Index(fields=["webhook", "id"], name="delivery_by_webhook"),
            models.Index(fields=["webhook", "state", "id"], name="delivery_by_state"),
            models.Index(fields=["webhook", "event", "id"], name="delivery_by_event"),
            models.Index(
                fields=["webhook", "event", "due_at"], condition=Q(due_at__isnull=False), name="delivery_due"
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)
