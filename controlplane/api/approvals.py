"""Requests for a person's approval. Only people decide them, but an admin's key can withdraw one."""

from typing import Any

from django.db.models import Q, QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_field
from msgspec.json import decode
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantViewSet
from controlplane.api.errors import ApiError
from controlplane.content_reads import Via, log_read
from gateway.journal.leases import database_now
from gateway.mcp.approvals import deciding
from gateway.mcp.approvals.details import open_details
from gateway.mcp.approvals.requests import EXPIRED, STATUSES, VOID, with_status
from gateway.mcp.tables import UNSPENT, Approval
from tenants.models import Agent, Policy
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
    withdrawn_by = serializers.CharField(help_text="A member or a REST key. Empty unless it was withdrawn.")

    @extend_schema_field({"type": "object", "nullable": True, "additionalProperties": {}})
    def get_call(self, row: Approval) -> dict[str, Any] | None:
        may_read = self.context["view"].actor.may(Permission.READ_CONTENT, row.tenant_id)
        if not (details := may_read and open_details(row)):
            return None
        shown = details.arguments
        return {"subject": details.subject, "arguments": decode(shown.text), "redacted": shown.is_redacted}


class ApprovalFilter(FilterSet):  # type: ignore[misc]
    status = ChoiceFilter(choices=[(status, status) for status in STATUSES], method="by_status")
    agent = CharFilter(method="by_name", help_text="The agent's name.")
    policy = CharFilter(method="by_name", help_text="The policy's name.")

    def by_status(self, rows: QuerySet[Any], field: str, status: str) -> QuerySet[Any]:
        # The status is computed, so the stored columns come first, for the indexes.
        stored = UNSPENT if status in (EXPIRED, VOID) else Q(state=status)
        if status in (Approval.State.PENDING, Approval.State.APPROVED, VOID):
            live = Approval.of(self.request.auth.tenant).filter(stored, expires_at__gt=database_now())
            stored = Q(id__in=live.values("id"))
        rows = rows.filter(stored)
        return rows.filter(status=status)

    def by_name(self, rows: QuerySet[Any], field: str, name: str) -> QuerySet[Any]:
        named = (Agent if field == "agent" else Policy).of(self.request.auth.tenant).filter(name=name)
        return rows.filter(**{f"{field}__in": list(named.values_list("pk", flat=True))})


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

    def get_serializer(self, *args: Any, **options: Any) -> Any:
        if args and self.actor.may(Permission.READ_CONTENT, self.tenant.pk):
            ids = [row.id for row in (args[0] if options.get("many") else args) if row.sealed is not None]
            if ids:
                which = ids[0] if len(ids) == 1 else f"{len(ids)} requests, from {ids[-1]} to {ids[0]}"
                log_read(self.actor, self.tenant, None, Via.APPROVAL, which)
        return super().get_serializer(*args, **options)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, **path: str) -> Response:
        """Take back an approval that is still unused. The same call then asks again."""
        try:
            deciding.withdraw(self.actor, self.get_object())
        except deciding.NotWithdrawable as error:
            raise ApiError(409, "not_withdrawable", str(error)) from None
        return Response(self.get_serializer(self.get_object()).data)
