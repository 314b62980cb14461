"""The feed's rows, and how far each follower has read."""

from typing import ClassVar

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Q


class RowIdField(models.BigAutoField[int, int]):
    """Without SQLite's AUTOINCREMENT, which writes one more page in every commit."""

    def db_type_suffix(self, connection: BaseDatabaseWrapper) -> str | None:
        return super().db_type_suffix(connection) if connection.vendor == "postgresql" else None


class FeedRow(models.Model):
    """The items of one transaction, which may be of several tenants."""

    id = RowIdField(primary_key=True)
    number = models.BigIntegerField(null=True, help_text="Empty until the sequencer has seen the row.")
    numbered_at = models.DateTimeField(null=True)
    items = models.BinaryField()

    objects: ClassVar[models.Manager[FeedRow]] = models.Manager()

    class Meta:
        indexes = [models.Index(fields=["id"], condition=Q(number=None), name="feed_unnumbered")]
        constraints = [
            models.UniqueConstraint(
                fields=["number"], condition=Q(number__isnull=False), name="feed_by_number"
            )
        ]

    def __str__(self) -> str:
        return f"Feed row {self.number or 'with no number'}"


class FeedCursor(models.Model):
    follower = models.TextField(primary_key=True)
    number = models.BigIntegerField(default=0, help_text="The last row that the follower has handled.")

    objects: ClassVar[models.Manager[FeedCursor]] = models.Manager()

    def __str__(self) -> str:
        return self.follower
