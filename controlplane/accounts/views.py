"""The account pages that django-allauth lacks, or that differ here."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any

from allauth.account import views as allauth_views
from allauth.account.decorators import reauthentication_required
from allauth.account.forms import ChangePasswordForm, SetPasswordForm
from allauth.core import ratelimit
from allauth.mfa.base.views import IndexView
from allauth.mfa.webauthn.views import AddWebAuthnView
from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods

from controlplane.accounts import mail
from controlplane.accounts.actors import signed_in_user
from controlplane.accounts.adapter import recent_proofs
from controlplane.accounts.links import create_sign_in_link, find_link, use_link
from controlplane.accounts.ownership import sign_in_owner
from controlplane.accounts.sso import providers
from controlplane.dashboard.addresses import public_url
from controlplane.dashboard.base import memberships_of
from tenants.models import User

MAILED_LINK_LIFETIME = timedelta(hours=1)
View = Callable[[HttpRequest], HttpResponse]


def keeps_its_token(view: View) -> View:
    """Keeps the URL's token out of Referer. Under no-referrer, browsers send an Origin that fails CSRF."""

    @wraps(view)
    def wrapper(request: HttpRequest) -> HttpResponse:
        response = view(request)
        response["Referrer-Policy"] = "strict-origin"
        return response

    return wrapper


class SignIn(allauth_views.LoginView):  # type: ignore[misc]
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return {**super().get_context_data(**kwargs), "providers": providers(), "can_mail": mail.can_mail()}


@require_http_methods(["GET", "HEAD", "POST"])
@keeps_its_token
def sign_in_by_link(request: HttpRequest) -> HttpResponse:
    """Only the button's POST uses the link up, so a chat program's preview of it does no harm."""
    link = find_link(request.GET.get("token", ""))
    if link and request.method != "POST":
        return render(request, "account/link.html", {"email": link.user.email})
    if link and use_link(link):
        next_url = reverse("account_change_password") if "reset" in request.GET else None
        return sign_in_owner(request, link.user, "link", next_url)
    return render(request, "account/link_spent.html", {"can_mail": mail.can_mail()}, status=410)


class ResetForm(forms.Form):
    email = forms.EmailField(widget=forms.EmailInput({"autocomplete": "username", "autofocus": True}))


@require_http_methods(["GET", "HEAD", "POST"])
def reset_password(request: HttpRequest) -> HttpResponse:
    """Mails a sign-in link. The answer is the same whether or not the address has an account."""
    form = ResetForm(request.POST if request.method == "POST" and mail.can_mail() else None)
    if form.is_valid():
        email = form.cleaned_data["email"].lower()
        if not ratelimit.consume(request, action="reset_password", key=email):
            form.add_error(None, "Too many links were asked for. Use one that came, or try again in an hour.")
        elif user := User.objects.filter(email=email, is_active=True).first():
            link = create_sign_in_link(user, public_url(request, ""), MAILED_LINK_LIFETIME)
            mail.background.submit(mail.send, user.email, "reset", link=f"{link}&reset=1")
    return render(request, "account/password_reset.html", {"form": form, "can_mail": mail.can_mail()})


class ChangePassword(allauth_views.PasswordChangeView):  # type: ignore[misc]
    def get_form_class(self) -> type[forms.Form]:
        # A fresh sign-in link is how a forgotten password gets replaced.
        just_used_link = "link" in recent_proofs(self.request)
        form_class: type[forms.Form] = SetPasswordForm if just_used_link else ChangePasswordForm
        return form_class


# With no old password to ask for, it asks for the second factor.
set_password = reauthentication_required(allauth_views.password_set)


class Account(IndexView):  # type: ignore[misc]
    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        memberships = memberships_of(signed_in_user(self.request))
        return {**super().get_context_data(**kwargs), "memberships": memberships}


class AddPasskey(AddWebAuthnView):  # type: ignore[misc]
    @transaction.atomic
    def form_valid(self, form: forms.Form) -> HttpResponse:
        # A passkey signs in by itself, so a request that a reset overtook must not leave one.
        user = signed_in_user(self.request)
        if User.objects.select_for_update().get(pk=user.pk).password != user.password:
            return redirect("account_login")
        response: HttpResponse = super().form_valid(form)
        return response
