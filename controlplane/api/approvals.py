"""Requests for a person's approval. Only people decide them, so there is nothing to write."""

from typing import Any

from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema_field
from msgspec.json import decode
from rest_framework import serializers

from controlplane.api.base import TenantViewSet
from gateway.journal.leases import database_now
from gateway.mcp.approvals.details import open_details
from gateway.mcp.approvals.requests import STATUSES, with_status
from gateway.mcp.tables import Approval
from tenants.roles import Permission


class ApprovalSerializer(serializers.Serializer[Approval]):
    id = serializers.UUIDField()
    status = serializers.ChoiceField(STATUSES)
    policy = serializers.CharField()
    agent = serializers.CharField()
    tool = serializers.CharField()
    session_name = serializers.CharField(help_text="Of the call that asked first. Empty for a one-shot.")
    call = serializers.SerializerMethodField(help_text="Its subject and arguments, while they are kept.")
    asked_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(help_text="When the request, approval or denial ends.")
    decided_by = serializers.CharField(allow_null=True, help_text="A member's email address.")
    decided_at = serializers.DateTimeField(allow_null=True)
    reason = serializers.CharField()

    @extend_schema_field({"type": "object", "nullable": True, "additionalProperties": {}})
    def get_call(self, row: Approval) -> dict[str, Any] | None:
        may_read = self.context["view"].actor.may(Permission.READ_CONTENT, row.tenant_id)
        if not (details := may_read and open_details(row)):
            return None
        shown = details.arguments
        return {"subject": details.subject, "arguments": decode(shown.text), "redacted": shown.is_redacted}


class ApprovalFilter(FilterSet):  # type: ignore[misc]
    status = ChoiceFilter(choices=[(status, status) for status in STATUSES])
    agent = CharFilter("agent__name", help_text="The agent's name.")
    policy = CharFilter("policy__name", help_text="The policy's name.")


class Approvals(TenantViewSet):
    """Tool calls that wait for a person, and what came of them."""

    model = Approval
    permission = Permission.READ_EVIDENCE
    serializer_class = ApprovalSerializer
    filterset_class = ApprovalFilter
    prefetch = ("agent", "policy", "decided_by")
    lookup_value_converter = "uuid"

    def rows(self) -> QuerySet[Approval]:
        return with_status(Approval.of(self.tenant), database_now())
