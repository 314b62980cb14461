"""Sessions and receipts."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantViewSet
from controlplane.api.pagination import Cursor
from controlplane.dashboard.downloads import bundle_file
from controlplane.dashboard.filters import ReceiptFilter, SessionFilter
from controlplane.dashboard.paging import BadCursor, Page, page_at
from gateway.journal.closing import close_session, stop_session
from gateway.journal.reading import read_event_texts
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


class EventSerializer(serializers.Serializer[Any]):
    seq = serializers.IntegerField()
    text = serializers.CharField(allow_blank=True, help_text="The exact JSON that was hashed.")
    event = serializers.DictField(allow_null=True, help_text="That text, parsed. Null if it is damaged.")


class FilteredViewSet(TenantViewSet):
    """Its filter reads each page, since it chooses the index too."""

    paginator: Cursor

    def filter_queryset(self, queryset: Any) -> Any:
        return queryset

    def paginate_queryset(self, queryset: Any) -> list[Any]:
        filters = self.filterset_class(self.request, self.actor, self.tenant)
        return self.paginator.paginate(self.request, filters.page)


class Sessions(FilteredViewSet):
    """Open and closed sessions. A page of a search may be short or empty: follow `next` until it is null."""

    model = Session
    permission = Permission.READ_EVIDENCE
    serializer_class = SessionSerializer
    filterset_class = SessionFilter
    prefetch = ("agent",)
    lookup_value_converter = "uuid"

    def rows(self) -> QuerySet[Session]:
        return Session.of(self.tenant).defer("histories")

    def query_parameters(self) -> tuple[str, ...]:
        own = {"bundle": ("content",), "events": Cursor.parameters}
        return own.get(self.action) or super().query_parameters()

    @extend_schema(responses=EventSerializer(many=True), filters=False)
    @action(detail=True)
    def events(self, request: Request, **path: str) -> Response:
        """A session's events, oldest first. They hold no content. The cursor is the first `seq` to list."""
        session = self.get_object()
        rows = self.paginator.paginate(request, lambda size: _page_of_events(request, session, size))
        return self.get_paginated_response(rows)

    @extend_schema(parameters=[BundleQuery], responses={200: OpenApiTypes.OBJECT})
    @action(detail=True)
    def bundle(self, request: Request, **path: str) -> HttpResponseBase:
        """A closed session's receipt and events, for `countersign verify`."""
        query = BundleQuery(data=request.query_params.dict())
        query.is_valid(raise_exception=True)
        if content := query.validated_data["content"]:
            self.actor.require(Permission.READ_CONTENT, self.tenant.pk)
        return bundle_file(request._request, self.actor, self.get_object(), content=content)

    @extend_schema(request=None, responses={200: SessionSerializer, 202: SessionSerializer})
    @action(detail=True, methods=["post"])
    def close(self, request: Request, **path: str) -> Response:
        """Close the session. 202 means that its receipt waits for calls that are still running."""
        return self._end(close_session)

    @extend_schema(request=None, responses={200: SessionSerializer, 202: SessionSerializer})
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, **path: str) -> Response:
        """Close the session and cut off its running calls. 202 means that they have not ended yet."""
        return self._end(stop_session)

    def _end(self, end: Callable[[Session], None]) -> Response:
        self.actor.require(Permission.CLOSE_SESSIONS, self.tenant.pk)
        session = self.get_object()
        end(session)
        closed = session.state == Session.State.CLOSED
        return Response(self.get_serializer(session).data, status=200 if closed else 202)


def _page_of_events(request: Request, session: Session, size: int) -> Page:
    cursor = request.GET.get("cursor") or "0"
    if not re.fullmatch("[0-9]{1,9}", cursor):
        raise BadCursor
    found = read_event_texts(session, int(cursor), size + 1)
    rows = [{"seq": seq, "text": text, "event": _parsed(text)} for seq, text in found[:size]]
    return Page(rows, page_at(request, found[size][0]) if len(found) > size else None)


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(text, type=dict)
    except ValueError, RecursionError:
        return None


class ReceiptSerializer(serializers.Serializer[Receipt]):
    id = serializers.UUIDField(source="session_id", help_text="A receipt has its session's id.")
    issued_at = serializers.DateTimeField()
    complete = serializers.BooleanField()
    receipt = serializers.SerializerMethodField(help_text="The signed DSSE envelope.")

    @extend_schema_field(OpenApiTypes.OBJECT)
    def get_receipt(self, receipt: Receipt) -> dict[str, Any]:
        return receipt.envelope()


class Receipts(FilteredViewSet):
    """The signed receipts of closed sessions."""

    model = Receipt
    permission = Permission.READ_EVIDENCE
    serializer_class = ReceiptSerializer
    filterset_class = ReceiptFilter
    lookup_value_converter = "uuid"
