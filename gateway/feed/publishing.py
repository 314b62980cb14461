"""Adds items to the feed. They commit with the caller's transaction, or not at all."""

from collections.abc import Sequence

from django.db import connections

from gateway.feed.items import Item, encode_items
from gateway.journal.sql import Sql


def publish(items: Sequence[Item]) -> None:
    connection = connections["default"]
    connection.ensure_connection()
    with connection.wrap_database_errors:
        publish_with(Sql(connection), items)


def publish_with(sql: Sql, items: Sequence[Item]) -> None:
    if items:
        sql.insert("INSERT INTO gateway_feedrow (items) VALUES {}", [(encode_items(items),)])
