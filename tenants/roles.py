"""Who may do what in a tenant. Pages, REST, the admin and the command line all ask here."""

from dataclasses import dataclass
from enum import Enum

from django.core.exceptions import PermissionDenied
from django.db import models


class Role(models.TextChoices):
    OWNER = "owner"
    ADMIN = "admin"
    APPROVER = "approver"
    AUDITOR = "auditor"
    MEMBER = "member"


# Approving and personal keys are for people.
REST_KEY_ROLES = [choice for choice in Role.choices if choice[0] not in (Role.APPROVER, Role.MEMBER)]


class Permission(Enum):
    SEE_OWN_USE = "see their own use"
    MAKE_PERSONAL_KEYS = "make personal keys"
    READ_CONFIG = "read the configuration"
    WRITE_CONFIG = "change the configuration"
    MANAGE_OWNERS = "add, change or remove owners and their keys"
    READ_EVIDENCE = "read sessions and receipts"
    READ_CONTENT = "read prompts and replies"
    CLOSE_SESSIONS = "close sessions"
    OPERATE = "do what only operators do"


_MEMBER = {Permission.SEE_OWN_USE, Permission.MAKE_PERSONAL_KEYS}
_READER = {Permission.SEE_OWN_USE, Permission.READ_CONFIG, Permission.READ_EVIDENCE}
_ADMIN = _MEMBER | _READER | {Permission.READ_CONTENT, Permission.WRITE_CONFIG, Permission.CLOSE_SESSIONS}
GRANTS: dict[str, set[Permission]] = {
    Role.OWNER: _ADMIN | {Permission.MANAGE_OWNERS},
    Role.ADMIN: _ADMIN,
    Role.APPROVER: _READER,
    Role.AUDITOR: _READER | {Permission.READ_CONTENT},
    Role.MEMBER: _MEMBER,
}


def grants(role: str, read_content: bool | None = None) -> set[Permission]:
    """`read_content` overrules the role on that one permission."""
    if read_content is None:
        return GRANTS[role]
    content = {Permission.READ_CONTENT}
    return GRANTS[role] | content if read_content else GRANTS[role] - content


@dataclass(frozen=True)
class Actor:
    """Whoever asks for an action: a member or REST key of one tenant, or an operator of them all."""

    name: str
    tenant_id: int | None
    role: str | None
    is_operator: bool = False
    # The person behind the request, if there is one: the member, the operator, or the REST key's creator.
    user_id: int | None = None
    read_content: bool | None = None
    rest_key_id: int | None = None

    @classmethod
    def operator(cls, name: str, user_id: int | None = None) -> Actor:
        return cls(name, None, None, is_operator=True, user_id=user_id)

    @property
    def public_name(self) -> str:
        """For receipts, which can never be erased and so hold nobody's email address."""
        return f"user {self.user_id}" if "@" in self.name else self.name

    def may(self, permission: Permission, tenant_id: int) -> bool:
        if self.is_operator:
            return True
        return self.tenant_id == tenant_id and permission in grants(self.role or "", self.read_content)

    def may_grant(self, permission: Permission, tenant_id: int) -> bool:
        """Nobody grants what they lack. Owners are exempt, or a tenant could lose its content for good."""
        return self.may(permission, tenant_id) or self.may(Permission.MANAGE_OWNERS, tenant_id)

    def require(self, permission: Permission, tenant_id: int) -> None:
        if self.may(permission, tenant_id):
            return
        if self.tenant_id == tenant_id and permission in GRANTS[self.role or ""]:
            raise PermissionDenied(f"The permission to {permission.value} is withheld from you.")
        raise PermissionDenied(f"The {self.role} role may not {permission.value}.")


COMMAND_LINE = Actor.operator("command line")
