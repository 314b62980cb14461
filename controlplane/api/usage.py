"""The roll-ups of use, and backends' health."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantEndpoint, TenantViewSet
from controlplane.api.pagination import Cursor
from controlplane.usage.counting import MAX_NAME_LENGTH
from controlplane.usage.figures import MAX_DAYS
from controlplane.usage.health import REMEMBERED, Health, Status, health_of, watched_backends
from controlplane.usage.report import (
    DEFAULT_DAYS,
    GROUPINGS,
    NAMED,
    Group,
    Question,
    Report,
)
from controlplane.visibility import own_subject
from tenants.models import Backend
from tenants.roles import Permission

_QUESTION = [
    OpenApiParameter("by", str, enum=GROUPINGS, default="day"),
    OpenApiParameter(
        "since",
        OpenApiTypes.DATE,
        description=f"The first day, in UTC. A range has {DEFAULT_DAYS} days, or at most {MAX_DAYS}.",
    ),
    OpenApiParameter("until", OpenApiTypes.DATE, description="The last day. Today by default."),
    *(
        OpenApiParameter(
            name,
            {"type": "string", "maxLength": MAX_NAME_LENGTH},
            description=f"Only this {name}. It needs `by=day`, and no other name.",
        )
        for name in NAMED
    ),
]


def _figure(name: str, help_text: str | None = None, *, allow_null: bool = False) -> serializers.IntegerField:
    return serializers.IntegerField(source=f"figures.{name}", help_text=help_text, allow_null=allow_null)


class UsageGroupSerializer(serializers.Serializer[Group]):
    group = serializers.CharField(
        source="name", help_text="A day or a name. Empty for calls that named none, or one too many in a day."
    )
    model_calls = _figure("model_calls")
    tool_calls = _figure("tool_calls")
    refusals = _figure("refusals", "Refused calls and blocked tools, which count as no call.")
    errors = _figure("errors", "Calls whose last attempt failed.")  # type: ignore[assignment]
    input_tokens = _figure("input_tokens")
    cached_input_tokens = _figure("cached_input_tokens")
    cache_write_tokens = _figure("cache_write_tokens")
    output_tokens = _figure("output_tokens")
    cost_usd_nanos = _figure("cost_usd_nanos")
    estimated = _figure("estimated", "How many attempts' usage is an estimate.")
    unpriced = _figure("unpriced", "How many attempts had no known price, and so are not in the cost.")
    p50_ms = _figure("p50_ms", "Of completed model calls, or for a tool of its own calls.", allow_null=True)
    p95_ms = _figure("p95_ms", allow_null=True)


class Usage(TenantEndpoint):
    """Spend, tokens, calls, refusals, errors and latency, by day, agent, model or tool."""

    permission = Permission.SEE_OWN_USE
    serializer_class = UsageGroupSerializer
    pagination_class = Cursor
    file_actions = ("csv",)

    def query_parameters(self) -> tuple[str, ...]:
        return (*Question.base_fields, *(Cursor.parameters if self.action == "list" else ()))

    @extend_schema(parameters=_QUESTION)
    def list(self, request: Request, **path: str) -> Response:
        """Days newest first, and names costliest first. Those with no use are left out."""
        cursor, report = Cursor(), self._report()
        groups = cursor.paginate(request, lambda size: report.page(request, size))
        return cursor.get_paginated_response(self.get_serializer(groups, many=True).data)

    @extend_schema(parameters=_QUESTION, responses={(200, "text/csv"): OpenApiTypes.STR})
    @action(detail=False)
    def csv(self, request: Request, **path: str) -> HttpResponse:
        """Every group, as CSV that is safe to open in a spreadsheet."""
        return self._report().as_csv()

    def _report(self) -> Report:
        question = Question(self.request.query_params)
        if not question.is_valid():
            raise ValidationError(question.errors.as_data())
        return Report(self.tenant, own_subject(self.actor, self.tenant), question)


class BackendStatusSerializer(serializers.Serializer[Health]):
    name = serializers.CharField()
    kind = serializers.CharField()
    status = serializers.ChoiceField(Status.choices)
    problem = serializers.CharField(help_text="Empty unless it is down or degraded.")
    recent_attempts = serializers.IntegerField(help_text=f"Its last ones, at most {REMEMBERED}.")
    recent_faults = serializers.IntegerField(help_text="How many of those the backend failed.")
    last_call_at = serializers.DateTimeField(allow_null=True)

    def to_representation(self, instance: Any) -> dict[str, Any]:
        return super().to_representation(health_of(instance))


class BackendHealths(TenantViewSet):
    """How each model backend and tool backend has answered of late."""

    model = Backend
    permission = Permission.READ_CONFIG
    serializer_class = BackendStatusSerializer
    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "str"

    def rows(self) -> QuerySet[Backend]:
        return watched_backends(self.tenant)
