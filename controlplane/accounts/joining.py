"""The page that an invitation's link opens."""

from allauth.account.forms import SetPasswordForm
from allauth.account.internal.flows.login import record_authentication
from allauth.account.utils import perform_login
from django.contrib import messages
from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from controlplane.accounts.actors import signed_in_user
from controlplane.accounts.sso import providers
from controlplane.accounts.views import keeps_its_token
from tenants.actions.invitations import Lapsed, accept_invitation, find_invitation
from tenants.invitations import Invitation
from tenants.models import User


@require_http_methods(["GET", "HEAD", "POST"])
@keeps_its_token
def join(request: HttpRequest) -> HttpResponse:
    try:
        invitation = find_invitation(request.GET.get("token", ""))
        if invitation is None:
            raise Lapsed
        if request.user.is_authenticated and request.user.get_username() == invitation.email:
            return _join_signed_in(request, invitation)
        return _join_signed_out(request, invitation)
    except Lapsed:
        return render(request, "account/invitation_spent.html", status=410)


def _join_signed_in(request: HttpRequest, invitation: Invitation) -> HttpResponse:
    if request.method != "POST":
        return render(request, "account/invitation.html", {"invitation": invitation, "is_invitee": True})
    accept_invitation(invitation, signed_in_user(request))
    return redirect("tenant", invitation.tenant.slug)


def _join_signed_out(request: HttpRequest, invitation: Invitation) -> HttpResponse:
    if "sign_in" in request.POST:
        return _sign_in_first(request)
    has_account = User.objects.filter(email=invitation.email).exists()
    user = User(email=invitation.email, is_confirmed=invitation.mailed)
    form = SetPasswordForm(data=request.POST if request.method == "POST" else None, user=user)
    if not form.is_valid():
        # The inviter holds a copied link too, so only a mailed one says whether there is an account.
        shown = None if has_account and invitation.mailed else form
        context = {"invitation": invitation, "form": shown, "providers": providers()}
        return render(request, "account/invitation.html", context)
    if has_account:
        response = _sign_in_first(request)
        messages.info(request, "This address already has an account. Sign in to it to accept.")
        return response
    user.set_password(form.cleaned_data["password1"])
    accept_invitation(invitation, user)
    logout(request)
    record_authentication(request, user, "password")
    signed_in: HttpResponse = perform_login(request, user)
    return signed_in


def _sign_in_first(request: HttpRequest) -> HttpResponse:
    logout(request)
    return redirect_to_login(request.get_full_path())
