"""Inviting people. A link offers one membership, and never proves who holds an existing account."""

import secrets
from dataclasses import replace
from datetime import timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError
from django.utils import timezone

from tenants.actions.editing import Edit, editing, refuse_if_taken, validate
from tenants.actions.members import check_grant, set_standing, withdraw_invitation
from tenants.actions.standing import actor_now
from tenants.invitations import Invitation
from tenants.keys import key_hash
from tenants.models import Member, Policy, User
from tenants.roles import COMMAND_LINE, Actor, Permission, grants

LIFETIME = timedelta(days=7)
MAX_INVITATIONS = 200
# What an inviter may lack, and so could gain by accepting their own invitation.
_GUARDED = (Permission.MANAGE_OWNERS, Permission.READ_CONTENT)


class Lapsed(Exception):
    """The invitation was used or withdrawn, has expired, or is more than its inviter may now grant."""


def invite(
    edit: Edit, *, email: str, role: str, read_content: bool | None = None, mailed: bool = False
) -> tuple[Invitation, str]:
    """Returns the token too. With `mailed`, it must go to that address alone. Replaces an earlier one."""
    token, now = secrets.token_hex(24), timezone.now()
    invitation = Invitation(
        tenant=edit.tenant,
        email=email.strip().lower(),
        role=role,
        read_content=read_content,
        token_hash=key_hash(token.encode()),
        mailed=mailed,
        expires_at=now + LIFETIME,
        invited_by=edit.actor.name,
        inviting_key_id=edit.actor.rest_key_id,
        inviting_user_id=edit.actor.user_id,
    )
    validate(invitation)
    check_grant(edit, grants(role, read_content))
    refuse_if_taken(Member.of(edit.tenant).filter(user__email=invitation.email), "email")
    if not mailed and not edit.actor.may(Permission.MANAGE_OWNERS, edit.tenant.pk):
        _refuse_to_stand_in(edit, invitation.email)
    others = Invitation.of(edit.tenant)
    if earlier := others.filter(email=invitation.email).first():
        withdraw_invitation(edit, earlier)
    if others.count() >= MAX_INVITATIONS:
        expired = others.filter(expires_at__lte=now).order_by("id").first()
        if expired is None:
            raise ValidationError(f"A tenant has at most {MAX_INVITATIONS} open invitations. Withdraw one.")
        edit.remove(expired)
    invitation.save()
    edit.saved(invitation)
    return invitation, token


def _refuse_to_stand_in(edit: Edit, email: str) -> None:
    """Whoever copies a link can open it, and receipts would then give their decisions as the approver's."""
    named = Policy.active(edit.tenant).filter(kind="approval").values_list("spec__approvers", flat=True)
    # Even with an account, which the link would not open: the answer would show that there is one.
    if any(email in map(str.lower, approvers) for approvers in named):
        message = "A policy names this address as an approver, so only an owner may have its link to copy."
        raise ValidationError({"email": message})


def find_invitation(token: str) -> Invitation | None:
    """The invitation with this token, if it would still work."""
    invitation = (
        Invitation.unscoped.select_related("tenant").filter(token_hash=key_hash(token.encode())).first()
    )
    return invitation if invitation and _inviter(invitation) else None


def accept_invitation(invitation: Invitation, user: User) -> Member:
    """`user` is signed in, or else unsaved, and is then created. Raises Lapsed."""
    if user.email != invitation.email:
        raise PermissionDenied("This invitation is for another address.")
    try:
        # The inviter is read under the lock, so that a demotion cannot slip past.
        with editing(COMMAND_LINE, invitation.tenant) as edit:
            inviter = _inviter(invitation)
            if inviter is None or not Invitation.of(edit.tenant).filter(pk=invitation.pk).exists():
                raise Lapsed
            edit.actor = replace(inviter, name=f"invitation from {invitation.invited_by}"[:300])
            if user.pk is None:
                user.save()
            lacked = [each.name for each in _GUARDED if not inviter.may_grant(each, edit.tenant.pk)]
            member = Member(
                tenant=edit.tenant, user=user, inviter_lacked=None if invitation.mailed else lacked
            )
            return set_standing(edit, member, invitation.role, invitation.read_content)
    except IntegrityError:
        # The address has just got an account, which this link must not open.
        raise Lapsed from None


def _inviter(invitation: Invitation) -> Actor | None:
    """The inviter as they stand now, if the invitation is unexpired and they could still make it."""
    actor = actor_now(invitation.tenant_id, invitation.inviting_user_id, invitation.inviting_key_id)
    if (
        invitation.has_expired
        or actor is None
        or not actor.may(Permission.WRITE_CONFIG, invitation.tenant_id)
    ):
        return None
    try:
        check_grant(Edit(actor, invitation.tenant), grants(invitation.role, invitation.read_content))
    except PermissionDenied, ValidationError:
        return None
    return actor
