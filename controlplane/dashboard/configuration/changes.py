"""The change log."""

from django.apps import apps
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from controlplane.change_log import ChangeFilter
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.editors import searched
from controlplane.dashboard.errors import bad_query
from controlplane.dashboard.paging import read_page
from tenants.models import Change, Configured
from tenants.roles import Permission

# Logged, though no model has them as its noun.
_OTHER_KINDS = ("backend consent", "tenant", "tool pin")


def _kinds() -> list[str]:
    nouns = [model.noun for model in apps.get_models() if issubclass(model, Configured)]
    return sorted({*nouns, *_OTHER_KINDS}, key=str.lower)


class ChangeList(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        filters = ChangeFilter(request.GET, searched(request, Change.of(self.tenant), "name"))
        if not filters.is_valid():
            raise bad_query(filters.errors)
        page = read_page(request, filters.qs)
        narrowing = [("name", name)] if (name := request.GET.get("name")) else []
        return self.page("dashboard/changes/list.html", page=page, narrowing=narrowing, kinds=_kinds())


class ChangePage(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        change = get_object_or_404(Change.of(self.tenant), pk=self.kwargs["id"])
        return self.page("dashboard/changes/change.html", change=change)
