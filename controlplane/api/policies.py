"""Policies, in the flat shape of the config file."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from rest_framework import serializers

from controlplane.api.base import NamedViewSet
from controlplane.api.fields import OneOf, Text
from tenants.actions.editing import Edit
from tenants.actions.policies import MAX_AGENT_PATTERNS, refuse_other_kind, retire_policy, save_policy
from tenants.models import Policy
from tenants.policies.kinds import KINDS, read_spec
from tenants.policies.shapes import given_fields


class PolicySerializer(serializers.Serializer[Any]):
    name = Text()
    kind = OneOf(list(KINDS))
    mode = OneOf(Policy.Mode.values, required=False)
    agents = serializers.ListField(child=Text(), required=False, max_length=MAX_AGENT_PATTERNS)
    created_at = serializers.DateTimeField(read_only=True)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        """Every other field is the spec's, which the action reads."""
        spec = {name: value for name, value in data.items() if name not in self.fields}
        return {**super().to_internal_value(data), "spec": spec}

    def to_representation(self, policy: Policy) -> dict[str, Any]:
        spec = given_fields(read_spec(policy.kind, policy.spec), with_defaults=True)
        return {**super().to_representation(policy), **exact_numbers(spec)}


def exact_numbers(value: Any) -> Any:
    """Amounts become JSON numbers, or strings where a double would lose a digit."""
    if isinstance(value, dict):
        return {key: exact_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(exact_numbers, value))
    if not isinstance(value, Decimal):
        return value
    if value == int(value):
        return int(value)
    return float(value) if Decimal(str(float(value))) == value else f"{value:f}"


class Policies(NamedViewSet):
    """The limits and rules that bind the tenant's agents."""

    model = Policy
    serializer_class = PolicySerializer

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Policy:
        if self.action == "partial_update":
            # Before the stored fields are judged by the other kind's spec.
            refuse_other_kind(self.get_object(), values["kind"])
        return save_policy(edit, **values)

    def remove(self, edit: Edit, target: Policy) -> None:
        retire_policy(edit, target)


VIEWSETS: dict[str, Any] = {"policies": Policies}
