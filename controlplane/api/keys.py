"""Agent keys, REST keys and signing keys."""

from collections.abc import Mapping
from typing import Any

from django_filters import CharFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers

from controlplane.api.base import ConfigViewSet, TenantViewSet
from controlplane.api.fields import OneOf, StrictSerializer, Text
from tenants.actions.editing import Edit
from tenants.actions.keys import create_agent_key, create_rest_key, revoke_key
from tenants.keys import MAX_SCOPES
from tenants.models import AgentKey, Key, RestKey, SigningKey
from tenants.roles import REST_KEY_ROLES, Permission


class KeySerializer(StrictSerializer):
    id = serializers.IntegerField(read_only=True)
    hint = serializers.CharField(read_only=True, help_text="The key's first and last characters.")
    created_at = serializers.DateTimeField(read_only=True)


class AgentKeySerializer(KeySerializer):
    agent = Text()
    subject = Text(required=False, allow_blank=True, help_text="Whom calls with this key are made for.")
    scopes = serializers.ListField(
        child=Text(), required=False, max_length=MAX_SCOPES, help_text="A * matches any run of characters."
    )


class RestKeySerializer(KeySerializer):
    role = OneOf(REST_KEY_ROLES)


class SecretSerializer(serializers.Serializer[Any]):
    key = serializers.CharField(read_only=True, help_text="The secret. No other response holds it.")


class NewAgentKeySerializer(SecretSerializer, AgentKeySerializer):
    pass


class NewRestKeySerializer(SecretSerializer, RestKeySerializer):
    pass


class KeyViewSet(ConfigViewSet):
    lookup_value_converter = "int"

    def issue(self, edit: Edit, values: Mapping[str, Any]) -> tuple[Key, str]:
        raise NotImplementedError

    def add(self, edit: Edit, values: Mapping[str, Any]) -> Mapping[str, Any]:
        key, secret = self.issue(edit, values)
        return {**self.get_serializer(key).data, "key": secret}

    def remove(self, edit: Edit, target: Key) -> None:
        revoke_key(edit, target)


class AgentKeyFilter(FilterSet):  # type: ignore[misc]
    agent = CharFilter("agent__name")


@extend_schema_view(create=extend_schema(responses={201: NewAgentKeySerializer}))
class AgentKeys(KeyViewSet):
    """What agents present to the gateway. Deleting one revokes it."""

    model = AgentKey
    serializer_class = AgentKeySerializer
    filterset_class = AgentKeyFilter
    prefetch = ("agent",)

    def issue(self, edit: Edit, values: Mapping[str, Any]) -> tuple[AgentKey, str]:
        return create_agent_key(edit, **values)


@extend_schema_view(create=extend_schema(responses={201: NewRestKeySerializer}))
class RestKeys(KeyViewSet):
    """What scripts present to this API. Deleting one revokes it."""

    model = RestKey
    serializer_class = RestKeySerializer

    def issue(self, edit: Edit, values: Mapping[str, Any]) -> tuple[RestKey, str]:
        return create_rest_key(edit, **values)


class SigningKeySerializer(serializers.ModelSerializer[SigningKey]):
    class Meta:
        model = SigningKey
        fields = read_only_fields = ("kid", "purpose", "public_key", "created_at", "retired_at")


class SigningKeys(TenantViewSet):
    """The public halves of the tenant's Ed25519 keys, retired ones included."""

    model = SigningKey
    permission = Permission.READ_EVIDENCE
    serializer_class = SigningKeySerializer
    lookup_field = lookup_url_kwarg = "kid"
    lookup_value_converter = "str"
