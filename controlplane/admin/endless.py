"""Lists of tables that grow with use. No page counts, sorts or scans one."""

from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.db.models.expressions import Combinable
from django.http import HttpRequest
from unfold.paginator import InfinitePaginator
from unfold.views import ChangeList

from controlplane.admin.base import BaseAdmin

SEARCHED_ROWS = 1000


class _InKeyOrder(ChangeList):
    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[str | Combinable]:
        # By the column itself: a key that is also a relation would join its table.
        return [f"-{key.attname}" for key in self.opts.pk_fields]


class EndlessAdmin(BaseAdmin):
    paginator = InfinitePaginator
    show_full_result_count = False
    sortable_by = ()
    search_help_text = f"A whole id, or text in the first {SEARCHED_ROWS:,} rows"
    # A join would tempt the planner away from the key's order.
    list_select_related: ClassVar[tuple[str, ...]] = ()
    prefetch: ClassVar[tuple[str, ...]] = ("tenant",)
    # Their indexes begin with the tenant, so they are offered once one is chosen.
    filters_within_tenant: ClassVar[tuple[Any, ...]] = ()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return _InKeyOrder

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows: QuerySet[Any] = super().get_queryset(request)
        return rows.prefetch_related(*self.prefetch)

    def get_list_filter(self, request: HttpRequest) -> tuple[Any, ...]:
        return (
            *self.list_filter,
            *(self.filters_within_tenant if "tenant__id__exact" in request.GET else ()),
        )

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        if not search_term:
            return queryset, False
        try:
            if (named := queryset.filter(pk=search_term.strip())).exists():
                return named, False
        except ValueError, ValidationError:
            pass
        first = queryset.order_by(f"-{self.opts.pk.attname}").values("pk")[:SEARCHED_ROWS]
        window = self.get_queryset(request).filter(pk__in=first).order_by(*queryset.query.order_by)
        found: tuple[QuerySet[Any], bool] = super().get_search_results(request, window, search_term)
        return found
