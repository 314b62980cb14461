"""Reads the feed in order. Whoever finds no more numbered rows runs the sequencer, so no task has to."""

from collections.abc import Callable
from typing import NamedTuple

from django.db import transaction
from django.db.models.functions import Length

from gateway.feed.items import Item, decode_items
from gateway.feed.sequencing import latest_number, number_new_rows
from gateway.feed.tables import FeedCursor, FeedRow

__all__ = ["Unread", "follow", "latest_number", "read_after", "unread_by"]

# One batch: about 2,000 items.
_MAX_ROWS, _MAX_BYTES = 1000, 192 * 1024


def read_after(number: int) -> tuple[int, list[Item]]:
    """The next batch, and the number of its last row. A reader with no cursor misses what was pruned."""
    later = FeedRow.objects.filter(number__gt=number).order_by("number")
    sizes = later.values_list("number", Length("items"))[:_MAX_ROWS]
    if not sizes[_MAX_ROWS - 1 :].exists():
        number_new_rows()
    last, total = number, 0
    for row_number, size in sizes:
        last, total = row_number or 0, total + size
        if total >= _MAX_BYTES:
            break
    if last == number:
        return number, []
    rows = later.filter(number__lte=last).values_list("items", flat=True)
    return last, [item for row in rows for item in decode_items(row)]


class Unread(NamedTuple):
    follower: str
    after: int
    last: int
    items: list[Item]

    def claim(self) -> bool:
        """Move the cursor, in the caller's transaction. False if another run has taken these items."""
        cursor = FeedCursor.objects.filter(follower=self.follower, number=self.after)
        return bool(cursor.update(number=self.last))


def unread_by(follower: str) -> Unread | None:
    after = FeedCursor.objects.get_or_create(follower=follower)[0].number
    last, items = read_after(after)
    return Unread(follower, after, last, items) if last > after else None


def follow(name: str, handle: Callable[[list[Item]], object]) -> bool:
    """Handle the next batch in the transaction that moves the cursor. Returns whether there was one."""
    if not (unread := unread_by(name)):
        return False
    with transaction.atomic():
        if claimed := unread.claim():
            handle(unread.items)
    return claimed
