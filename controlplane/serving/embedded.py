"""What `serve` does itself when there is no PostgreSQL or no Celery."""

import fcntl
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.core.management import CommandError
from django.db import Error, connections
from django.utils.module_loading import import_string

from controlplane import environment
from controlplane.schedule import LANES
from gateway.models import Lease

logger = logging.getLogger(__name__)


@contextmanager
def sole_server() -> Iterator[None]:
    """Be the only server of the data folder. Every earlier lease is then dead, and need not run out first."""
    folder = environment.data_dir()
    with (folder / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(
                f"Another server is using {folder}. Several need PostgreSQL and Redis."
            ) from None
        Lease.objects.all().delete()
        yield


def run_schedule_in_background() -> None:
    for name, lane in LANES.items():
        # Imported here, because threads that import Celery together can each find it half loaded.
        tasks = {task: import_string(task).run for task in lane}
        threading.Thread(target=_run_lane, args=[lane, tasks], name=f"schedule-{name}", daemon=True).start()


def _run_lane(lane: dict[str, float], tasks: dict[str, Callable[[], None]]) -> None:
    due = dict.fromkeys(lane, 0.0)
    while True:
        name = min(due, key=due.__getitem__)
        time.sleep(max(due[name] - time.monotonic(), 0))
        try:
            tasks[name]()
        except Error as error:
            logger.warning("%s will be tried again: %s", name, error)
            connections.close_all()
        except Exception:
            logger.exception("%s failed.", name)
        due[name] = time.monotonic() + lane[name]
