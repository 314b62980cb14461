"""People's accounts. They belong to no tenant, so only operators change them, outside any tenant's log."""

from django.core.exceptions import PermissionDenied

from tenants.models import User
from tenants.roles import Actor


def create_user(actor: Actor, *, email: str, is_operator: bool = False) -> User:
    """Create an account with no password."""
    _require_operator(actor)
    return User.objects.create_user(email, is_operator=is_operator)


def change_user(actor: Actor, user: User, *, is_active: bool, is_operator: bool) -> None:
    _require_operator(actor)
    user.is_active, user.is_operator = is_active, is_operator
    user.save(update_fields=["is_active", "is_operator"])


def _require_operator(actor: Actor) -> None:
    if not actor.is_operator:
        raise PermissionDenied("Only an operator may change accounts.")
