"""Agent keys and REST keys."""

from datetime import UTC
from typing import Any, ClassVar, Self

from django.db import models
from django.utils import timezone

from tenants import validators
from tenants.keys import key_hash
from tenants.roles import REST_KEY_ROLES, Actor
from tenants.tables.agents import Agent
from tenants.tables.members import overruling, read_content_field
from tenants.tables.tenancy import Retirable, Tenant
from tenants.tables.users import User


class Key(Retirable):
    """Only the hash is stored. Retiring a key revokes it."""

    hash = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField(max_length=16, editable=False)

    # The kind of its revocation.
    revoked_as: ClassVar[str]

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.hint


class AgentKey(Key):
    agent = models.ForeignKey(Agent, on_delete=models.PROTECT, related_name="keys")
    subject = models.CharField(
        max_length=256,
        blank=True,
        validators=[validators.validate_printable],
        help_text="The person or customer that calls with this key are made for.",
    )
    scopes = models.JSONField(default=list, blank=True)
    member = models.ForeignKey(
        User,
        on_delete=models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="Makes it a personal key: its subject is this member, and it ends with the membership.",
    )
    team = models.CharField(
        max_length=64,
        blank=True,
        default="",
        db_default="",
        validators=[validators.validate_name],
        help_text="Empty for the agent's team.",
    )
    expires_at = models.DateTimeField(null=True, blank=True, help_text="In UTC. Empty for never.")
    replaced_by = models.ForeignKey(
        "self", on_delete=models.PROTECT, null=True, blank=True, editable=False, related_name="+"
    )

    noun = "agent key"
    revoked_as = "key"

    def describe(self) -> dict[str, Any]:
        # The subject's name must stay erasable, and the change log is not.
        optional = {
            "personal": self.member_id is not None,
            "team": self.team,
            "expires_at": self.expires_at and self.expires_at.astimezone(UTC).isoformat(),
            "replaced_by": self.replaced_by_id,
        }
        return {
            "id": self.pk,
            "agent": self.agent.name,
            "scopes": self.scopes,
            "has_subject": bool(self.subject),
        } | {name: value for name, value in optional.items() if value}

    @classmethod
    def in_force(cls, tenant: Tenant | int) -> models.QuerySet[Self]:
        return cls.active(tenant).exclude(expires_at__lte=timezone.now())


class RestKey(Key):
    role = models.CharField(max_length=16, choices=REST_KEY_ROLES)
    read_content = read_content_field()
    created_by = models.ForeignKey(
        User,
        on_delete=models.PROTECT,
        null=True,
        blank=True,
        editable=False,
        related_name="+",
        help_text="The person who made it; empty for the command line.",
    )

    noun = "REST key"
    revoked_as = "rest_key"

    class Meta:
        verbose_name = "REST key"

    def describe(self) -> dict[str, Any]:
        return {"id": self.pk, "role": self.role} | overruling(self.read_content)

    def as_actor(self) -> Actor:
        return Actor(
            f"REST key {self.hint}",
            self.tenant_id,
            self.role,
            user_id=self.created_by_id,
            rest_key_id=self.pk,
            read_content=self.read_content,
        )

    @classmethod
    def find(cls, secret: bytes) -> Self | None:
        usable = cls.unscoped.filter(hash=key_hash(secret), retired_at=None)
        # A key never outranks its creator, and a deactivated person may do nothing.
        return usable.exclude(created_by__is_active=False).select_related("tenant").first()
