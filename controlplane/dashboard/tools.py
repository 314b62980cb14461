"""The page that shows tool backends and their tools, and on which an admin accepts a changed one."""

import json
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import Count, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.differences import Block, difference, laid_out
from controlplane.tool_versions import UNACCEPTED, Status, accept, tool_backends, tool_versions
from tenants.models import Backend, Policy
from tenants.patterns import Names
from tenants.roles import Permission

# For each backend: on the page of them all, and on its own.
SHOWN_AMONG_OTHERS = 12
SHOWN_ALONE = 100
# A definition is never cut short, so a page stops once it has passed this.
_BYTES_FOR_EACH = 8 * 1024


@dataclass
class Row:
    version: Any
    description: str
    blocks: list[Block]
    # The version that the blocks compare it with.
    earlier: Any
    is_consequential: bool
    # The enforced approval policies that name it.
    asked_by: list[str]


@dataclass
class Card:
    backend: Backend
    is_pinned: bool
    # Of the latest list: all its tools, and those that wait for an admin.
    listed: int
    waiting: int
    rows: list[Row]
    # Where the next page starts, if there is one.
    next: int | None

    @property
    def waiting_rows(self) -> list[Row]:
        return [row for row in self.rows if row.version.waits and row.version.is_listed]


class ToolsPage(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        backends, name = tool_backends(self.tenant).order_by("name"), self.kwargs.get("backend")
        approvals = Policy.active(self.tenant).filter(kind="approval", mode=Policy.Mode.ENFORCE)
        self._approvals = {policy.name: Names(policy.spec["tools"], loose=True) for policy in approvals}
        if name is None:
            cards = [self._card(backend, 0, SHOWN_AMONG_OTHERS) for backend in backends]
        else:
            start = _number(request.GET.get("from", "0"), "from")
            cards = [self._card(get_object_or_404(backends, name=name), start, SHOWN_ALONE)]
        return self.page("dashboard/tools.html", cards=cards, is_alone=name is not None)

    def _card(self, backend: Backend, start: int, most: int) -> Card:
        settings = backend.tool_settings()
        is_pinned, consequential = settings.pin_tools, Names(settings.consequential, loose=True)
        waits = Q(status__in=UNACCEPTED if is_pinned else [Status.CHANGED])
        versions: QuerySet[Any] = tool_versions(self.tenant).filter(backend=backend).annotate(waits=waits)
        counts = versions.filter(is_listed=True).aggregate(all=Count("pk"), waiting=Count("pk", filter=waits))
        ordered = versions.order_by("-is_listed", "-waits", "name", "-last_seen", "pk")
        sizes = list(ordered.values_list("pk", "size")[start : start + most + 1])
        shown: list[int] = []
        room = most * _BYTES_FOR_EACH
        for pk, size in sizes[:most]:
            if room > 0:
                shown.append(pk)
                room -= size
        rows = [
            _row(version, versions, version.name in consequential, self._asking(backend, version.name))
            for version in ordered.filter(pk__in=shown)
        ]
        following = start + len(shown) if len(shown) < len(sizes) else None
        return Card(backend, is_pinned, counts["all"], counts["waiting"], rows, following)

    def _asking(self, backend: Backend, tool: str) -> list[str]:
        return sorted(name for name, tools in self._approvals.items() if f"{backend.name}__{tool}" in tools)


class AcceptTools(TenantView):
    permission = Permission.WRITE_CONFIG

    def post(self, request: HttpRequest) -> HttpResponse:
        backend = get_object_or_404(tool_backends(self.tenant), name=self.kwargs["backend"])
        ids = {_number(text, "version") for text in request.POST.getlist("version")}
        versions = tool_versions(self.tenant).filter(backend=backend, pk__in=ids)
        if not ids or versions.count() < len(ids):
            raise Http404
        if count := accept(self.actor, self.tenant, versions):
            messages.success(request, f"You accepted {count} definition{pluralize(count)} of {backend}.")
        else:
            messages.info(request, "That was already accepted.")
        return redirect("backend_tools", self.tenant.slug, backend.name)


def _row(version: Any, versions: QuerySet[Any], is_consequential: bool, asked_by: list[str]) -> Row:
    earlier = None
    if version.status == Status.CHANGED:
        trusted = versions.filter(name=version.name).exclude(status=Status.CHANGED)
        earlier = trusted.order_by("-last_seen", "-pk").first()
    if earlier:
        blocks = difference(earlier.definition, version.definition)
    else:
        blocks = [Block("same", laid_out(version.definition))]
    description = (json.loads(version.definition).get("description") or "")[:200]
    return Row(version, description, blocks, earlier, is_consequential, asked_by)


def _number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise BadRequest(f"{name} must be a number.")
    return int(text)
