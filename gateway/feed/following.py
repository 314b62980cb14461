"""Reads the feed in order. Whoever finds no more numbered rows runs the sequencer, so no task has to."""

from collections.abc import Callable
from typing import NamedTuple

from django.db import transaction
from django.db.models.functions import Length

from gateway.feed.items import Item, decode_items
from gateway.feed.sequencing import latest_number, number_new_rows
from gateway.feed.tables import FeedCursor, FeedRow

__all__ = ["Unread", "follow", "latest_number", "read_after", "unread_by"]

# One batch: about 2,400 calls, or a second of a busy worker. Smaller ones cost more for each call.
_MAX_ROWS, _MAX_BYTES = 1000, 600 * 1024


class Unread(NamedTuple):
    """The items of the rows above `after`, up to `last`."""

    after: int
    last: int
    items: list[Item]
    # The batch is full, so more may be waiting.
    has_more: bool

    def claim(self, follower: str) -> bool:
        """Move the cursor, in the caller's transaction. False if another run has taken these items."""
        return bool(FeedCursor.objects.filter(follower=follower, number=self.after).update(number=self.last))


def follow(name: str, handle: Callable[[list[Item]], object]) -> bool:
    """Handle the next batch in the transaction that moves the cursor. Returns whether more may wait."""
    if not (unread := unread_by(name)):
        return False
    with transaction.atomic():
        if claimed := unread.claim(name):
            handle(unread.items)
    return claimed and unread.has_more


def unread_by(follower: str) -> Unread | None:
    unread = _batch_after(FeedCursor.objects.get_or_create(follower=follower)[0].number)
    return unread if unread.last > unread.after else None


def read_after(number: int) -> tuple[int, list[Item]]:
    """The next batch, and the number of its last row. A reader with no cursor misses what was pruned."""
    unread = _batch_after(number)
    return unread.last, unread.items


def _batch_after(number: int) -> Unread:
    if latest_number() - number < _MAX_ROWS:
        number_new_rows()
    later = FeedRow.objects.filter(number__gt=number).order_by("number")
    last, total = number, 0
    for row_number, size in later.values_list("number", Length("items"))[:_MAX_ROWS]:
        last, total = row_number or 0, total + size
        if total >= _MAX_BYTES:
            break
    rows = later.filter(number__lte=last).values_list("items", flat=True) if total else ()
    items = [item for row in rows for item in decode_items(row)]
    return Unread(number, last, items, total >= _MAX_BYTES or last - number >= _MAX_ROWS)
