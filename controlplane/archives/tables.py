"""An archive of receipts. Its bytes are in the database, so that any machine can serve them."""

from typing import ClassVar

from django.db import models

from gateway.models import IdField
from tenants.models import Tenant
from tenants.scoping import TenantScoped


class Archive(TenantScoped):
    class State(models.TextChoices):
        BUILDING = "building"
        READY = "ready"
        FAILED = "failed"

    id = IdField(primary_key=True)
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="+")
    requested_by = models.TextField()
    requested_at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)
    since = models.DateField()
    until = models.DateField()
    agent = models.TextField(blank=True, help_text="Empty for all agents.")
    content = models.BooleanField()

    state = models.TextField(choices=State.choices, default=State.BUILDING)
    error = models.TextField(blank=True)
    sessions = models.IntegerField(null=True, blank=True, help_text="Empty until they have been counted.")
    bundles = models.IntegerField(default=0)
    without_receipt = models.IntegerField(default=0)
    size = models.BigIntegerField(default=0)

    checkpoint = models.BinaryField(default=b"", help_text="Where building goes on.")
    builder = models.TextField(blank=True, help_text="The one run of the task that may write to it.")
    claimed_until = models.DateTimeField()
    tries = models.IntegerField(default=0, help_text="Runs that began since the last checkpoint.")

    class Meta:
        indexes = [
            models.Index(
                fields=["claimed_until"], condition=models.Q(state="building"), name="archive_building"
            )
        ]

    def __str__(self) -> str:
        return f"{self.agent or 'All agents'}, {self.since} to {self.until}"

    @property
    def done(self) -> int:
        return self.bundles + self.without_receipt


class ArchivePart(models.Model):
    """The file is its parts, by section and then by number. Reach them through their archive."""

    archive = models.ForeignKey(Archive, models.CASCADE, related_name="+", db_index=False)
    section = models.SmallIntegerField()
    number = models.IntegerField()
    data = models.BinaryField()

    unscoped: ClassVar[models.Manager[ArchivePart]] = models.Manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["archive", "section", "number"], name="part_in_order")]

    def __str__(self) -> str:
        return f"{self.archive_id} {self.section}.{self.number}"
