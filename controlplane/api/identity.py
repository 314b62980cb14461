"""Issuers and revocations."""

import json
from collections.abc import Mapping
from typing import Any

from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers

from controlplane.api.base import ConfigViewSet, NamedViewSet
from controlplane.api.fields import Flag, OneOf, StrictSerializer, Text, WholeNumber
from controlplane.api.keys import Scopes
from gateway.identity.revocations import describe
from tenants.actions.editing import Edit
from tenants.actions.issuers import retire_issuer, save_issuer
from tenants.actions.revocations import revoke
from tenants.models import Issuer, Revocation

MAX_AGENTS = 256


def _help(setting: str) -> str:
    return str(getattr(Issuer._meta.get_field(setting), "help_text", ""))


def _optional_text(setting: str) -> Text:
    return Text(required=False, allow_blank=True, help_text=_help(setting))


class AgentNames(serializers.ListField):
    child = Text()

    def get_attribute(self, instance: Issuer) -> list[str]:
        return [agent.name for agent in instance.active_agents()]


class JsonObject(serializers.DictField):
    def to_internal_value(self, data: Any) -> Any:
        # The parser reads fractions as decimals, which a JSON column does not take.
        return json.loads(json.dumps(super().to_internal_value(data), default=str))


class IssuerSerializer(StrictSerializer):
    name = Text()
    issuer = Text(help_text=_help("issuer"))
    audience = Text(help_text=_help("audience"))
    agents = AgentNames(max_length=MAX_AGENTS, help_text=_help("agents"))
    use = OneOf(Issuer.Use.choices, required=False)
    jwks_url = _optional_text("jwks_url")
    jwks = JsonObject(required=False, allow_null=True, help_text=_help("jwks"))
    scopes = Scopes()
    required_claims = JsonObject(required=False, help_text=_help("required_claims"))
    agent_claim = _optional_text("agent_claim")
    subject_claim = _optional_text("subject_claim")
    instance_claim = _optional_text("instance_claim")
    scope_claim = _optional_text("scope_claim")
    team_claim = _optional_text("team_claim")
    qualify_subjects = Flag(required=False, help_text=_help("qualify_subjects"))
    created_at = serializers.DateTimeField(read_only=True)


class Issuers(NamedViewSet):
    """The identity providers whose JWTs are trusted. Narrowing one ends the tokens that came of it."""

    model = Issuer
    serializer_class = IssuerSerializer
    prefetch = ("agents",)

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Issuer:
        return save_issuer(edit, **values)

    def remove(self, edit: Edit, target: Issuer) -> None:
        retire_issuer(edit, target)


class NewRevocationSerializer(StrictSerializer):
    """Give exactly one of key, token, instance, subject and agent."""

    key = WholeNumber(required=False, help_text="An agent key's id.")
    token = Text(required=False, help_text="A token's id, which is its jti.")
    instance = Text(required=False)
    subject = Text(required=False)
    agent = Text(required=False)
    reason = Text(required=False, allow_blank=True, help_text="For your own records.")


class RevocationSerializer(serializers.Serializer[Revocation]):
    id = serializers.IntegerField()
    kind = serializers.CharField(help_text=f"One of: {', '.join(Revocation.Kind.values)}.")
    target = serializers.CharField(help_text="An id or name. A subject appears as a keyed digest.")
    keys = serializers.ListField(child=serializers.IntegerField(), help_text="The keys that fell with it.")
    by = serializers.CharField()
    reason = serializers.CharField()
    created_at = serializers.DateTimeField()
    receipt = serializers.DictField(help_text="The signed DSSE envelope.")

    def to_representation(self, instance: Revocation) -> dict[str, Any]:
        return describe(instance)


class RevocationFilter(FilterSet):  # type: ignore[misc]
    kind = ChoiceFilter(choices=Revocation.Kind.choices)
    target = CharFilter()


@extend_schema_view(
    create=extend_schema(request=NewRevocationSerializer, responses={201: RevocationSerializer})
)
class Revocations(ConfigViewSet):
    """Every revocation, with its receipt. None can be changed or taken back."""

    model = Revocation
    serializer_class = RevocationSerializer
    filterset_class = RevocationFilter
    lookup_value_converter = "int"
    http_method_names = ["get", "head", "post"]

    def get_serializer_class(self) -> Any:
        return NewRevocationSerializer if self.action == "create" else RevocationSerializer

    def add(self, edit: Edit, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return describe(revoke(edit, **values))
