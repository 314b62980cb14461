"""People's accounts. They belong to no tenant, so only operators change them, outside any tenant's log."""

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Q

from tenants.actions.editing import editing
from tenants.actions.keys import revoke_keys_that_outrank, revoke_personal_keys
from tenants.actions.standing import hold_operator
from tenants.models import Member, RestKey, Tenant, User
from tenants.roles import Actor

UNCONFIRMED = "This account was made from a copied invitation link, so it may not be the address's owner's."
HOW_TO_CONFIRM = "have them confirm the address by single sign-on, a reset mail or an operator's sign-in link"


@transaction.atomic
def create_user(actor: Actor, *, email: str, is_operator: bool = False) -> User:
    """Create an account with no password."""
    _require_operator(actor)
    return User.objects.create_user(email, is_operator=is_operator)


@transaction.atomic
def change_user(actor: Actor, user: User, *, is_active: bool, is_operator: bool) -> None:
    _require_operator(actor, user.pk)
    if is_operator and not user.is_confirmed:
        raise ValidationError({"is_operator": f"{UNCONFIRMED} First {HOW_TO_CONFIRM}."})
    user.is_active, user.is_operator = is_active, is_operator
    user.save(update_fields=["is_active", "is_operator"])
    keys = RestKey.unscoped.filter(created_by=user, retired_at=None)
    memberships = Member.unscoped.filter(user=user)
    concerned = Q(pk__in=keys.values("tenant")) | Q(pk__in=memberships.values("tenant"))
    # Tenants are locked in the order of their ids.
    for tenant in Tenant.objects.filter(concerned).order_by("pk"):
        with editing(actor, tenant) as edit:
            revoke_keys_that_outrank(edit, user.pk)
            if not is_active:
                revoke_personal_keys(edit, user.pk)


def _require_operator(actor: Actor, *also_locked: int) -> None:
    if not actor.is_operator:
        raise PermissionDenied("Only an operator may change accounts.")
    hold_operator(actor, *also_locked)
