"""Webhooks, and the log of their deliveries."""

import json
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_serializer, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import NamedViewSet, TenantViewSet
from controlplane.api.errors import ApiError
from controlplane.api.fields import Flag, OneOf, StrictSerializer, Text, WholeNumber
from controlplane.api.filters import FlagFilter, NamedFilter
from controlplane.webhooks.log import deliveries_of, to_webhook
from controlplane.webhooks.notices import EVENTS
from controlplane.webhooks.queueing import resend, send_test
from controlplane.webhooks.tables import Delivery
from tenants.actions import webhooks as actions
from tenants.actions.editing import Edit
from tenants.roles import Permission
from tenants.webhooks import Topic, Webhook


class WebhookSerializer(StrictSerializer):
    name = Text(max_length=64)
    url = Text(write_only=True, max_length=actions.MAX_URL, help_text="Never shown again.")
    host = serializers.CharField(read_only=True, help_text="All that is shown of the URL.")
    format = OneOf(Webhook.Format.choices, default=Webhook.Format.JSON.value)
    events = serializers.ListField(
        child=OneOf(Topic.choices), default=Topic.values, allow_empty=False, max_length=100
    )
    enabled = Flag(default=True)
    old_secret_expires_at = serializers.DateTimeField(
        read_only=True,
        allow_null=True,
        help_text="Until when the secret before the last rotation also signs.",
    )
    created_at = serializers.DateTimeField(read_only=True)

    def explain_unknown(self, name: str) -> str:
        if name == "secret":
            return "The server makes the secret, and gives it once. POST to rotate/ for a new one."
        return super().explain_unknown(name)


class WebhookWithSecretSerializer(WebhookSerializer):
    secret = serializers.CharField(read_only=True, help_text="Verifies its messages. Never shown again.")


@extend_schema_serializer(component_name="SecretRotation")
class RotationSerializer(StrictSerializer):
    overlap_hours = WholeNumber(
        min_value=0,
        max_value=actions.MAX_OVERLAP_HOURS,
        default=actions.OVERLAP_HOURS,
        help_text="How long the old secret also signs.",
    )


class DeliveryAttemptSerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField()
    status = serializers.IntegerField(allow_null=True, help_text="Null if there was no answer.")
    duration_ms = serializers.IntegerField()
    problem = serializers.CharField(help_text="Empty if it was delivered.")


class DeliverySerializer(serializers.Serializer[Delivery]):
    id = serializers.UUIDField(help_text="Also the webhook-id header of each attempt.")
    webhook = serializers.CharField(source="webhook.name")
    event = serializers.ChoiceField(EVENTS)
    state = serializers.ChoiceField(Delivery.State.choices)
    created_at = serializers.DateTimeField()
    next_attempt_at = serializers.DateTimeField(source="due_at", allow_null=True)
    attempts = DeliveryAttemptSerializer(many=True)
    payload = serializers.SerializerMethodField(help_text="As the JSON format sends it.")

    def get_payload(self, delivery: Delivery) -> dict[str, Any]:
        return dict(json.loads(delivery.payload))


class WebhookFilter(NamedFilter):
    enabled = FlagFilter()


@extend_schema_view(create=extend_schema(responses={201: WebhookWithSecretSerializer}))
class Webhooks(NamedViewSet):
    """The endpoints that hear of approvals, budget thresholds, refusals, quarantines and changed tools."""

    model = Webhook
    serializer_class = WebhookSerializer
    filterset_class = WebhookFilter

    def validated(self, data: Mapping[str, Any], *, partial: bool = False) -> dict[str, Any]:
        # A change may leave out the URL, which nobody can read back.
        return super().validated(data, partial=self.action == "partial_update")

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Webhook:
        return actions.save_webhook(edit, **values)

    def add(self, edit: Edit, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return WebhookWithSecretSerializer(self.rows().get(name=super().add(edit, values)["name"])).data

    def remove(self, edit: Edit, target: Webhook) -> None:
        actions.retire_webhook(edit, target)

    @extend_schema(request=RotationSerializer, responses=WebhookWithSecretSerializer)
    @action(detail=True, methods=["post"])
    def rotate(self, request: Request, **path: str) -> Response:
        """Replace the secret, and give the new one once."""
        rotation = RotationSerializer(data=self.body(optional=True))
        rotation.is_valid(raise_exception=True)

        def change(edit: Edit) -> Mapping[str, Any]:
            webhook = self.get_object()
            actions.rotate_secret(edit, webhook, **rotation.validated_data)
            return WebhookWithSecretSerializer(webhook).data

        return self.write(change)

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(detail=True, methods=["post"])
    def test(self, request: Request, **path: str) -> Response:
        """Queue a test message, which gets one attempt."""
        try:
            return Response(DeliverySerializer(send_test(self.actor, self.get_object())).data, status=202)
        except ValidationError as error:
            raise _not_sendable(error) from None


class DeliveryFilter(FilterSet):  # type: ignore[misc]
    webhook = CharFilter(method="by_webhook", help_text="The webhook's name.")
    state = ChoiceFilter(choices=Delivery.State.choices)

    def by_webhook(self, rows: QuerySet[Delivery], field: str, name: str) -> QuerySet[Delivery]:
        return to_webhook(rows, self.request.auth.tenant, name)


class Deliveries(TenantViewSet):
    """Each message for a webhook, and the attempts to deliver it."""

    model = Delivery
    permission = Permission.READ_CONFIG
    serializer_class = DeliverySerializer
    filterset_class = DeliveryFilter
    lookup_value_converter = "uuid"

    def rows(self) -> QuerySet[Delivery]:
        return deliveries_of(self.tenant)

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(detail=True, methods=["post"])
    def resend(self, request: Request, **path: str) -> Response:
        """Send it again now, under the same id."""
        try:
            resend(self.actor, self.get_object())
        except ValidationError as error:
            raise _not_sendable(error) from None
        return Response(self.get_serializer(self.get_object()).data, status=202)


def _not_sendable(error: ValidationError) -> ApiError:
    return ApiError(409, "not_sendable", error.messages[0])
