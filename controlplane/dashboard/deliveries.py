"""The log of what was sent to webhooks, and the buttons that send a test or send again."""

import json
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.editors import ConfigView
from controlplane.dashboard.paging import read_page
from controlplane.webhooks.log import deliveries_of, to_webhook
from controlplane.webhooks.queueing import resend, send_test
from controlplane.webhooks.sending import body_of
from controlplane.webhooks.tables import Delivery
from tenants.roles import Permission
from tenants.webhooks import Webhook


class DeliveryList(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        rows: QuerySet[Any] = deliveries_of(self.tenant).defer("payload")
        names = list(Webhook.active(self.tenant).order_by("name").values_list("name", flat=True))
        if name := request.GET.get("webhook"):
            rows = to_webhook(rows, self.tenant, name) if name in names else rows.none()
        if state := request.GET.get("state"):
            if state not in Delivery.State.values:
                raise BadRequest(f"state must be one of {', '.join(Delivery.State.values)}.")
            rows = rows.filter(state=state)
        page = read_page(request, rows)
        return self.page("dashboard/webhooks/deliveries.html", page=page, names=names, states=Delivery.State)


class DeliveryView(TenantView):
    permission = Permission.READ_CONFIG

    delivery: Delivery

    def fetch(self) -> None:
        super().fetch()
        self.require(self.permission)
        self.delivery = get_object_or_404(deliveries_of(self.tenant), id=self.kwargs["id"])


class DeliveryPage(DeliveryView):
    def get(self, request: HttpRequest) -> HttpResponse:
        delivery = self.delivery
        body = json.dumps(json.loads(body_of(delivery.webhook, delivery)), indent=2, ensure_ascii=False)
        # Its first attempt is moments away, and the feed says nothing of attempts.
        is_imminent = delivery.state == Delivery.State.PENDING and not delivery.failures
        return self.page("dashboard/webhooks/delivery.html", row=delivery, body=body, is_imminent=is_imminent)


class Resend(DeliveryView):
    permission = Permission.WRITE_CONFIG

    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            resend(self.actor, self.delivery)
        except ValidationError as error:
            messages.warning(request, error.messages[0])
        return redirect("delivery", self.tenant.slug, self.delivery.id)


class SendTest(ConfigView[Webhook]):
    model, listing = Webhook, "webhooks"
    permission = Permission.WRITE_CONFIG

    def post(self, request: HttpRequest) -> HttpResponse:
        assert self.target
        try:
            return redirect("delivery", self.tenant.slug, send_test(self.actor, self.target).id)
        except ValidationError as error:
            messages.warning(request, error.messages[0])
            return redirect("webhook", self.tenant.slug, self.target.name)
