"""Counts the events that were stored before the feed began, a batch at a time."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter

import msgspec
from django.db import connections

from controlplane.usage.storing import read_progress, store
from gateway.feed import reports
from gateway.feed.items import Item, Target
from gateway.journal.sql import Row, Sql
from gateway.models import EVENT_BYTES, Event
from gateway.receipts import events

BATCH_EVENTS = 1000
# How far back an outcome's intent is looked for, a page at a time.
_PAGE_EVENTS = 100


class _Session(msgspec.Struct):
    id: str
    tenant_id: int
    agent_id: int
    subject_key: str


def count_next_batch() -> bool:
    """Returns whether there is more to do."""
    progress = read_progress()
    if progress.backfill_before is None:
        return False
    # One more than is counted: what follows an outcome shows whether it ended its call.
    rows = _events_after(progress.backfill_session, progress.backfill_seq, BATCH_EVENTS + 1)
    last = rows[BATCH_EVENTS - 1][:2] if len(rows) > BATCH_EVENTS else None
    items = [
        item
        for _, of_session in groupby(rows, itemgetter(0))
        for item in _items_of(list(of_session), progress.backfill_before, rows[-1] if last else None)
    ]
    if last is None:
        return not store(items, progress, backfill_before=None)
    store(items, progress, backfill_session=last[0], backfill_seq=last[1])
    return True


def _events_after(session_id: str, seq: int, limit: int) -> list[Row]:
    connection = connections["default"]
    with connection.wrap_database_errors:
        sql = Sql(connection)
        return sql.select(
            "SELECT session_id, seq, tenant_id, agent_id, subject_key, data FROM"
            f" (SELECT session_id, seq, {sql.event_bytes} AS data FROM gateway_event"
            " WHERE (session_id, seq) > (?, ?) ORDER BY session_id, seq LIMIT ?) AS e"
            " LEFT JOIN gateway_session ON id = session_id ORDER BY session_id, seq",
            (session_id, seq, limit),
        )


def _items_of(rows: list[Row], before: datetime, uncounted: Row | None) -> Iterator[Item]:
    session = _Session(rows[0][0], *rows[0][2:5])
    if not (type(session.tenant_id) is type(session.agent_id) is int):
        return  # its row is gone, or was tampered with
    found = [_decode(row[-1]) for row in rows]
    targets: dict[tuple[str, int], Target] = {}
    for row, event, following in zip(rows, found, [*found[1:], None], strict=True):
        if row is uncounted or event is None or (time := datetime.fromisoformat(event.time)) >= before:
            continue
        at = int(time.timestamp())
        if isinstance(event, events.CallStarted | events.ToolStarted):
            targets[event.call, event.attempt] = reports.target_of(event)
        elif isinstance(event, events.CallRefused | events.ToolChecked):
            yield reports.verdict(session, event, at)
        elif type(event) is events.CallFinished:
            target = targets.get((event.call, event.attempt)) or _earlier_target(
                session.id, rows[0][1], event
            )
            is_last = not (isinstance(following, events.CallStarted) and following.call == event.call)
            yield reports.attempt_finished(session, event, target, is_last, at)


def _earlier_target(session_id: str, seq: int, outcome: events.CallFinished) -> Target:
    """Of a call that began in an earlier batch."""
    texts = Event.unscoped.filter(session=session_id).order_by("-seq").values_list(EVENT_BYTES, flat=True)
    call = outcome.call.encode()
    for end in range(seq, 0, -_PAGE_EVENTS):
        for text in texts.filter(seq__lt=end)[:_PAGE_EVENTS]:
            event = _decode(text) if call in text else None
            if isinstance(event, events.CallStarted | events.ToolStarted) and event.call == outcome.call:
                return reports.target_of(event)
    return reports.UNKNOWN_TARGET


def _decode(text: bytes) -> events.Event | None:
    """None for an event that was tampered with."""
    try:
        event = events.decode_event(text)
        return event if datetime.fromisoformat(event.time).tzinfo else None
    except msgspec.DecodeError, ValueError:
        return None
