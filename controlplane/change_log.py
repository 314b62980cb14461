"""Finds changes in a tenant's log, for pages and REST."""

from datetime import UTC, date, datetime, time

from django.db.models import QuerySet
from django_filters import CharFilter, DateFilter, FilterSet

from tenants.models import Change, Configured, Tenant


class ChangeFilter(FilterSet):  # type: ignore[misc]
    kind = CharFilter(max_length=32, help_text="Such as backend, policy or agent key.")
    name = CharFilter(max_length=300, help_text="The object's whole name.")
    search = CharFilter("name", "icontains", max_length=300, help_text="Part of the object's name.")
    actor = CharFilter("actor", "icontains", max_length=300, help_text="Part of who made the change.")
    since = DateFilter(method="from_day", help_text="The first day, in UTC.")
    until = DateFilter(method="to_day", help_text="The last day, in UTC.")

    def from_day(self, changes: QuerySet[Change], field: str, day: date) -> QuerySet[Change]:
        return changes.filter(time__gte=datetime.combine(day, time.min, UTC))

    def to_day(self, changes: QuerySet[Change], field: str, day: date) -> QuerySet[Change]:
        return changes.filter(time__lte=datetime.combine(day, time.max, UTC))


def changes_of(target: Configured) -> QuerySet[Change]:
    return Change.of(target.tenant_id).filter(kind=target.noun, name=str(target)).order_by("-id")


def log_position(tenant: Tenant) -> int:
    """Where the log ends now. Changes are written under the tenant's lock, so later ones have higher ids."""
    return Change.of(tenant).order_by("-id").values_list("id", flat=True).first() or 0


def changes_since(changes: QuerySet[Change], position: str) -> QuerySet[Change]:
    """`position` is a `log_position` as a form sent it back."""
    return changes.filter(id__gt=position) if position.isdecimal() and len(position) < 20 else changes.none()
