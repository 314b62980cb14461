"""One worker at a time sends a webhook's messages. A turn that its worker does not renew runs out."""

import random
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Case, Min, QuerySet, When

from controlplane.webhooks.notices import TEST
from controlplane.webhooks.sending import Message, Outcome, message_of
from controlplane.webhooks.tables import Delivery, Outbox
from gateway.journal.ids import new_id
from gateway.journal.leases import database_now
from tenants.webhooks import Topic, Webhook

TURN = timedelta(seconds=30)
_MINUTE, _HOUR = 60, 3600
RETRY_SECONDS = (
    5,
    30,
    2 * _MINUTE,
    10 * _MINUTE,
    30 * _MINUTE,
    _HOUR,
    2 * _HOUR,
    4 * _HOUR,
    *[8 * _HOUR] * 2,
)
MAX_RETRY_AFTER = _HOUR
ATTEMPTS_KEPT = 30
_GONE = 410
# Someone is waiting for these.
_URGENT = (Topic.APPROVAL_REQUESTED, Topic.APPROVAL_DECIDED, TEST)

State = Delivery.State


class Turn(NamedTuple):
    webhook_id: int
    holder: str


def take_turns(most: int) -> list[Turn]:
    """Of the outboxes that have been due for longest."""
    now, holder = database_now(), new_id()
    due = Outbox.unscoped.filter(due_at__lte=now).order_by("due_at")
    if not due.exists():
        return []
    with transaction.atomic():
        ids = list(due.select_for_update(skip_locked=True).values_list("pk", flat=True)[:most])
        Outbox.unscoped.filter(pk__in=ids).update(holder=holder, due_at=now + TURN)
    return [Turn(webhook_id, holder) for webhook_id in ids]


@transaction.atomic
def advance(turn: Turn, last: Outcome | None, may_go_on: bool) -> Message | None:
    """Record the last attempt, and give the next message. With none, the turn has ended."""
    outbox = Outbox.unscoped.select_for_update().filter(pk=turn.webhook_id).first()
    if outbox is None:
        return None
    now, message = database_now(), None
    waiting = Delivery.unscoped.filter(webhook=turn.webhook_id, due_at__isnull=False)
    if last:
        _record(waiting, last, now)
        outbox.attempted_at, outbox.problem = now, last.problem
    if outbox.holder == turn.holder:
        webhook = Webhook.unscoped.filter(pk=turn.webhook_id, retired_at=None, enabled=True).first()
        if webhook is None:
            waiting.update(state=State.CANCELLED, due_at=None, is_gathering=False)
        # A failure ends the turn, so that an endpoint in trouble is not hammered.
        elif may_go_on and not (last and last.problem) and (delivery := _take(waiting, now)):
            message = message_of(webhook, delivery, now)
        if message:
            outbox.due_at = now + TURN
        else:
            outbox.holder, outbox.due_at = "", waiting.aggregate(first=Min("due_at"))["first"]
    outbox.save()
    return message


def _take(waiting: QuerySet[Delivery], now: datetime) -> Delivery | None:
    rank = Case(When(event__in=_URGENT, then=0), default=1)
    first = waiting.filter(due_at__lte=now).order_by(rank, "due_at", "id").first()
    if first and first.first_attempt_at is None:
        first.first_attempt_at, first.is_gathering = now, False
        first.save(update_fields=["first_attempt_at", "is_gathering"])
    return first


def _record(waiting: QuerySet[Delivery], outcome: Outcome, now: datetime) -> None:
    if (delivery := waiting.filter(pk=outcome.delivery_id).first()) is None:
        return
    attempt = {
        "at": (now - timedelta(milliseconds=outcome.duration_ms)).isoformat(),
        "status": outcome.status,
        "duration_ms": outcome.duration_ms,
        "problem": outcome.problem,
    }
    delivery.attempts = [*delivery.attempts, attempt][-ATTEMPTS_KEPT:]
    if not outcome.problem:
        delivery.state, delivery.due_at = State.DELIVERED, None
    elif delivery.failures >= len(RETRY_SECONDS) or delivery.event == TEST or outcome.status == _GONE:
        delivery.state, delivery.due_at = State.FAILED, None
    else:
        backoff = RETRY_SECONDS[delivery.failures] * random.uniform(1, 1.1)
        delivery.due_at = now + timedelta(seconds=max(backoff, min(outcome.retry_after, MAX_RETRY_AFTER)))
        delivery.failures += 1
    delivery.save(update_fields=["attempts", "state", "due_at", "failures"])
