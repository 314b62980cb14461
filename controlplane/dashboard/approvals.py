"""The inbox, and the page on which a person decides one tool call."""

from datetime import datetime
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import path

from controlplane.accounts.actors import signed_in_user
from controlplane.content_reads import Via, log_read
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.paging import read_page
from controlplane.dashboard.reviews import previews
from controlplane.inbox import visible
from controlplane.tool_versions import to_review, tool_versions
from gateway.journal.leases import database_now
from gateway.mcp.approvals import deciding
from gateway.mcp.approvals.details import Details, open_details
from gateway.mcp.approvals.requesters import is_requester
from gateway.mcp.approvals.requests import pending, with_status
from gateway.mcp.tables import Approval
from tenants.models import Member
from tenants.pins import AcceptedTool
from tenants.roles import Permission

PENDING_SHOWN = 20
TOOLS_SHOWN = 10


class InboxView(TenantView):
    permission = Permission.SEE_OWN_USE

    def approvals(self, rows: QuerySet[Approval], now: datetime) -> QuerySet[Approval]:
        rows = with_status(visible(self.actor, self.tenant, rows), now)
        return rows.select_related("agent", "policy", "decided_by")


class Waiting(InboxView):
    """It shows no arguments, so that it can stay open, and live, without anyone reading content."""

    def get(self, request: HttpRequest) -> HttpResponse:
        now = database_now()
        # By their ids, or the sort would lead a database through every request that expired.
        waiting = Approval.unscoped.filter(id__in=pending(self.tenant, now).values("id"))
        page = read_page(request, self.approvals(waiting, now).defer("sealed"), PENDING_SHOWN)
        ids = []
        if self.may(Permission.READ_CONFIG):
            ids = list(to_review(self.tenant).order_by("-pk").values_list("pk", flat=True)[: TOOLS_SHOWN + 1])
        return self.page(
            "dashboard/inbox/waiting.html",
            page=page,
            tools=previews(self.tenant, ids[:TOOLS_SHOWN]),
            has_more_tools=len(ids) > TOOLS_SHOWN,
        )


class Decided(InboxView):
    def get(self, request: HttpRequest) -> HttpResponse:
        rows = self.approvals(Approval.of(self.tenant), database_now()).defer("sealed")
        ended = rows.exclude(**{"status": Approval.State.PENDING})  # noqa: PIE804 (an annotation)
        return self.page("dashboard/inbox/decided.html", page=read_page(request, ended))


class Accepted(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        pins: QuerySet[Any] = AcceptedTool.of(self.tenant).select_related("backend")
        version = tool_versions(self.tenant).filter(backend=OuterRef("backend"), digest=OuterRef("digest"))
        pins = pins.annotate(version_id=Subquery(version.values("pk"))).filter(version_id__isnull=False)
        return self.page("dashboard/inbox/accepted.html", page=read_page(request, pins))


class ApprovalView(InboxView):
    row: Approval

    def fetch(self) -> None:
        super().fetch()
        rows = self.approvals(Approval.of(self.tenant), database_now()).select_related("tenant")
        self.row = get_object_or_404(rows, id=str(self.kwargs["id"]))


class ApprovalPage(ApprovalView):
    def get(self, request: HttpRequest) -> HttpResponse:
        return self._show()

    def post(self, request: HttpRequest) -> HttpResponse:
        details, decision = open_details(self.row), request.POST.get("decision")
        if details and (objection := self._objection(details, self._approvers())):
            raise PermissionDenied(objection)
        if decision not in ("approve", "deny"):
            raise BadRequest("decision must be approve or deny.")
        user, reason = signed_in_user(request), request.POST.get("reason", "")
        try:
            row = deciding.decide(
                user, self.tenant, self.row.id, approve=decision == "approve", reason=reason
            )
        except ValidationError as error:
            return self._show(status=400, reason=reason, problem=error.messages[0])
        except deciding.NotPending as error:
            messages.warning(request, str(error))
            return redirect("approval", self.tenant.slug, self.row.id)
        messages.success(request, f"You {row.state} the call to {row.tool}.")
        return redirect("approvals", self.tenant.slug)

    def _show(self, *, status: int = 200, **context: Any) -> HttpResponse:
        row, details, approvers = self.row, open_details(self.row), self._approvers()
        if details:
            objection = self._objection(details, approvers)
            deciders = [each for each in approvers if not is_requester(each, details.requesters, self.tenant)]
            context |= {"objection": objection, "nobody_can": not deciders}
            if signed_in_user(self.request).email in approvers or self.may(Permission.READ_CONTENT):
                log_read(self.actor, self.tenant, None, Via.APPROVAL, row.id)
                arguments = (None if objection else details.to_decide) or details.arguments
                # Who is left out of the deciders tells whom the call is for.
                context |= {"subject": details.subject, "arguments": arguments, "deciders": deciders}
        return self.page(
            "dashboard/inbox/approval.html",
            status=status,
            row=row,
            may_withdraw=deciding.may_withdraw(self.actor, row),
            max_reason=deciding.MAX_REASON,
            **context,
        )

    def _approvers(self) -> list[str]:
        """Those whom the policy names, and who are active members."""
        named = [email.lower() for email in deciding.spec_of(self.row).approvers]
        members = Member.of(self.tenant).filter(user__is_active=True, user__email__in=named)
        return sorted(members.values_list("user__email", flat=True))

    def _objection(self, details: Details, approvers: list[str]) -> str | None:
        email = signed_in_user(self.request).email
        return deciding.why_not(email, self.row, details, is_member=email in approvers)


class WithdrawApproval(ApprovalView):
    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            deciding.withdraw(self.actor, self.row)
        except deciding.NotWithdrawable as error:
            messages.warning(request, str(error))
        else:
            messages.success(request, "You withdrew the approval. The same call would have to ask again.")
        return redirect("approval", self.tenant.slug, self.row.id)


pages = [
    path("", Waiting.as_view(), name="approvals"),
    path("decided/", Decided.as_view(), name="decided_approvals"),
    path("accepted/", Accepted.as_view(), name="accepted_tools"),
    path("<uuid:id>/", ApprovalPage.as_view(), name="approval"),
    path("<uuid:id>/withdraw/", WithdrawApproval.as_view(), name="withdraw_approval"),
]
