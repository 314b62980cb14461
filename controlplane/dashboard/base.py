"""The base of every tenant's page. It fetches and authorises together, so no view can forget to."""

from typing import Any, ClassVar

from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.views import View

from controlplane.accounts.actors import operator_actor, signed_in_user
from controlplane.dashboard.downloads import NoReceiptYet
from controlplane.dashboard.errors import error_response, unavailable
from controlplane.dashboard.navigation import navigation
from controlplane.visibility import visible_sessions
from gateway.journal.errors import Busy, Quarantined, Unavailable
from gateway.models import Session
from tenants.models import Member, Tenant, User
from tenants.roles import Actor, Permission


def memberships_of(user: User) -> list[Member]:
    return list(user.memberships.select_related("tenant").order_by("tenant__slug"))


class TenantView(View):
    """A tenant that the user does not belong to answers exactly as a missing one."""

    permission: ClassVar[Permission]

    tenant: Tenant
    actor: Actor
    memberships: list[Member]

    def dispatch(self, request: HttpRequest, *args: Any, **path: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            return redirect_to_login(request.get_full_path())
        self.fetch()
        self.require(self.permission)
        try:
            return super().dispatch(request)
        except Quarantined as error:
            return error_response(request, 409, "quarantined", str(error))
        except NoReceiptYet as error:
            return error_response(request, 409, "session_not_closed", str(error))
        except Busy, Unavailable:
            return unavailable(request)

    def fetch(self) -> None:
        """Load what the URL names, or raise Http404. Subclasses add their own objects."""
        user, slug = signed_in_user(self.request), self.kwargs["tenant"]
        self.memberships = memberships_of(user)
        if user.is_operator:
            self.tenant, self.actor = get_object_or_404(Tenant, slug=slug), operator_actor(self.request)
        elif member := next((member for member in self.memberships if member.tenant.slug == slug), None):
            self.tenant, self.actor = member.tenant, member.as_actor()
        else:
            raise Http404

    def may(self, permission: Permission) -> bool:
        return self.actor.may(permission, self.tenant.pk)

    def require(self, permission: Permission) -> None:
        self.actor.require(permission, self.tenant.pk)

    def page(self, template: str, *, status: int = 200, **context: Any) -> HttpResponse:
        shared = {
            "tenant": self.tenant,
            "role": self.actor.role or "operator",
            "memberships": self.memberships,
            "navigation": navigation(self.request.path, self.tenant, self.actor),
            "may": {permission.name.lower(): self.may(permission) for permission in Permission},
        }
        return render(self.request, template, shared | context, status=status)


class SessionView(TenantView):
    permission = Permission.SEE_OWN_USE

    session: Session

    def fetch(self) -> None:
        super().fetch()
        sessions = (
            visible_sessions(self.actor, self.tenant).select_related("agent", "receipt").defer("histories")
        )
        self.session = get_object_or_404(sessions, id=self.kwargs["id"])
