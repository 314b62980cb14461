"""Paging by a key, newest first or by name, for pages and REST. No page counts rows or skips over them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import BadRequest, ValidationError
from django.db import connection
from django.db.models import Case, F, Model, Q, QuerySet, When
from django.http import HttpRequest

from tenants.models import Tenant
from tenants.scoping import TenantScoped

PAGE_SIZE = 50
SCANNED_ROWS = 2000
FIRST_ID, LAST_ID = UUID(int=0), UUID(int=2**128 - 1)


class Page(NamedTuple):
    rows: list[Any]
    # The path and query of the next page, if there is one.
    next: str | None
    # Set if the page is short only because its scan stopped there.
    searched_to: datetime | None = None
    is_newest_first: bool = True


class BadCursor(ValidationError, BadRequest):
    """REST answers it as an invalid field, and a page as a bad request."""

    def __init__(self) -> None:
        super().__init__({"cursor": "This is not a cursor of this list."})

    def __str__(self) -> str:
        return self.messages[0]


@dataclass
class Scan:
    """A search of rows with UUIDv7 keys, of which a page reads a bounded number however few match."""

    # What one index gives in order, from `scanned`.
    rows: QuerySet[Any]
    # The keys from `first` up to but not including `end`.
    first: UUID = FIRST_ID
    end: UUID = LAST_ID
    # What must be tested row by row.
    wanted: Q = field(default_factory=Q)
    # A match that was looked up by its key. It leads the first page, however old it is.
    known: Model | None = None


def scanned(model: type[TenantScoped], tenant: Tenant) -> QuerySet[Any]:
    """A tenant's rows, for a Scan. No tenant has the id 0.

    Given one id, PostgreSQL drops the tenant from the ordering. It may then walk the primary key instead of
    the tenant's index, past every row of the busier tenants and agents that came later.
    """
    return model.unscoped.filter(Q(tenant__in=[tenant.pk, 0])).order_by("-tenant_id")


def of_agent(rows: QuerySet[Any], agent_id: int) -> QuerySet[Any]:
    """Narrows what `scanned` gave, in an order that only the agent's index has. No agent has the id -1.

    Given one id and a range of keys, SQLite rates the tenant's index as highly as the agent's. Given two,
    PostgreSQL before 17 would sort.
    """
    ids = [agent_id, -1] if connection.vendor == "sqlite" else [agent_id]
    return rows.filter(agent__in=ids).order_by("-tenant_id", "-agent_id")


def read_page(request: HttpRequest, rows: QuerySet[Any], size: int = PAGE_SIZE) -> Page:
    if cursor := request.GET.get("cursor"):
        try:
            rows = rows.filter(**{f"{_key(rows)}__lt": cursor})
        except ValueError, ValidationError:
            raise BadCursor from None
    found = list(rows.order_by(f"-{_key(rows)}")[: size + 1])
    return Page(found[:size], page_at(request, found[size - 1].pk) if len(found) > size else None)


def read_by_name(request: HttpRequest, rows: QuerySet[Any], name: str = "name") -> Page:
    """`name` is a column that no two of the rows share."""
    rows = rows.annotate(cursor=F(name)).order_by("cursor")
    found = list(rows.filter(cursor__gt=request.GET.get("cursor", ""))[: PAGE_SIZE + 1])
    following = page_at(request, found[PAGE_SIZE - 1].cursor) if len(found) > PAGE_SIZE else None
    return Page(found[:PAGE_SIZE], following, is_newest_first=False)


def scan_page(request: HttpRequest, scan: Scan, size: int = PAGE_SIZE) -> Page:
    cursor = request.GET.get("cursor")
    try:
        end = min(scan.end, UUID(cursor)) if cursor else scan.end
    except ValueError:
        raise BadCursor from None
    # Only one bound on each side: of two, SQLite may search by the looser.
    rows = scan.rows.filter(pk__lt=end).order_by(*scan.rows.query.order_by, f"-{_key(scan.rows)}")
    oldest = None
    if scan.wanted:
        edge = rows.filter(pk__gte=scan.first).values_list("pk", flat=True)[SCANNED_ROWS - 1 :][:2]
        oldest = edge[0] if len(edge) == 2 else None
        wanted = scan.wanted & ~Q(pk=scan.known.pk) if scan.known else scan.wanted
        # Inside CASE, the conditions cannot tempt the planner to another index, where the range may be vast.
        rows = rows.filter(Case(When(wanted, then=True), default=False))
    found = [scan.known] if scan.known and not cursor else []
    found += rows.filter(pk__gte=oldest or scan.first)[: size + 1]
    if len(found) > size:
        last = found[size - 1]
        return Page(found[:size], page_at(request, end if last is scan.known else last.pk))
    if oldest:
        return Page(found, page_at(request, oldest), datetime.fromtimestamp((oldest.int >> 80) / 1000, UTC))
    return Page(found, None)


def page_at(request: HttpRequest, cursor: object) -> str:
    query = request.GET.copy()
    query["cursor"] = str(cursor)
    return f"{request.path}?{query.urlencode()}"


def _key(rows: QuerySet[Any]) -> str:
    # The column itself: ordering by a key that is also a relation would join its table.
    return str(rows.model._meta.pk.attname)
