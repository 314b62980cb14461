"""Who belongs to a tenant, and in which role."""

from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError

from tenants.actions.editing import Edit, validate
from tenants.actions.keys import revoke_keys_that_outrank, revoke_personal_keys
from tenants.models import Member, User
from tenants.roles import Permission, Role


def save_member(edit: Edit, *, email: str, role: str) -> Member:
    """Add a person or change their role. A new person gets an account with no password."""
    user = _account_of(email.strip().lower())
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
    revoke_keys_that_outrank(edit, user.pk)
    return member


def remove_member(edit: Edit, member: Member) -> None:
    if Member.of(edit.tenant).filter(pk=member.pk, role=Role.OWNER).exists():
        edit.require(Permission.MANAGE_OWNERS)
    _keep_an_owner(edit, member.user_id)
    edit.remove(member)
    revoke_keys_that_outrank(edit, member.user_id)
    revoke_personal_keys(edit, member.user_id)


def _account_of(email: str) -> User:
    account = User(email=email, password=make_password(None))
    validate(account)
    # The tenant's lock does not cover accounts: another tenant may be adding this person just now.
    return User.objects.get_or_create(email=email, defaults={"password": account.password})[0]


def _keep_an_owner(edit: Edit, leaving_user_id: int) -> None:
    owners = Member.of(edit.tenant).filter(role=Role.OWNER).values_list("user_id", flat=True)
    if list(owners[:2]) == [leaving_user_id]:
        raise ValidationError({"role": "This is the tenant's last owner. Make someone else an owner first."})
