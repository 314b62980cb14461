"""Who belongs to a tenant, and in which role."""

from collections.abc import Set

from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError

from tenants.actions.editing import Edit, editing, validate
from tenants.actions.keys import revoke_keys_that_outrank, revoke_personal_keys
from tenants.actions.users import HOW_TO_CONFIRM, UNCONFIRMED
from tenants.invitations import Invitation
from tenants.models import Member, Tenant, User
from tenants.roles import Actor, Permission, Role, grants


def save_member(edit: Edit, *, email: str, role: str, read_content: bool | None = None) -> Member:
    """Add a person or change what they may do. A new person gets an account with no password."""
    user = _account_of(email.strip().lower())
    member = Member.of(edit.tenant).filter(user=user).first()
    if member is None and not user.is_confirmed:
        raise ValidationError({"email": f"{UNCONFIRMED} Invite them instead, or {HOW_TO_CONFIRM}."})
    return set_standing(edit, member or Member(tenant=edit.tenant, user=user), role, read_content)


def set_standing(edit: Edit, member: Member, role: str, read_content: bool | None) -> Member:
    before, held = None, set()
    if member.pk:
        before, held = member.describe(), grants(member.role, member.read_content)
    member.role, member.read_content = role, read_content
    validate(member)
    wanted = grants(role, read_content)
    check_grant(edit, wanted, held)
    if not member.user.is_confirmed and any(each.name in (member.inviter_lacked or ()) for each in wanted):
        message = f"{UNCONFIRMED} Its inviter could not have granted this. First {HOW_TO_CONFIRM}."
        raise ValidationError({"role": message})
    if role != Role.OWNER:
        _keep_an_owner(edit, member.user_id)
    member.save()
    edit.saved(member, before)
    # Or its link would let them back in after a removal.
    for invitation in Invitation.of(edit.tenant).filter(email=member.user.email):
        withdraw_invitation(edit, invitation)
    revoke_keys_that_outrank(edit, member.user_id)
    if Permission.MAKE_PERSONAL_KEYS in held - wanted:
        revoke_personal_keys(edit, member.user_id)
    return member


def check_grant(edit: Edit, wanted: Set[Permission], held: Set[Permission] = frozenset()) -> None:
    if Permission.MANAGE_OWNERS in wanted | held:
        edit.require(Permission.MANAGE_OWNERS)
    content = Permission.READ_CONTENT
    if content in wanted - held and not edit.actor.may_grant(content, edit.tenant.pk):
        message = "You may not read prompts and replies, so you cannot let someone else. Turn this off."
        raise ValidationError({"read_content": message})


def withdraw_invitation(edit: Edit, invitation: Invitation) -> None:
    if invitation.role == Role.OWNER:
        edit.require(Permission.MANAGE_OWNERS)
    edit.remove(invitation)


def leave_tenant(actor: Actor, tenant: Tenant) -> None:
    with editing(actor, tenant, Permission.SEE_OWN_USE) as edit:
        member = Member.of(tenant).filter(user=actor.user_id or 0).first()
        if member is None:
            raise ValidationError("You are not a member of this tenant, so you cannot leave it.")
        remove_member(edit, member)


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
    owners = Member.of(edit.tenant).filter(role=Role.OWNER)
    others = owners.filter(user__is_active=True).exclude(user=leaving_user_id)
    if owners.filter(user=leaving_user_id).exists() and not others.exists():
        raise ValidationError({"role": "This is the tenant's last owner. Make someone else an owner first."})
