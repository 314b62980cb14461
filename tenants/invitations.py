"""Offers of membership that nobody has accepted yet. Write them only through tenants.actions."""

from typing import Any

from django.db import models
from django.utils import timezone

from tenants.models import Configured, RestKey, User
from tenants.roles import Role
from tenants.tables.members import overruling


class Invitation(Configured):
    """Accepting or withdrawing it deletes the row, so its link works once."""

    email = models.EmailField()
    role = models.CharField(max_length=16, choices=Role.choices)
    read_content = models.BooleanField(null=True, blank=True)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    mailed = models.BooleanField(default=False, help_text="If not, the inviter has seen the link.")
    expires_at = models.DateTimeField()
    invited_by = models.CharField(max_length=300)
    # Whose standing it rests on: a REST key, or else a person, or else the command line.
    inviting_key = models.ForeignKey(RestKey, models.CASCADE, null=True, editable=False, related_name="+")
    inviting_user = models.ForeignKey(User, models.CASCADE, null=True, editable=False, related_name="+")

    noun = "invitation"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "email"], name="invitation_once")]

    def __str__(self) -> str:
        return self.email

    @property
    def has_expired(self) -> bool:
        return self.expires_at <= timezone.now()

    def describe(self) -> dict[str, Any]:
        return {"email": self.email, "role": self.role, "mailed": self.mailed} | overruling(self.read_content)
