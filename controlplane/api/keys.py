"""Agent keys, REST keys and signing keys."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django_filters import CharFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import ConfigViewSet, TenantViewSet
from controlplane.api.fields import OneOf, StrictSerializer, Text, WholeNumber
from controlplane.api.members import ReadContent
from tenants.actions.editing import Edit
from tenants.actions.keys import (
    DEFAULT_OVERLAP,
    MAX_OVERLAP,
    create_agent_key,
    create_rest_key,
    revoke_key,
    rotate_agent_key,
)
from tenants.keys import MAX_SCOPES
from tenants.models import AgentKey, Key, RestKey, SigningKey
from tenants.roles import REST_KEY_ROLES, Permission


class Scopes(serializers.ListField):
    child = Text()

    def __init__(self) -> None:
        super().__init__(
            required=False, max_length=MAX_SCOPES, help_text="A * matches any run of characters."
        )


class MemberOfKey(Text):
    def to_representation(self, value: Any) -> str:
        return str(value.email)


class KeySerializer(StrictSerializer):
    id = serializers.IntegerField(read_only=True)
    hint = serializers.CharField(read_only=True, help_text="The key's first and last characters.")
    created_at = serializers.DateTimeField(read_only=True)


class AgentKeySerializer(KeySerializer):
    agent = Text()
    subject = Text(required=False, allow_blank=True, help_text="Whom calls with this key are made for.")
    member = MemberOfKey(
        required=False,
        allow_null=True,
        help_text="A member's email address. The key has that subject, and ends with the membership.",
    )
    team = Text(required=False, allow_blank=True, help_text="Empty for the agent's team.")
    scopes = Scopes()
    expires_at = serializers.DateTimeField(required=False, allow_null=True)
    last_used_at = serializers.DateTimeField(
        source="use.at", read_only=True, allow_null=True, help_text="It can be a minute behind."
    )
    replaced_by = serializers.IntegerField(source="replaced_by_id", read_only=True, allow_null=True)


class RotationSerializer(StrictSerializer):
    overlap_seconds = WholeNumber(
        min_value=0,
        max_value=int(MAX_OVERLAP.total_seconds()),
        default=int(DEFAULT_OVERLAP.total_seconds()),
        help_text="How long the old key goes on working.",
    )
    expires_at = serializers.DateTimeField(
        required=False, help_text="The new key's end. By default it lives as long as the old one would have."
    )


class RestKeySerializer(KeySerializer):
    role = OneOf(REST_KEY_ROLES)
    read_content = ReadContent()
    created_by = serializers.CharField(
        read_only=True, allow_null=True, help_text="Whom it never outranks. Null if from the command line."
    )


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
    prefetch = ("agent", "member", "use")

    def issue(self, edit: Edit, values: Mapping[str, Any]) -> tuple[AgentKey, str]:
        return create_agent_key(edit, **values)

    def get_serializer_class(self) -> Any:
        return RotationSerializer if self.action == "rotate" else AgentKeySerializer

    @extend_schema(responses={201: NewAgentKeySerializer})
    @action(detail=True, methods=["post"])
    def rotate(self, request: Request, **path: str) -> Response:
        """Make a key like this one. This one expires once the overlap has passed."""
        values = self.validated(self.body(optional=True))
        overlap = timedelta(seconds=values.pop("overlap_seconds"))

        def change(edit: Edit) -> Mapping[str, Any]:
            key, secret = rotate_agent_key(edit, self.get_object(), overlap=overlap, **values)
            return {**AgentKeySerializer(key).data, "key": secret}

        return self.write(change, status=201)


@extend_schema_view(create=extend_schema(responses={201: NewRestKeySerializer}))
class RestKeys(KeyViewSet):
    """What scripts present to this API. Deleting one revokes it."""

    model = RestKey
    serializer_class = RestKeySerializer
    prefetch = ("created_by",)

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
