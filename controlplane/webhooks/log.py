"""The deliveries that pages and REST show."""

from django.db.models import QuerySet

from controlplane.webhooks.tables import Delivery
from tenants.models import Tenant
from tenants.webhooks import Webhook


def deliveries_of(tenant: Tenant) -> QuerySet[Delivery]:
    # Not by a join, from which a database may start, and then sort every row.
    deleted = Webhook.of(tenant).filter(retired_at__isnull=False).values("pk")
    return Delivery.of(tenant).exclude(webhook__in=deleted).prefetch_related("webhook")


def to_webhook(rows: QuerySet[Delivery], tenant: Tenant, name: str) -> QuerySet[Delivery]:
    webhook = Webhook.active(tenant).filter(name=name).first()
    return rows.filter(webhook=webhook) if webhook else rows.none()
