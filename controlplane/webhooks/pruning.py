"""Keeps the delivery log short. A message that still waits is never pruned."""

from datetime import timedelta

from controlplane.webhooks.tables import Delivery, Outbox
from gateway.forgetting import delete_in_batches
from gateway.journal.ids import first_id_at
from gateway.journal.leases import database_now
from tenants.webhooks import Webhook

KEPT_FOR = timedelta(days=14)
KEPT_OF_A_WEBHOOK = 10_000


def prune() -> None:
    now = database_now()
    Webhook.unscoped.filter(old_secret_expires_at__lt=now, sealed_old_secret__isnull=False).update(
        sealed_old_secret=None
    )
    too_old = first_id_at((now - KEPT_FOR).timestamp())
    for webhook_id, retired_at in list(Outbox.unscoped.values_list("pk", "webhook__retired_at")):
        own = Delivery.unscoped.filter(webhook=webhook_id).order_by("id")
        if retired_at:
            delete_in_batches(own)
            Outbox.unscoped.filter(pk=webhook_id).delete()
            continue
        last_kept = own.order_by("-id").values_list("id", flat=True)[
            KEPT_OF_A_WEBHOOK - 1 : KEPT_OF_A_WEBHOOK
        ]
        delete_in_batches(own.filter(due_at=None, id__lt=max([too_old, *map(str, last_kept)])))
