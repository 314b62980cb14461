"""The dashboard's pages and downloads."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import BadRequest, ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from controlplane.accounts.actors import signed_in_user
from controlplane.dashboard import downloads
from controlplane.dashboard.addresses import public_url
from controlplane.dashboard.base import SessionView, TenantView, memberships_of
from controlplane.dashboard.filters import SessionFilter
from controlplane.dashboard.first_call import first_call_steps
from controlplane.dashboard.paging import read_page
from controlplane.dashboard.timeline import read_timeline
from controlplane.visibility import visible_sessions
from gateway.journal.closing import close_session
from gateway.journal.reading import read_pieces
from gateway.models import Session
from tenants.models import Agent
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


class SessionList(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        sessions = visible_sessions(self.actor, self.tenant).defer("histories").prefetch_related("agent")
        filters = SessionFilter(request.GET, sessions)
        if not filters.is_valid():
            raise BadRequest(" ".join(f"{name}: {errors[0]}" for name, errors in filters.errors.items()))
        try:
            page = read_page(request, filters.qs)
        except ValidationError as error:
            raise BadRequest(error.messages[0]) from None
        chosen = filters.form.cleaned_data
        return self.page(
            "dashboard/sessions.html",
            page=page,
            chosen=chosen,
            is_filtered=any(chosen.values()),
            # Retired agents too: their sessions stay.
            agents=Agent.of(self.tenant).order_by("name").values_list("name", flat=True).distinct(),
            states=Session.State.choices,
            # A template calls it, and only the empty page does.
            steps=lambda: first_call_steps(self.tenant, public_url(request, f"/t/{self.tenant.slug}/v1")),
        )


class SessionDetail(SessionView):
    def get(self, request: HttpRequest) -> HttpResponse:
        try:
            start = int(request.GET.get("from", "0"))
        except ValueError:
            raise BadRequest("from must be an event's number.") from None
        if start not in range(max(self.session.event_count, 1)):
            raise Http404
        closed = self.session.state == Session.State.CLOSED
        return self.page(
            "dashboard/session.html",
            session=self.session,
            receipt=getattr(self.session, "receipt", None) if closed else None,
            timeline=read_timeline(self.session, start, content=self.may(Permission.READ_CONTENT)),
            bundle_name=downloads.bundle_name(self.session),
            keys_name=downloads.keys_name(self.tenant),
        )


class CloseSession(SessionView):
    permission = Permission.CLOSE_SESSIONS

    def post(self, request: HttpRequest) -> HttpResponse:
        close_session(self.session)
        if self.session.state == Session.State.CLOSED:
            messages.success(request, "The session is closed, and its receipt is signed.")
        else:
            messages.info(request, "The session is closing. It gets its receipt when its running calls end.")
        return redirect("session", self.tenant.slug, self.session.id)


class ReceiptFile(SessionView):
    def get(self, request: HttpRequest) -> HttpResponseBase:
        return downloads.receipt_file(self.session)


class BundleFile(SessionView):
    def get(self, request: HttpRequest) -> HttpResponseBase:
        if content := request.GET.get("content") == "true":
            self.require(Permission.READ_CONTENT)
        return downloads.bundle_file(request, self.session, content=content)


class PieceFile(SessionView):
    """One message or reply as it is stored, for what the timeline shortens."""

    permission = Permission.READ_CONTENT

    def get(self, request: HttpRequest) -> HttpResponse:
        digest = self.kwargs["digest"]
        data = read_pieces(self.session, [digest]).get(digest)
        if data is None:
            raise Http404
        return HttpResponse(data, content_type="application/json")


class KeysFile(TenantView):
    permission = Permission.READ_EVIDENCE

    def get(self, request: HttpRequest) -> HttpResponseBase:
        return downloads.keys_file(self.tenant)
