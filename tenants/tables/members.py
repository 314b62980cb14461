"""Who belongs to a tenant."""

from typing import Any

from django.db import models

from tenants.roles import Actor, Role
from tenants.tables.tenancy import Configured
from tenants.tables.users import User


def read_content_field() -> models.BooleanField[bool | None, bool | None]:
    return models.BooleanField(
        null=True, blank=True, help_text="May read prompts and replies. Empty leaves that to the role."
    )


def overruling(read_content: bool | None) -> dict[str, Any]:
    return {} if read_content is None else {"read_content": read_content}


class Member(Configured):
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role.choices)
    read_content = read_content_field()
    inviter_lacked = models.JSONField(
        null=True, blank=True, editable=False, help_text="Permissions that wait for a confirmed address."
    )

    noun = "member"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="member_once")]

    def __str__(self) -> str:
        return self.user.email

    def describe(self) -> dict[str, Any]:
        return {"email": self.user.email, "role": self.role} | overruling(self.read_content)

    def as_actor(self) -> Actor:
        return Actor(
            self.user.email, self.tenant_id, self.role, user_id=self.user_id, read_content=self.read_content
        )
