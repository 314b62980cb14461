"""The page on which people decide the tool calls that wait for them."""

from dataclasses import dataclass
from datetime import datetime

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from controlplane.accounts.actors import signed_in_user
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.paging import read_page
from gateway.journal.leases import database_now
from gateway.mcp.approvals.deciding import MAX_REASON, NotPending, decide, spec_of, why_not
from gateway.mcp.approvals.details import Details, Shown, open_details
from gateway.mcp.approvals.requesters import is_requester
from gateway.mcp.approvals.requests import pending, with_status
from gateway.mcp.tables import Approval
from tenants.models import Member
from tenants.roles import Permission

PENDING_SHOWN = 20
DECISIONS_SHOWN = 20


@dataclass
class Card:
    """A request, as one person may see it."""

    row: Approval
    # None if they may not read them, or once they are dropped.
    details: Details | None
    # Why they cannot decide it.
    objection: str | None
    # The members who can.
    deciders: list[str]

    @property
    def arguments(self) -> Shown | None:
        to_decide = self.details.to_decide if self.details and not self.objection else None
        return to_decide or (self.details.arguments if self.details else None)


class ApprovalList(TenantView):
    permission = Permission.READ_EVIDENCE

    def get(self, request: HttpRequest) -> HttpResponse:
        now = database_now()
        members = Member.of(self.tenant).filter(user__is_active=True).values_list("user__email", flat=True)
        self._members = set(members)
        page = read_page(request, _with_names(pending(self.tenant, now)), PENDING_SHOWN)
        return self.page(
            "dashboard/approvals.html",
            cards=[self._card(row) for row in page.rows if isinstance(row, Approval)],
            next=page.next,
            decisions=list(map(self._card, self._decided(now))),
            max_reason=MAX_REASON,
        )

    def _decided(self, now: datetime) -> QuerySet[Approval]:
        rows = with_status(Approval.of(self.tenant).filter(decided_at__isnull=False), now)
        return _with_names(rows).order_by("-decided_at")[:DECISIONS_SHOWN]

    def _card(self, row: Approval) -> Card:
        email, spec, details = signed_in_user(self.request).email, spec_of(row), open_details(row)
        if details is None:
            return Card(row, None, None, [])
        named = sorted(self._members.intersection(map(str.lower, spec.approvers)))
        return Card(
            row,
            details if email in named or self.may(Permission.READ_CONTENT) else None,
            why_not(email, row, details, is_member=email in self._members),
            [each for each in named if not is_requester(each, details.requesters, self.tenant)],
        )


class DecideApproval(TenantView):
    permission = Permission.READ_EVIDENCE

    def post(self, request: HttpRequest) -> HttpResponse:
        decision = request.POST.get("decision")
        if decision not in ("approve", "deny"):
            raise BadRequest("decision must be approve or deny.")
        try:
            row = decide(
                signed_in_user(request),
                self.tenant,
                str(self.kwargs["id"]),
                approve=decision == "approve",
                reason=request.POST.get("reason", ""),
            )
        except Approval.DoesNotExist:
            raise Http404 from None
        except ValidationError as error:
            raise BadRequest(error.messages[0]) from None
        except NotPending as error:
            messages.warning(request, str(error))
        else:
            messages.success(request, f"You {row.state} the call to {row.tool}.")
        return redirect("approvals", self.tenant.slug)


def _with_names(rows: QuerySet[Approval]) -> QuerySet[Approval]:
    return rows.select_related("tenant", "agent", "policy", "decided_by")
