"""What an actor is now. A request was authorised when it arrived, which may be before a demotion."""

from django.core.exceptions import PermissionDenied

from tenants.models import Member, RestKey, User
from tenants.roles import COMMAND_LINE, Actor

_CHANGED = "Your access changed while this request was under way, so nothing was saved."


def actor_now(tenant_id: int, user_id: int | None, rest_key_id: int | None) -> Actor | None:
    """The REST key, or else the person, or else the command line. None if it has lost the tenant."""
    user = User.objects.filter(pk=user_id, is_active=True).first() if user_id else None
    if user_id and user is None:
        return None
    if rest_key_id:
        key = RestKey.active(tenant_id).filter(pk=rest_key_id).first()
        return key.as_actor() if key else None
    if user is None or user.is_operator:
        return COMMAND_LINE
    member = Member.of(tenant_id).filter(user=user).select_related("user").first()
    return member.as_actor() if member else None


def require_unchanged(actor: Actor, tenant_id: int) -> None:
    """For a member or REST key. Call it under the tenant's lock, which every change to either takes."""
    now = (actor.user_id or actor.rest_key_id) and actor_now(tenant_id, actor.user_id, actor.rest_key_id)
    if not (now and (now.is_operator or (now.role, now.read_content) == (actor.role, actor.read_content))):
        raise PermissionDenied(_CHANGED)


def hold_operator(actor: Actor, *also_locked: int) -> None:
    """Keep an operator one until the transaction ends. Accounts are locked by id, and before any tenant."""
    if actor.user_id is None:
        return
    accounts = User.objects.select_for_update(no_key=True).filter(pk__in=[actor.user_id, *also_locked])
    if (actor.user_id, True, True) not in accounts.order_by("pk").values_list(
        "pk", "is_active", "is_operator"
    ):
        raise PermissionDenied(_CHANGED)
