"""What budgets and rates have counted, and the alerts that budgets have raised."""

from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Left
from django_filters import CharFilter, FilterSet
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from controlplane.api.base import TenantViewSet
from controlplane.api.fields import AMOUNT_SCHEMA, exact_numbers
from controlplane.ledgers import spent_now
from gateway.ledgers.meters import in_units
from gateway.models import Alert, Ledger
from tenants.models import Policy, subject_key
from tenants.roles import Permission

_METER = "usd, tokens, turns, tool_calls, tool:{pattern}, payout:{name}, requests or concurrent."
_HOLDER = "tenant, team:{name}, agent:{name}, subject:{digest} or session:{agent}:{digest}:{name}."


@extend_schema_field(AMOUNT_SCHEMA)
class Amount(serializers.ReadOnlyField):
    """In the meter's own unit, as a policy writes its caps."""

    def get_attribute(self, instance: Ledger | Alert) -> Any:
        meter = instance.meter if isinstance(instance, Ledger) else instance.ledger.meter
        return exact_numbers(in_units(meter, self.amount(instance)))

    def amount(self, instance: Any) -> int:
        return int(getattr(instance, str(self.field_name)))


class Spent(Amount):
    def amount(self, instance: Any) -> int:
        return spent_now(instance)


class Remaining(Amount):
    def amount(self, instance: Any) -> int:
        return max(int(instance.cap - instance.held) - spent_now(instance), 0)


class LedgerSerializer(serializers.Serializer[Ledger]):
    name = serializers.CharField(help_text="As events name it.")
    policy = serializers.CharField(source="policy.name")
    policy_retired_at = serializers.DateTimeField(source="policy.retired_at", allow_null=True)
    meter = serializers.CharField(help_text=_METER)
    holder = serializers.CharField(help_text=_HOLDER)
    period = serializers.CharField(help_text="Such as 2030-01-31, 2030-W05 or total. For a rate, its window.")
    cap = Amount(help_text="As it stood for the last call, with any override and top-ups.")
    spent = Spent()
    held = Amount(help_text="Set aside for running calls.")
    remaining = Remaining(help_text="The cap, less what is spent and held.")


class LedgerFilter(FilterSet):  # type: ignore[misc]
    policy = CharFilter(method="by_policy", help_text="The policy's name.")
    meter = CharFilter()
    holder = CharFilter()
    period = CharFilter()
    subject = CharFilter(
        method="by_subject", help_text="A subject's name, which ledgers hold only as a digest."
    )

    def by_policy(self, ledgers: QuerySet[Ledger], field: str, name: str) -> QuerySet[Ledger]:
        if connection.vendor == "sqlite":
            # It would walk all the tenant's names. PostgreSQL's collation may not keep these together.
            ledgers = ledgers.filter(name__range=(f"{name}#", f"{name}$"))
        # By id, so that PostgreSQL can tell a policy with few ledgers from one with many.
        named = Policy.of(self.request.auth.tenant).filter(name=name)
        return ledgers.filter(policy__in=list(named.values_list("pk", flat=True)))

    def by_subject(self, ledgers: QuerySet[Ledger], field: str, name: str) -> QuerySet[Ledger]:
        return ledgers.filter(holder=f"subject:{subject_key(self.request.auth.tenant.journal_key(), name)}")


class Ledgers(TenantViewSet):
    """One holder's count of one meter of a budget or rate, in one period."""

    model = Ledger
    permission = Permission.READ_EVIDENCE
    serializer_class = LedgerSerializer
    filterset_class = LedgerFilter
    prefetch = ("policy",)
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "path"


class AlertSerializer(serializers.Serializer[Alert]):
    id = serializers.IntegerField()
    time = serializers.DateTimeField()
    ledger = serializers.CharField(source="ledger_id")
    policy = serializers.CharField(source="ledger.policy.name")
    meter = serializers.CharField(source="ledger.meter", help_text=_METER)
    holder = serializers.CharField(source="ledger.holder", help_text=_HOLDER)
    period = serializers.CharField(source="ledger.period")
    percent = serializers.IntegerField(help_text="The threshold that was reached.")
    cap = Amount()
    spent = Amount()


class AlertFilter(FilterSet):  # type: ignore[misc]
    """With no join, which would look up the ledger of each of the tenant's alerts."""

    policy = CharFilter(method="by_policy", help_text="The policy's name.")
    holder = CharFilter(method="by_holder")

    def by_policy(self, alerts: QuerySet[Alert], field: str, name: str) -> QuerySet[Alert]:
        # A ledger's name starts with its policy's.
        return alerts.alias(start=Left("ledger", len(name) + 1)).filter(start=f"{name}#")

    def by_holder(self, alerts: QuerySet[Alert], field: str, holder: str) -> QuerySet[Alert]:
        ledgers = Ledger.of(self.request.auth.tenant).filter(holder=holder)
        return alerts.filter(id__in=Alert.unscoped.filter(ledger__in=ledgers).values("id"))


class Alerts(TenantViewSet):
    """Each time that a budget reached one of its thresholds."""

    model = Alert
    permission = Permission.READ_EVIDENCE
    serializer_class = AlertSerializer
    filterset_class = AlertFilter
    prefetch = ("ledger__policy",)
    lookup_value_converter = "int"
