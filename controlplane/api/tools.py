"""Tool backends' health, and the versions of their tools."""

import json
from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantViewSet
from controlplane.api.filters import FlagFilter
from controlplane.tool_versions import UNACCEPTED, Status, accept, tool_backends, tool_versions, withdraw
from gateway.mcp.tables import BackendHealth, ToolVersion
from tenants.models import Backend
from tenants.roles import Permission


class HealthSerializer(serializers.Serializer[BackendHealth]):
    up = serializers.SerializerMethodField(help_text="Whether it answered when it was last asked.")
    problem = serializers.CharField(help_text="Empty while it is up.")
    since = serializers.DateTimeField()
    protocol = serializers.CharField(help_text="The revision of MCP that it speaks.")

    def get_up(self, health: BackendHealth) -> bool:
        return not health.problem


class ToolBackendSerializer(serializers.Serializer[Backend]):
    name = serializers.CharField()
    health = HealthSerializer(allow_null=True, help_text="Null until an agent has used it.")
    listed_at = serializers.DateTimeField(allow_null=True, help_text="When its tools were last recorded.")


class ToolBackends(TenantViewSet):
    """Whether each tool backend is up, and why not."""

    model = Backend
    permission = Permission.READ_CONFIG
    serializer_class = ToolBackendSerializer
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "str"

    def rows(self) -> QuerySet[Backend]:
        return tool_backends(self.tenant)


class ToolVersionSerializer(serializers.Serializer[ToolVersion]):
    id = serializers.IntegerField()
    backend = serializers.CharField(source="backend.name")
    name = serializers.CharField(help_text="The backend's own name for the tool.")
    digest = serializers.CharField(help_text="Of the whole definition, as events name it.")
    status = serializers.ChoiceField(Status.choices)
    listed = serializers.BooleanField(source="is_listed", help_text="It is in the backend's latest list.")
    withheld = serializers.SerializerMethodField(help_text="Agents can neither see nor call it.")
    definition = serializers.SerializerMethodField(help_text="As the backend gave it. Trust none of it.")
    first_seen = serializers.DateTimeField()
    last_seen = serializers.DateTimeField()

    def get_withheld(self, version: Any) -> bool:
        return version.status in UNACCEPTED and bool(version.backend.tool_settings().pin_tools)

    def get_definition(self, version: ToolVersion) -> dict[str, Any]:
        return dict(json.loads(version.definition))


class ToolVersionFilter(FilterSet):  # type: ignore[misc]
    backend = CharFilter("backend__name", help_text="The backend's name.")
    name = CharFilter()
    digest = CharFilter()
    status = ChoiceFilter(choices=Status.choices)
    listed = FlagFilter("is_listed")


class ToolVersions(TenantViewSet):
    """Each definition that a backend has given for a tool."""

    model = ToolVersion
    permission = Permission.READ_CONFIG
    serializer_class = ToolVersionSerializer
    filterset_class = ToolVersionFilter
    prefetch = ("backend",)
    lookup_value_converter = "int"

    def rows(self) -> QuerySet[ToolVersion]:
        return tool_versions(self.tenant)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def accept(self, request: Request, **path: str) -> Response:
        """Accept exactly this definition. Repeating it changes nothing."""
        accept(self.actor, self.tenant, self.rows().filter(pk=self.get_object().pk))
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, **path: str) -> Response:
        """Take back this definition's acceptance. Repeating it changes nothing."""
        withdraw(self.actor, self.tenant, self.rows().filter(pk=self.get_object().pk))
        return Response(self.get_serializer(self.get_object()).data)
