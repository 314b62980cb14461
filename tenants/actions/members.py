"""Who belongs to a tenant, and in which role."""

from django.core.exceptions import ValidationError

from tenants.actions.editing import Edit, validate
from tenants.models import Member, RestKey, User
from tenants.roles import GRANTS, Permission, Role


def save_member(edit: Edit, *, email: str, role: str) -> Member:
    """Add a person or change their role. A new person gets an account with no password."""
    user = User.objects.filter(email=email.strip().lower()).first() or User.objects.create_user(email)
    member = Member.of(edit.tenant).filter(user=user).first()
    before = member.describe() if member else None
    if member is None:
        member = Member(tenant=edit.tenant, user=user)
    if Role.OWNER in (role, member.role):
        edit.require(Permission.MANAGE_OWNERS)
    if role != Role.OWNER:
        _keep_an_owner(edit, user.pk)
    member.role = role
    validate(member)
    member.save()
    edit.saved(member, before)
    _revoke_keys_beyond(edit, user.pk, GRANTS[role])
    return member


def remove_member(edit: Edit, member: Member) -> None:
    if Member.of(edit.tenant).filter(pk=member.pk, role=Role.OWNER).exists():
        edit.require(Permission.MANAGE_OWNERS)
    _keep_an_owner(edit, member.user_id)
    edit.remove(member)
    _revoke_keys_beyond(edit, member.user_id, set())


def _keep_an_owner(edit: Edit, leaving_user_id: int) -> None:
    owners = Member.of(edit.tenant).filter(role=Role.OWNER).values_list("user_id", flat=True)
    if list(owners[:2]) == [leaving_user_id]:
        raise ValidationError({"role": "This is the tenant's last owner. Make someone else an owner first."})


def _revoke_keys_beyond(edit: Edit, user_id: int, permissions: set[Permission]) -> None:
    """A REST key never outranks its creator, so it falls with them."""
    for key in RestKey.active(edit.tenant).filter(created_by=user_id):
        if not GRANTS[key.role] <= permissions:
            edit.remove(key)
