"""Policies, in the flat shape of the config file."""

from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api import spec_schemas  # noqa: F401 (drf-spectacular finds its extensions once imported)
from controlplane.api.base import NamedViewSet
from controlplane.api.fields import OneOf, Text, exact_numbers
from tenants.actions.editing import Edit, editing
from tenants.actions.policies import (
    MAX_AGENT_PATTERNS,
    add_top_up,
    refuse_other_kind,
    retire_policy,
    save_policy,
)
from tenants.models import Policy
from tenants.policies.kinds import KINDS, read_spec
from tenants.policies.shapes import given_fields


class PolicySerializer(serializers.Serializer[Any]):
    name = Text()
    kind = OneOf(list(KINDS))
    mode = OneOf(Policy.Mode.values, required=False)
    agents = serializers.ListField(
        child=Text(),
        required=False,
        max_length=MAX_AGENT_PATTERNS,
        help_text="Names or patterns. Empty for every agent.",
    )
    created_at = serializers.DateTimeField(read_only=True)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        """Every other field is the spec's, which the action reads."""
        spec = {name: value for name, value in data.items() if name not in self.fields}
        return {**super().to_internal_value(data), "spec": spec}

    def to_representation(self, policy: Policy) -> dict[str, Any]:
        spec = given_fields(read_spec(policy.kind, policy.spec), with_defaults=True)
        return {**super().to_representation(policy), **exact_numbers(spec)}


class TopUpSerializer(serializers.Serializer[Any]):
    """Only names the top-up's spec in the schema."""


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

    @extend_schema(request=TopUpSerializer, responses={201: PolicySerializer})
    @action(detail=True, methods=["post"], url_path="top-ups")
    def top_ups(self, request: Request, **path: str) -> Response:
        """Add one top-up to a budget, whatever others change meanwhile. Expired ones are dropped."""
        fields = self.body()
        with editing(self.actor, self.tenant) as edit:
            return Response(self.get_serializer(add_top_up(edit, self.get_object(), fields)).data, status=201)
