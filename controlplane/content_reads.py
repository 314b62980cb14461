"""The log of who was shown prompts and replies. A row is written before the content leaves."""

from datetime import timedelta
from uuid import UUID

from django.db import models
from django.utils import timezone

from gateway.models import IdField
from tenants.models import Tenant
from tenants.roles import Actor
from tenants.scoping import TenantScoped

ONE_SITTING = timedelta(minutes=10)


class Via(models.TextChoices):
    TIMELINE = "timeline", "Timeline"
    PIECE = "piece", "Stored message"
    BUNDLE = "bundle", "Bundle"
    ARCHIVE = "archive", "Archive"
    APPROVAL = "approval", "Approval's arguments"
    TRIAL = "trial", "Trial of a policy"


# Pages that fetch themselves again. Each gets one row for a sitting.
_LIVE = (Via.TIMELINE, Via.APPROVAL)


class ContentRead(TenantScoped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+", db_index=False)
    time = models.DateTimeField(default=timezone.now)
    reader = models.TextField(help_text="A person or a REST key, named as in the change log.")
    session_id = IdField(null=True, blank=True, help_text="Empty where many sessions were read.")
    via = models.TextField(choices=Via.choices)
    detail = models.TextField(blank=True, help_text="A message's digest, or what an archive covers.")

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "id"], name="read_by_tenant"),
            models.Index(fields=["tenant", "session_id", "id"], name="read_by_session"),
            models.Index(fields=["tenant", "reader", "id"], name="read_by_reader"),
        ]

    def __str__(self) -> str:
        return f"{self.get_via_display()} read by {self.reader}"


def log_read(actor: Actor, tenant: Tenant, session_id: UUID | str | None, via: str, detail: str = "") -> None:
    """Call this before showing content, so that nothing is shown if the row cannot be written."""
    read = {"reader": actor.name, "session_id": session_id, "via": Via(via), "detail": detail}
    if via in _LIVE:
        last = ContentRead.of(tenant).filter(session_id=session_id).order_by("-id").values("id")[:200]
        if ContentRead.unscoped.filter(id__in=last, time__gt=timezone.now() - ONE_SITTING, **read).exists():
            return
    ContentRead.unscoped.create(tenant=tenant, **read)
