"""Single sign-on through the operator's OpenID Connect providers. A verified address is all that it takes."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from allauth.account.utils import get_next_redirect_url
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.decorators import rate_limit
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.providers.oauth2.views import OAuth2CallbackView
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from controlplane.accounts.ownership import sign_in_owner
from controlplane.dashboard.addresses import public_url
from tenants.actions.invitations import Lapsed, accept_invitation
from tenants.invitations import Invitation
from tenants.models import User

logger = logging.getLogger(__name__)


def providers() -> list[dict[str, Any]]:
    return list(settings.SOCIALACCOUNT_PROVIDERS["openid_connect"]["APPS"])


class _Flow(OpenIDConnectOAuth2Adapter):  # type: ignore[misc]
    def get_callback_url(self, request: HttpRequest, app: Any) -> str:
        return public_url(request, reverse("sso_callback", args=[self.provider_id]))


def _with_flow(view: Callable[[HttpRequest, _Flow], HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def wrapper(request: HttpRequest, provider: str) -> HttpResponse:
        if not any(each["provider_id"] == provider for each in providers()):
            raise Http404
        try:
            return view(request, _Flow(request, provider))
        except (OSError, KeyError, ValueError) as error:
            logger.warning("The identity provider %s failed: %s", provider, type(error).__name__)
            return _refusal(request, "The identity provider is unreachable, or its answer is malformed.", 502)

    return wrapper


@require_POST
@rate_limit(action="login")  # type: ignore[untyped-decorator]
@_with_flow
def start(request: HttpRequest, flow: _Flow) -> HttpResponse:
    provider = flow.get_provider()
    provider.oauth2_adapter_class = _Flow
    url = provider.redirect(request, "login", next_url=get_next_redirect_url(request))["Location"]
    # Browsers hold a form's redirects to form-action, wherever the provider sends them on. A refresh is free.
    response = render(request, "account/sso_leaving.html", {"url": url})
    response["Refresh"] = f"0; url={url}"
    return response


@require_GET
@_with_flow
def finish(request: HttpRequest, flow: _Flow) -> HttpResponse:
    response: HttpResponse = OAuth2CallbackView.adapter_view(flow)(request)
    return response


class SingleSignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        # Takes over from django-allauth, so that nothing is signed up, linked or stored.
        raise ImmediateHttpResponse(_admit(request, sociallogin))

    def on_authentication_error(self, request: HttpRequest, provider: Any, **details: Any) -> None:
        if error := details.get("exception"):
            logger.warning("Single sign-on with %s failed: %s", provider.sub_id, type(error).__name__)
        raise ImmediateHttpResponse(_refusal(request, "The sign-in was cancelled, took too long or failed."))


def _admit(request: HttpRequest, login: Any) -> HttpResponse:
    email, domains = _verified_address(login.account.extra_data), login.provider.app.settings["domains"]
    if email is None:
        return _refusal(request, "The identity provider gave no verified email address.")
    if domains and email.rpartition("@")[2] not in domains:
        return _refusal(request, f"This identity provider does not speak for {email}.")
    if user := User.objects.filter(email=email).first():
        return sign_in_owner(request, user, "sso", login.state.get("next"))
    if user := _invited_newcomer(email):
        return sign_in_owner(request, user, "sso")
    return _refusal(
        request, f"{email} has no account here. Ask an owner or admin of your tenant to invite you."
    )


def _verified_address(data: dict[str, Any]) -> str | None:
    token, userinfo = data.get("id_token", {}), data.get("userinfo", {})
    if not token.get("sub") or userinfo.get("sub") != token["sub"]:
        return None
    for claims in (token, userinfo):
        email, verified = claims.get("email"), claims.get("email_verified")
        # Only ASCII: the Kelvin sign's lower case is k, which would make it someone else's address.
        is_plain = isinstance(email, str) and email.isascii() and email.isprintable()
        if is_plain and (verified is True or verified == "true"):
            return str(email).lower()
    return None


def _invited_newcomer(email: str) -> User | None:
    user = None
    for invitation in Invitation.unscoped.filter(email=email).select_related("tenant"):
        with suppress(Lapsed):
            user = accept_invitation(invitation, user or User(email=email, password=make_password(None))).user
    return user


def _refusal(request: HttpRequest, reason: str, status: int = 403) -> HttpResponse:
    return render(request, "account/sso_refused.html", {"reason": reason}, status=status)
