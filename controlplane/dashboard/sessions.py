"""The list of sessions, one session's page, and its downloads."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect

from controlplane.content_reads import Via, log_read
from controlplane.dashboard import downloads
from controlplane.dashboard.base import SessionView
from controlplane.dashboard.filters import SessionFilter, agent_names
from controlplane.dashboard.lists import FilteredList
from controlplane.dashboard.paging import Page
from controlplane.dashboard.timeline import latest_start, read_timeline
from gateway.journal.closing import close_session, stop_session
from gateway.journal.reading import read_pieces, successor_id
from gateway.models import Session
from tenants.roles import Permission


class SessionList(FilteredList):
    permission = Permission.SEE_OWN_USE
    template = "dashboard/sessions.html"
    filter = SessionFilter

    def context(self, page: Page) -> dict[str, Any]:
        agents = agent_names(self.tenant) if self.may(Permission.READ_CONFIG) else []
        return {"agents": agents, "states": Session.State.choices}


class SessionDetail(SessionView):
    def get(self, request: HttpRequest) -> HttpResponse:
        session, start = self.session, self._start(request.GET.get("from", "0"))
        if content := self.may(Permission.READ_CONTENT) and request.GET.get("content") != "false":
            log_read(self.actor, self.tenant, session.id, Via.TIMELINE)
        closed = session.state == Session.State.CLOSED
        return self.page(
            "dashboard/session.html",
            session=session,
            is_running=session.state in (Session.State.OPEN, Session.State.CLOSING),
            successor_id=successor_id(session),
            receipt=getattr(session, "receipt", None) if closed else None,
            timeline=read_timeline(session, start, content=content),
            shows_content=content,
            bundle_name=downloads.bundle_name(session),
            keys_name=downloads.keys_name(self.tenant),
        )

    def _start(self, asked: str) -> int:
        try:
            start = latest_start(self.session) if asked == "latest" else int(asked)
        except ValueError:
            raise BadRequest("from must be an event's number, or latest.") from None
        if start not in range(max(self.session.event_count, 1)):
            raise Http404
        return start


class CloseSession(SessionView):
    permission = Permission.CLOSE_SESSIONS
    while_waiting = "The session is closing. It gets its receipt when its running calls end."

    def post(self, request: HttpRequest) -> HttpResponse:
        self.end()
        if self.session.state == Session.State.CLOSED:
            messages.success(request, "The session is closed, and its receipt is signed.")
        else:
            messages.info(request, self.while_waiting)
        return redirect("session", self.tenant.slug, self.session.id)

    def end(self) -> None:
        close_session(self.session)


class StopSession(CloseSession):
    while_waiting = "The session's running calls are being cut off. It then gets its receipt."

    def end(self) -> None:
        stop_session(self.session)


class ReceiptFile(SessionView):
    def get(self, request: HttpRequest) -> HttpResponseBase:
        return downloads.receipt_file(self.session)


class BundleFile(SessionView):
    def get(self, request: HttpRequest) -> HttpResponseBase:
        content = request.GET.get("content") == "true"
        return downloads.bundle_file(request, self.actor, self.session, content=content)


class PieceFile(SessionView):
    """One message or reply as it is stored, for what the timeline shortens."""

    permission = Permission.READ_CONTENT

    def get(self, request: HttpRequest) -> HttpResponse:
        digest = self.kwargs["digest"]
        data = read_pieces(self.session, [digest]).get(digest)
        if data is None:
            raise Http404
        log_read(self.actor, self.tenant, self.session.id, Via.PIECE, digest)
        return HttpResponse(data, content_type="application/json")
