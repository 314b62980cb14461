"""Puts notices into webhooks' outboxes, and keeps a flood from filling them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction

from controlplane.webhooks.notices import DROPPED, TEST, TOPICS, Notice, dropped, joined, notice, notices_of
from controlplane.webhooks.tables import Delivery, Outbox
from gateway.feed.items import Item
from gateway.journal.ids import new_id
from gateway.journal.leases import database_now
from tenants.roles import Actor, Permission
from tenants.webhooks import Topic, Webhook

# A webhook gets at most one message of each of these in a window, which sums up what came meanwhile.
SUMMED = (Topic.CALLS_REFUSED, Topic.TOOLS_CHANGED, DROPPED)
WINDOW = timedelta(minutes=1)
# For each event, so that a flood of one kind takes no place from another.
MAX_WAITING = 1000


def queue_items(items: Sequence[Item]) -> None:
    """Call it in the transaction that moves the feed's cursor."""
    by_tenant: defaultdict[int, list[Item]] = defaultdict(list)
    for item in items:
        if type(item) in TOPICS:
            by_tenant[item.tenant_id].append(item)
    listening = Webhook.unscoped.filter(tenant__in=by_tenant, retired_at=None, enabled=True)
    webhooks: defaultdict[int, list[Webhook]] = defaultdict(list)
    for webhook in listening.select_related("tenant").order_by("pk"):
        webhooks[webhook.tenant_id].append(webhook)
    for tenant_id, own in webhooks.items():
        wanted = {event for webhook in own for event in webhook.events}
        notices = notices_of(own[0].tenant, [i for i in by_tenant[tenant_id] if TOPICS[type(i)] in wanted])
        for webhook in own:
            if events := [event for event in webhook.events if event in notices]:
                with _locked(webhook) as queue:
                    for event in events:
                        queue.add(event, notices[event])


def send_test(actor: Actor, webhook: Webhook) -> Delivery:
    _require_sending(actor, webhook)
    with _locked(webhook) as queue:
        if queue.room_for(TEST) <= 0:
            raise ValidationError(f"{MAX_WAITING:,} tests are waiting already.")
        test = notice(webhook.tenant, TEST, "webhooks/", webhook=webhook.name)
        delivery = queue.new(test, queue.now)
        delivery.save(force_insert=True)
    return delivery


def resend(actor: Actor, delivery: Delivery) -> None:
    """Send it now under the same id, with all its retries ahead of it again."""
    _require_sending(actor, delivery.webhook)
    with _locked(delivery.webhook) as queue:
        if delivery.state != Delivery.State.PENDING and queue.room_for(delivery.event) <= 0:
            raise ValidationError(f"{MAX_WAITING:,} messages of this event are waiting already.")
        rows = Delivery.unscoped.filter(pk=delivery.pk)
        rows.update(state=Delivery.State.PENDING, due_at=queue.now, failures=0)
        queue.wake_by(queue.now)


def _require_sending(actor: Actor, webhook: Webhook) -> None:
    actor.require(Permission.WRITE_CONFIG, webhook.tenant_id)
    if not webhook.enabled:
        raise ValidationError(f'The webhook "{webhook}" is paused. Enable it first.')


class _Queue:
    def __init__(self, webhook: Webhook, outbox: Outbox) -> None:
        self._webhook, self._outbox = webhook, outbox
        self._deliveries = Delivery.unscoped.filter(webhook=webhook)
        self.now = database_now()

    def add(self, event: str, notices: Sequence[Notice]) -> None:
        if event in SUMMED:
            for summary in notices:
                self._gather(summary)
            return
        room = max(self.room_for(event), 0)
        Delivery.unscoped.bulk_create([self.new(each, self.now) for each in notices[:room]])
        if len(notices) > room:
            self._gather(dropped(self._webhook.tenant, event, len(notices) - room))

    def room_for(self, event: str) -> int:
        return MAX_WAITING - self._deliveries.filter(event=event, due_at__isnull=False).count()

    def new(self, told: Notice, due_at: datetime) -> Delivery:
        self.wake_by(due_at)
        return Delivery(
            id=new_id(),
            tenant_id=self._webhook.tenant_id,
            webhook=self._webhook,
            event=told.event,
            payload=_text({"type": told.event, "timestamp": self.now, "data": told.data}),
            created_at=self.now,
            due_at=due_at,
            is_gathering=told.event in SUMMED,
        )

    def wake_by(self, due_at: datetime) -> None:
        # A worker that holds the outbox looks again before it lets go.
        if not self._outbox.holder:
            self._outbox.due_at = min(self._outbox.due_at or due_at, due_at)

    def _gather(self, summary: Notice) -> None:
        last = self._deliveries.filter(event=summary.event).order_by("-id").first()
        if last and last.is_gathering:
            payload = msgspec.json.decode(last.payload)
            last.payload = _text(payload | {"data": joined(payload["data"], summary.data)})
            last.save(update_fields=["payload"])
        else:
            sent_at = last and (last.first_attempt_at or last.created_at)
            self.new(summary, max(self.now, sent_at + WINDOW) if sent_at else self.now).save(
                force_insert=True
            )


@contextmanager
def _locked(webhook: Webhook) -> Iterator[_Queue]:
    with transaction.atomic():
        rows = Outbox.unscoped.select_for_update()
        outbox, _ = rows.get_or_create(webhook=webhook, defaults={"tenant_id": webhook.tenant_id})
        due_at = outbox.due_at
        yield _Queue(webhook, outbox)
        if outbox.due_at != due_at:
            outbox.save(update_fields=["due_at"])


def _text(payload: object) -> str:
    return msgspec.json.encode(payload).decode()
