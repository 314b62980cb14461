"""The first page after signing in."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from controlplane.accounts.actors import signed_in_user
from controlplane.dashboard.base import TenantView, memberships_of
from tenants.roles import Permission


@login_required
def home(request: HttpRequest) -> HttpResponse:
    user = signed_in_user(request)
    memberships = memberships_of(user)
    if len(memberships) == 1:
        return redirect("tenant", memberships[0].tenant.slug)
    if not memberships and user.is_operator:
        return redirect("admin:index")
    return render(request, "dashboard/home.html", {"memberships": memberships})


class TenantHome(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        return redirect("overview", self.tenant.slug)
