"""The base of a page that lists evidence through a filter."""

from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.errors import bad_query
from controlplane.dashboard.filters import ListFilter
from controlplane.dashboard.paging import Page


class FilteredList(TenantView):
    template: ClassVar[str]
    filter: ClassVar[type[ListFilter]]

    def get(self, request: HttpRequest) -> HttpResponse:
        try:
            filters = self.filter(request, self.actor, self.tenant)
            page = filters.page()
        except ValidationError as error:
            raise bad_query(error.message_dict) from None
        return self.page(
            self.template, page=page, chosen=filters.chosen, is_filtered=filters.is_used, **self.context(page)
        )

    def context(self, page: Page) -> dict[str, Any]:
        return {}
