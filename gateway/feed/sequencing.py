"""Numbers the feed's rows once they are committed. A reader of ids would skip a late commit."""

from django.db import connection, transaction

from gateway.feed.tables import FeedRow
from gateway.journal.leases import database_now

_MAX_ROWS = 2000
_NUMBER_ROWS = f"""
    UPDATE gateway_feedrow SET number = next.number, numbered_at = %s FROM (
        SELECT id, row_number() OVER (ORDER BY id)
            + (SELECT coalesce(max(number), 0) FROM gateway_feedrow WHERE number IS NOT NULL) AS number
        FROM (SELECT id FROM gateway_feedrow WHERE number IS NULL ORDER BY id LIMIT {_MAX_ROWS}) AS waiting
    ) AS next WHERE gateway_feedrow.id = next.id
"""


def number_new_rows() -> None:
    """With nothing to number, it writes nothing."""
    if not FeedRow.objects.filter(number=None).order_by("id").values_list("id")[:1]:
        return
    with transaction.atomic(), connection.cursor() as cursor:
        # SQLite's immediate transactions already exclude every other writer.
        if connection.vendor == "postgresql":
            cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('feed sequencer', 0))")
        cursor.execute(_NUMBER_ROWS, [connection.ops.adapt_datetimefield_value(database_now())])


def latest_number() -> int:
    numbered = FeedRow.objects.filter(number__isnull=False).order_by("-number")
    return numbered.values_list("number", flat=True).first() or 0
