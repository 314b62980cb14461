"""The pages that show tool backends and their tools, and on which an admin accepts a changed one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import F, Func, IntegerField, OuterRef, Q, QuerySet, Subquery
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.urls import path

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.paging import read_by_name
from controlplane.dashboard.reviews import Review, reviews
from controlplane.tool_versions import Status, accept, to_review, tool_backends, tool_versions, withdraw
from gateway.mcp.tables import ToolVersion
from tenants.models import Backend, Policy, Tenant
from tenants.patterns import Names
from tenants.roles import Permission

SHOWN = 100
# A definition is never cut short, so a page stops once it has passed this.
_BYTES_FOR_EACH = 8 * 1024


class Row(NamedTuple):
    review: Review
    # It needs an admin, whether or not it is listed now.
    waits: bool
    is_consequential: bool
    # The enforced approval policies that name it.
    asked_by: list[str]


class ToolsPage(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.page("dashboard/tools.html", page=read_by_name(request, _counted(self.tenant)))


class BackendView(TenantView):
    permission = Permission.READ_CONFIG

    backend: Backend

    def fetch(self) -> None:
        super().fetch()
        self.require(self.permission)
        self.backend = get_object_or_404(_counted(self.tenant), name=self.kwargs["backend"])

    def versions(self) -> QuerySet[Any]:
        return tool_versions(self.tenant).filter(backend=self.backend)

    def waiting_statuses(self) -> list[str]:
        return [Status.CHANGED, Status.NEW] if self.backend.tool_settings().pin_tools else [Status.CHANGED]

    def rows(self, ids: Sequence[int]) -> list[Row]:
        policies = Policy.active(self.tenant).filter(kind="approval", mode=Policy.Mode.ENFORCE)
        asking = {policy.name: Names(policy.spec["tools"], loose=True) for policy in policies}
        consequential = Names(self.backend.tool_settings().consequential, loose=True)
        waiting = self.waiting_statuses()

        def row(review: Review) -> Row:
            tool = review.version.name
            asked_by = sorted(name for name, tools in asking.items() if f"{self.backend}__{tool}" in tools)
            return Row(review, review.version.status in waiting, tool in consequential, asked_by)

        return list(map(row, reviews(self.tenant, ids)))

    def chosen(self) -> QuerySet[Any]:
        ids = {_number(text, "version") for text in self.request.POST.getlist("version")}
        versions = self.versions().filter(pk__in=ids)
        if not ids or versions.count() < len(ids):
            raise Http404
        return versions

    def back(self) -> HttpResponse:
        if self.request.POST.get("back") == "inbox":
            return redirect("approvals", self.tenant.slug)
        return redirect("backend_tools", self.tenant.slug, self.backend.name)


class BackendTools(BackendView):
    def get(self, request: HttpRequest) -> HttpResponse:
        start = _number(request.GET.get("from", "0"), "from")
        versions = self.versions().annotate(waits=Q(status__in=self.waiting_statuses()))
        ordered = versions.order_by("-is_listed", "-waits", "name", "-last_seen", "pk")
        sizes = list(ordered.values_list("pk", "size")[start : start + SHOWN + 1])
        shown: list[int] = []
        room = SHOWN * _BYTES_FOR_EACH
        for pk, size in sizes[:SHOWN]:
            if room > 0:
                shown.append(pk)
                room -= size
        rows = self.rows(shown)
        return self.page(
            "dashboard/backend_tools.html",
            backend=self.backend,
            rows=rows,
            waiting=[row.review.version.pk for row in rows if row.waits and row.review.version.is_listed],
            next=start + len(shown) if len(shown) < len(sizes) else None,
        )


class ToolPage(BackendView):
    def get(self, request: HttpRequest) -> HttpResponse:
        version = get_object_or_404(self.versions().only("pk"), pk=self.kwargs["id"])
        (row,) = self.rows([version.pk])
        return self.page("dashboard/tool.html", backend=self.backend, row=row, version=row.review.version)


class AcceptTools(BackendView):
    permission = Permission.WRITE_CONFIG

    def post(self, request: HttpRequest) -> HttpResponse:
        if count := accept(self.actor, self.tenant, self.chosen()):
            messages.success(request, f"You accepted {count} definition{pluralize(count)} of {self.backend}.")
        else:
            messages.info(request, "That was already accepted.")
        return self.back()


class WithdrawTools(BackendView):
    permission = Permission.WRITE_CONFIG

    def post(self, request: HttpRequest) -> HttpResponse:
        if withdraw(self.actor, self.tenant, self.chosen()):
            messages.success(request, "You withdrew the acceptance.")
        else:
            messages.info(request, "That was not accepted.")
        return self.back()


def _counted(tenant: Tenant) -> QuerySet[Any]:
    """Tool backends with `listed` and `waiting`: the tools of the latest list, and those to review."""

    def count(versions: QuerySet[ToolVersion]) -> Subquery:
        total = Func("pk", function="COUNT", output_field=IntegerField())
        return Subquery(versions.filter(backend=OuterRef("pk")).values(total=total))

    listed = ToolVersion.unscoped.filter(last_seen__gte=F("backend__tool_list__listed_at"))
    return tool_backends(tenant).annotate(listed=count(listed), waiting=count(to_review(tenant)))


def _number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise BadRequest(f"{name} must be a number.")
    return int(text)


pages = [
    path("", ToolsPage.as_view(), name="tools"),
    path("<str:backend>/", BackendTools.as_view(), name="backend_tools"),
    path("<str:backend>/<int:id>/", ToolPage.as_view(), name="tool_version"),
    path("<str:backend>/accept/", AcceptTools.as_view(), name="accept_tools"),
    path("<str:backend>/withdraw/", WithdrawTools.as_view(), name="withdraw_tools"),
]
