"""Keeps the roll-ups up with the feed."""

import time

from celery import shared_task

from controlplane.usage import backfill, health, storing
from gateway.feed.following import unread_by

FOLLOWER = "usage"
# The backfill leaves most of the time to calls.
_BACKFILL_SECONDS = 0.5


@shared_task
def roll_up() -> None:
    while _count_next_batch():
        pass


@shared_task
def backfill_rollups() -> None:
    deadline = time.monotonic() + _BACKFILL_SECONDS
    while backfill.count_next_batch() and time.monotonic() < deadline:
        pass


@shared_task
def prune_rollups() -> None:
    storing.prune()


def _count_next_batch() -> bool:
    progress = storing.read_progress()
    if not (unread := unread_by(FOLLOWER)):
        return False
    outcomes = health.with_outcomes(unread.items)

    def claim() -> bool:
        health.save_outcomes(outcomes)
        return unread.claim(FOLLOWER)

    return storing.store(unread.items, progress, claim) and unread.has_more
