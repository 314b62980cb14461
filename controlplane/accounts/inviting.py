"""Getting an invitation to its person, for pages and REST."""

from typing import Any

from allauth.core import ratelimit
from django.http import HttpRequest
from django.urls import reverse

from controlplane.accounts import mail
from controlplane.dashboard.addresses import public_url
from tenants.actions.editing import editing
from tenants.actions.invitations import LIFETIME, invite
from tenants.invitations import Invitation
from tenants.models import Tenant
from tenants.roles import Actor


def send_invitation(
    request: HttpRequest, actor: Actor, tenant: Tenant, **offer: Any
) -> tuple[Invitation, str | None]:
    """Mail it, or else return the link for the inviter to pass on."""

    def issue(*, mailed: bool) -> tuple[Invitation, str]:
        with editing(actor, tenant) as edit:
            invitation, token = invite(edit, mailed=mailed, **offer)
        return invitation, public_url(request, f"{reverse('invitation')}?token={token}")

    if mail.can_mail() and ratelimit.consume(request, action="mail_invitation", key=tenant.slug):
        invitation, link = issue(mailed=True)
        if mail.send(invitation.email, "invitation", invitation=invitation, link=link, days=LIFETIME.days):
            return invitation, None
    # A new token: one that was meant for the mail would confirm the address.
    return issue(mailed=False)
