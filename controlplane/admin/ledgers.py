"""Ledgers and alerts, read-only."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from controlplane.admin.evidence import EvidenceAdmin
from controlplane.ledgers import spent_now
from gateway.ledgers.meters import in_words
from gateway.models import Alert, Ledger
from tenants.models import Policy


class PolicyFilter(admin.SimpleListFilter):
    """By name, among the kinds that count."""

    title = parameter_name = "policy"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        counting = Policy.unscoped.filter(kind__in=("budget", "rate"))
        return list(counting.order_by("name").values_list("name", "name").distinct())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        path = "policy__name" if queryset.model is Ledger else "ledger__policy__name"
        return queryset.filter(**{path: self.value()}) if self.value() else queryset


class _CountAdmin(EvidenceAdmin):
    list_filter = ("tenant", PolicyFilter)
    view_on_site: Any = False


class LedgerAdmin(_CountAdmin):
    list_display = ("policy_name", "tenant", "holder", "period", "amount_spent", "amount_held", "last_cap")
    fields = readonly_fields = ("name", "meter", *list_display)
    prefetch = ("tenant", "policy")
    search_fields = ("name",)

    @admin.display(description="policy")
    def policy_name(self, ledger: Ledger) -> str:
        return f"{ledger.policy} (removed)" if ledger.policy.retired_at else ledger.policy.name

    @admin.display(description="spent")
    def amount_spent(self, ledger: Ledger) -> str:
        return in_words(ledger.meter, spent_now(ledger))

    @admin.display(description="held")
    def amount_held(self, ledger: Ledger) -> str:
        return in_words(ledger.meter, ledger.held)

    @admin.display(description="cap at the last call")
    def last_cap(self, ledger: Ledger) -> str:
        return in_words(ledger.meter, ledger.cap)


class AlertAdmin(_CountAdmin):
    list_display = ("time", "tenant", "policy", "holder", "period", "threshold", "amount_spent")
    fields = readonly_fields = (*list_display, "ledger")
    prefetch = ("tenant", "ledger__policy")
    search_fields = ("ledger__name",)

    def policy(self, alert: Alert) -> str:
        return alert.ledger.policy.name

    def holder(self, alert: Alert) -> str:
        return alert.ledger.holder

    def period(self, alert: Alert) -> str:
        return alert.ledger.period

    def threshold(self, alert: Alert) -> str:
        return f"{alert.percent}% of {in_words(alert.ledger.meter, alert.cap)}"

    @admin.display(description="spent")
    def amount_spent(self, alert: Alert) -> str:
        return in_words(alert.ledger.meter, alert.spent)
