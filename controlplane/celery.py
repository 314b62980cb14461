"""The Celery app, used when REDIS_URL is set."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")

from django.conf import settings

from controlplane.schedule import SCHEDULE, TASK_MODULES

app = Celery("countersign", broker=settings.REDIS_URL or "memory://", include=TASK_MODULES)
app.conf.update(
    # Tasks find their work in the database, so a tick that could not run in time is worth nothing.
    beat_schedule={
        name: {"task": name, "schedule": seconds, "options": {"expires": max(seconds, 5)}}
        for name, seconds in SCHEDULE.items()
    },
    beat_scheduler="celery.beat:Scheduler",
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    task_ignore_result=True,
    worker_hijack_root_logger=False,
    worker_prefetch_multiplier=1,
)
