"""Newest-first paging by primary key, for pages and REST. No page counts rows or skips over them."""

from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest

PAGE_SIZE = 50


class Page(NamedTuple):
    rows: list[Model]
    # The path and query of the next page, if there is one.
    next: str | None


def read_page(request: HttpRequest, rows: QuerySet[Model], size: int = PAGE_SIZE) -> Page:
    # The column itself: ordering by a key that is also a relation would join its table.
    key = rows.model._meta.pk.attname
    if cursor := request.GET.get("cursor"):
        try:
            rows = rows.filter(**{f"{key}__lt": cursor})
        except (ValueError, ValidationError):
            raise ValidationError({"cursor": "This is not a cursor of this list."}) from None
    found = list(rows.order_by(f"-{key}")[: size + 1])
    if len(found) <= size:
        return Page(found, None)
    query = request.GET.copy()
    query["cursor"] = str(found[size - 1].pk)
    return Page(found[:size], f"{request.path}?{query.urlencode()}")
