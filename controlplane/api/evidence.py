"""Sessions and receipts."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantViewSet
from controlplane.dashboard.downloads import bundle_file
from controlplane.dashboard.filters import SessionFilter
from gateway.journal.closing import close_session
from gateway.models import Receipt, Session
from tenants.roles import Permission


class UsageSerializer(serializers.Serializer[Session]):
    """Totals so far, with the names that a receipt gives them."""

    input_tokens = serializers.IntegerField()
    cached_input_tokens = serializers.IntegerField()
    cache_write_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cost_usd_nanos = serializers.IntegerField()
    estimated = serializers.BooleanField()
    unpriced = serializers.BooleanField()


class SessionSerializer(serializers.Serializer[Session]):
    id = serializers.UUIDField()
    name = serializers.CharField()
    one_shot = serializers.BooleanField(source="is_one_shot")
    agent = serializers.CharField()
    state = serializers.ChoiceField(Session.State.choices)
    stop_reason = serializers.CharField()
    previous_session = serializers.UUIDField(source="previous_id", allow_null=True)
    opened_at = serializers.DateTimeField()
    active_at = serializers.DateTimeField()
    events = serializers.IntegerField(source="event_count")
    model_calls = serializers.IntegerField()
    refused_calls = serializers.IntegerField()
    allowed_tool_calls = serializers.IntegerField()
    blocked_tool_calls = serializers.IntegerField()
    running_calls = serializers.IntegerField()
    usage = UsageSerializer(source="*")
    uncertain = serializers.BooleanField(help_text="Some call's outcome will never be known.")


class BundleQuery(serializers.Serializer[Any]):
    content = serializers.BooleanField(default=False, help_text="True adds prompts and replies.")


class Sessions(TenantViewSet):
    """Open and closed sessions."""

    model = Session
    permission = Permission.READ_EVIDENCE
    serializer_class = SessionSerializer
    filterset_class = SessionFilter
    prefetch = ("agent",)
    lookup_value_converter = "uuid"

    def rows(self) -> QuerySet[Session]:
        return Session.of(self.tenant).defer("histories")

    def query_parameters(self) -> tuple[str, ...]:
        return ("content",) if self.action == "bundle" else super().query_parameters()

    @extend_schema(parameters=[BundleQuery], responses={200: OpenApiTypes.OBJECT})
    @action(detail=True)
    def bundle(self, request: Request, **path: str) -> HttpResponseBase:
        """A closed session's receipt and events, for `countersign verify`."""
        query = BundleQuery(data=request.query_params.dict())
        query.is_valid(raise_exception=True)
        if content := query.validated_data["content"]:
            self.actor.require(Permission.READ_CONTENT, self.tenant.pk)
        return bundle_file(request._request, self.get_object(), content=content)

    @extend_schema(request=None, responses={200: SessionSerializer, 202: SessionSerializer})
    @action(detail=True, methods=["post"])
    def close(self, request: Request, **path: str) -> Response:
        """Close the session. 202 means that its receipt waits for calls that are still running."""
        self.actor.require(Permission.CLOSE_SESSIONS, self.tenant.pk)
        session = self.get_object()
        close_session(session)
        closed = session.state == Session.State.CLOSED
        return Response(self.get_serializer(session).data, status=200 if closed else 202)


class ReceiptSerializer(serializers.Serializer[Receipt]):
    id = serializers.UUIDField(source="session_id", help_text="A receipt has its session's id.")
    issued_at = serializers.DateTimeField()
    complete = serializers.BooleanField()
    receipt = serializers.SerializerMethodField(help_text="The signed DSSE envelope.")

    @extend_schema_field(OpenApiTypes.OBJECT)
    def get_receipt(self, receipt: Receipt) -> dict[str, Any]:
        return receipt.envelope()


class Receipts(TenantViewSet):
    """The signed receipts of closed sessions."""

    model = Receipt
    permission = Permission.READ_EVIDENCE
    serializer_class = ReceiptSerializer
    lookup_value_converter = "uuid"
