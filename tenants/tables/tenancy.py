"""Tenants, the bases of what they configure, and the log of its changes."""

from typing import Any, ClassVar, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants import validators, vault
from tenants.scoping import TenantScoped


class TenantManager(models.Manager["Tenant"]):
    """A deleted tenant is missing at once, though its rows take a while to go."""

    def get_queryset(self) -> models.QuerySet[Tenant]:
        return super().get_queryset().filter(is_deleted=False)


class Tenant(models.Model):
    slug = models.CharField(
        max_length=63,
        unique=True,
        validators=[validators.validate_slug],
        help_text="Part of the agents' URL and of every receipt, so it never changes.",
    )
    name = models.CharField(max_length=200, blank=True, validators=[validators.validate_printable])
    config_version = models.BigIntegerField(default=0, editable=False)
    sealed_journal_key = models.BinaryField()
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    is_deleted = models.BooleanField(default=False, db_default=False, editable=False)

    objects: ClassVar[TenantManager] = TenantManager()

    def __str__(self) -> str:
        return self.name or self.slug

    def journal_key(self) -> bytes:
        """The key that authenticates the heads of this tenant's sessions."""
        return vault.unseal(self.sealed_journal_key, f"journal key of {self.slug}")

    def set_journal_key(self, key: bytes) -> None:
        self.sealed_journal_key = vault.seal(key, f"journal key of {self.slug}")


class Configured(TenantScoped):
    """Something whose changes go into the change log."""

    tenant = models.ForeignKey(Tenant, on_delete=models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    # What the change log calls this kind of thing.
    noun: ClassVar[str]

    class Meta:
        abstract = True

    def describe(self) -> dict[str, Any]:
        """This object as the change log records it: JSON, and never a secret."""
        raise NotImplementedError


class Retirable(Configured):
    """Evidence refers to it, so it is retired and never deleted."""

    retired_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        abstract = True

    @classmethod
    def active(cls, tenant: Tenant | int) -> models.QuerySet[Self]:
        return cls.of(tenant).filter(**{"retired_at": None})  # noqa: PIE804


def unique_active_name(model: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(
        fields=["tenant", "name"], condition=Q(retired_at=None), name=f"{model}_active_name"
    )


class Change(TenantScoped):
    """One object's change. Replaying a tenant's changes up to a version rebuilds that version."""

    tenant = models.ForeignKey(Tenant, on_delete=models.PROTECT, related_name="+", db_index=False)
    version = models.BigIntegerField()
    time = models.DateTimeField(default=timezone.now)
    actor = models.CharField(max_length=300)
    kind = models.CharField(max_length=32)
    name = models.CharField(max_length=300)
    before = models.JSONField(null=True, blank=True)
    after = models.JSONField(null=True, blank=True)
    secret_changed = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "id"], name="change_by_tenant"),
            models.Index(fields=["tenant", "kind", "name", "id"], name="change_by_object"),
        ]

    def __str__(self) -> str:
        return f"{self.verb} {self.kind} {self.name}"

    @property
    def verb(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "changed"
