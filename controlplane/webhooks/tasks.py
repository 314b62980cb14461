"""Background tasks for webhooks. None of them waits for an endpoint."""

import time

from celery import shared_task

from controlplane.webhooks import pruning
from controlplane.webhooks.courier import courier
from controlplane.webhooks.queueing import queue_items
from gateway.feed.following import follow

FOLLOWER = "webhooks"
_FOLLOWING_SECONDS = 1


@shared_task
def deliver_webhooks() -> None:
    deadline = time.monotonic() + _FOLLOWING_SECONDS
    try:
        while follow(FOLLOWER, queue_items) and time.monotonic() < deadline:
            pass
    finally:
        courier().start_due()


@shared_task
def prune_deliveries() -> None:
    pruning.prune()
