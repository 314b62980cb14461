"""Deletes the rows that every follower has handled."""

import logging
from datetime import timedelta

from django.conf import settings

from gateway.feed.sequencing import latest_number
from gateway.feed.tables import FeedCursor, FeedRow
from gateway.journal.leases import database_now

logger = logging.getLogger(__name__)

# For readers with no cursor.
TAIL = timedelta(minutes=1)
# How long a follower that does not run can keep a row.
PATIENCE = timedelta(days=30)
_ROWS_AT_ONCE = 500


def prune() -> None:
    cursors = dict.fromkeys(settings.COUNTERSIGN_FEED_FOLLOWERS, 0)
    cursors.update(FeedCursor.objects.values_list("follower", "number"))
    handled, now = min(cursors.values(), default=0), database_now()
    # The newest row stays, since the sequencer counts on from it.
    oldest = FeedRow.objects.filter(number__lt=latest_number()).order_by("number")
    last = 0
    while True:
        before = last
        for number, numbered_at in oldest.values_list("number", "numbered_at")[:_ROWS_AT_ONCE]:
            assert number
            assert numbered_at
            if now - numbered_at < (TAIL if number <= handled else PATIENCE):
                break
            last = number
        if last == before:
            break
        FeedRow.objects.filter(number__lte=last).delete()
    if last > handled:
        behind = sorted(name for name, number in cursors.items() if number < last)
        logger.error("Feed items waited %d days for %s, and are dropped.", PATIENCE.days, ", ".join(behind))
