"""The tenant itself, and what is suspended in it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import ConfigViewSet
from controlplane.api.etags import not_modified, require_match, tag_of
from controlplane.api.fields import StrictSerializer, Text
from controlplane.api.schema import IF_MATCH, IF_NONE_MATCH, etag_header
from controlplane.tenant_addresses import addresses_of
from tenants.actions.editing import Edit, editing
from tenants.actions.suspensions import resume, suspend
from tenants.actions.tenants import rename_tenant
from tenants.models import Tenant
from tenants.suspensions import WHOLE_TENANT, Suspension


class TenantSerializer(StrictSerializer):
    slug = serializers.CharField(read_only=True)
    name = Text(max_length=200, allow_blank=True)
    suspended = serializers.BooleanField(read_only=True)
    config_version = serializers.IntegerField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)
    addresses = serializers.DictField(child=serializers.CharField(), read_only=True)


class TheTenant(ConfigViewSet):
    """The tenant that the key belongs to. Only its name can change."""

    serializer_class = TenantSerializer
    http_method_names = ["get", "head", "patch"]
    filter_backends = []

    @extend_schema(
        operation_id="tenant_retrieve", tags=["tenant"], parameters=[IF_NONE_MATCH, etag_header(200)]
    )
    def retrieve(self, request: Request, *args: Any, **path: Any) -> Response:
        response = self._show(self.tenant)
        return not_modified(request, response["ETag"]) or response

    @extend_schema(operation_id="tenant_partial_update", tags=["tenant"], parameters=[IF_MATCH])
    def partial_update(self, request: Request, **path: str) -> Response:
        changes = self.body()
        with editing(self.actor, self.tenant) as edit:
            require_match(request, _version_of(edit.tenant), "tenant")
            rename_tenant(edit, **self.validated({"name": edit.tenant.name, **changes}))
        return self._show(edit.tenant)

    def _show(self, tenant: Tenant) -> Response:
        derived = {
            "suspended": Suspension.of(tenant).filter(agent=WHOLE_TENANT).exists(),
            "addresses": addresses_of(self.request, tenant),
        }
        shown = TenantSerializer(vars(tenant) | derived).data
        return Response(shown, headers={"ETag": tag_of(_version_of(tenant), shown)})


def _version_of(tenant: Tenant) -> str:
    return hashlib.sha256(tenant.name.encode()).hexdigest()[:32]


class SuspensionSerializer(StrictSerializer):
    id = serializers.IntegerField(read_only=True)
    agent = Text(max_length=64, allow_null=True, help_text="An agent's name, or null for the whole tenant.")
    reason = Text(max_length=500, allow_blank=True, default="", help_text="Agents are not told it.")
    by = serializers.CharField(read_only=True)
    by_operator = serializers.BooleanField(read_only=True, help_text="Then only an operator can lift it.")
    created_at = serializers.DateTimeField(read_only=True)

    def to_representation(self, instance: Suspension) -> dict[str, Any]:
        return super().to_representation(instance) | {"agent": instance.agent or None}


class Suspensions(ConfigViewSet):
    """POST suspends an agent or the tenant, or answers with the suspension that stands. DELETE resumes."""

    model = Suspension
    serializer_class = SuspensionSerializer
    lookup_value_converter = "int"
    http_method_names = ["get", "head", "post", "delete"]

    def add(self, edit: Edit, values: Mapping[str, Any]) -> Mapping[str, Any]:
        suspension = suspend(edit, agent=values["agent"] or WHOLE_TENANT, reason=values["reason"])
        return dict(self.get_serializer(suspension).data)

    def remove(self, edit: Edit, target: Suspension) -> None:
        resume(edit, agent=target.agent)
