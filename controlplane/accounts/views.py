"""The account pages that django-allauth lacks."""

import time

from allauth.account import views as allauth_views
from allauth.account.forms import ChangePasswordForm, SetPasswordForm
from allauth.account.utils import perform_login
from django.contrib.auth import logout
from django.forms import Form
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from controlplane.accounts.links import find_link, use_link

LINK_USED_AT = "link_used_at"
PASSWORD_RESET_SECONDS = 15 * 60


@require_http_methods(["GET", "HEAD", "POST"])
def sign_in_by_link(request: HttpRequest) -> HttpResponse:
    """Only the button's POST uses the link up, so a chat program's preview of it does no harm."""
    link = find_link(request.GET.get("token", ""))
    response: HttpResponse
    if link and request.method != "POST":
        response = render(request, "account/link.html", {"email": link.user.email})
    elif link and use_link(link):
        logout(request)
        response = perform_login(request, link.user)
        request.session[LINK_USED_AT] = time.time()
    else:
        response = render(request, "account/link_spent.html", status=410)
    # Keeps the token out of Referer. Under no-referrer, browsers would send an Origin that fails CSRF.
    response["Referrer-Policy"] = "strict-origin"
    return response


class ChangePassword(allauth_views.PasswordChangeView):  # type: ignore[misc]
    def get_form_class(self) -> type[Form]:
        # With no reset mail, a fresh sign-in link is how a forgotten password gets replaced.
        just_used_link = time.time() - self.request.session.get(LINK_USED_AT, 0) < PASSWORD_RESET_SECONDS
        form_class: type[Form] = SetPasswordForm if just_used_link else ChangePasswordForm
        return form_class
