"""Background tasks. Each finds its work in the database, in batches, and is safe to run twice at once."""

from collections.abc import Callable

from celery import shared_task

from gateway.journal import closing
from gateway.journal import reconcile as reconciling


@shared_task
def close_sessions() -> None:
    """Close idle sessions, and sign any finished one, one-shot or named, that still lacks its receipt."""
    _until_done(closing.close_idle_sessions, closing.BATCH_SESSIONS)
    _until_done(closing.sign_finished_sessions, closing.BATCH_SESSIONS)


@shared_task
def reconcile() -> None:
    _until_done(reconciling.reconcile_lost_calls, reconciling.BATCH_CALLS)


@shared_task
def forget_lost_workers() -> None:
    reconciling.forget_lost_workers()


def _until_done(take_batch: Callable[[], int], batch_size: int) -> None:
    while take_batch() == batch_size:
        pass
