"""The filters of the configuration lists. A resource that names no filters of its own gets its model's."""

from typing import Any

from django.db.models import Model, QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema_field

from tenants.models import (
    Agent,
    Backend,
    BackendKind,
    Issuer,
    Member,
    ModelRoute,
    Policy,
    RestKey,
    SigningKey,
)
from tenants.policies.kinds import KINDS
from tenants.roles import REST_KEY_ROLES, Role


@extend_schema_field(bool)
class FlagFilter(ChoiceFilter):  # type: ignore[misc]
    """django-filter's own takes a mistyped value for none, and so answers with everything."""

    def __init__(self, field_name: str | None = None, **options: Any) -> None:
        super().__init__(field_name, **options)
        self.extra["choices"] = [("true", "true"), ("false", "false")]

    def filter(self, rows: QuerySet[Any], value: str) -> Any:
        return super().filter(rows, value == "true") if value else rows


class NamedFilter(FilterSet):  # type: ignore[misc]
    search = CharFilter("name", lookup_expr="icontains", max_length=256, help_text="Part of the name.")


class BackendFilter(NamedFilter):
    kind = ChoiceFilter(choices=BackendKind.choices)


class ModelFilter(NamedFilter):
    backend = CharFilter("targets__backend__name", distinct=True, help_text="A backend that it targets.")


class AgentFilter(NamedFilter):
    team = CharFilter()
    backend = CharFilter("backends__name", help_text="A tool backend that it may use.")


class PolicyFilter(NamedFilter):
    kind = ChoiceFilter(choices=[(kind, kind) for kind in KINDS])
    mode = ChoiceFilter(choices=Policy.Mode.choices)


class IssuerFilter(NamedFilter):
    issuer = CharFilter()
    use = ChoiceFilter(choices=Issuer.Use.choices)


class MemberFilter(FilterSet):  # type: ignore[misc]
    search = CharFilter(
        "user__email", lookup_expr="icontains", max_length=256, help_text="Part of the email address."
    )
    role = ChoiceFilter(choices=Role.choices)


class RestKeyFilter(FilterSet):  # type: ignore[misc]
    role = ChoiceFilter(choices=REST_KEY_ROLES)


class SigningKeyFilter(FilterSet):  # type: ignore[misc]
    purpose = ChoiceFilter(choices=SigningKey.Purpose.choices)
    active = FlagFilter("retired_at", lookup_expr="isnull", help_text="False for the retired ones.")


FILTERS: dict[type[Model], Any] = {
    Backend: BackendFilter,
    ModelRoute: ModelFilter,
    Agent: AgentFilter,
    Policy: PolicyFilter,
    Issuer: IssuerFilter,
    Member: MemberFilter,
    RestKey: RestKeyFilter,
    SigningKey: SigningKeyFilter,
}
