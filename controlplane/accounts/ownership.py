"""Handing an account to whoever owns its address."""

from allauth.account.internal.flows.login import record_authentication
from allauth.account.utils import perform_login
from allauth.mfa.models import Authenticator
from allauth.mfa.utils import is_mfa_enabled
from django.contrib import messages
from django.contrib.auth import logout
from django.db import transaction
from django.http import HttpRequest, HttpResponse

from controlplane.models import SignInLink
from tenants.models import User


def sign_in_owner(request: HttpRequest, user: User, method: str, next_url: str | None = None) -> HttpResponse:
    """Sign in someone who has shown that the address is theirs. A second factor is still asked for."""
    with transaction.atomic():
        user = User.objects.select_for_update().get(pk=user.pk)
        # A second factor is never bypassed, and it may be the inviter's. So it keeps things as they are.
        confirms = user.is_active and not user.is_confirmed and not is_mfa_enabled(user)
        if confirms:
            reset_account(user)
    logout(request)
    if confirms:
        messages.info(
            request,
            "Your address is now confirmed. Your old password no longer works. "
            "Keys made with this account still do, so revoke any that you do not know.",
        )
    record_authentication(request, user, method)
    response: HttpResponse = perform_login(request, user, redirect_url=next_url)
    return response


@transaction.atomic
def reset_account(user: User) -> None:
    """End every way in. Only the address's owner can get another, so the account is then confirmed."""
    # A new hash, even an unusable one, signs every browser out.
    user.set_unusable_password()
    user.is_confirmed = True
    user.save(update_fields=["password", "is_confirmed"])
    Authenticator.objects.filter(user=user).delete()
    SignInLink.objects.filter(user=user).delete()
