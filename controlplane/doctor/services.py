"""Checks the database, Redis and the background workers."""

from collections.abc import Iterator

import redis
from django.conf import settings
from django.core.management import CommandError
from django.db import Error as DatabaseError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import F
from kombu.exceptions import KombuError

from controlplane.bootstrap import prepare_database
from controlplane.celery import app
from controlplane.doctor.results import Result, Status
from tenants.models import Tenant

REDIS_TIMEOUT_SECONDS = 3


def check_database() -> Result:
    """Create a new database as any command would, but leave an upgrade for the operator to start."""
    where = (
        "DATABASE_URL and the server" if settings.DATABASE_URL else "the file, and the free space on its disk"
    )
    try:
        executor = MigrationExecutor(connection)
        loader = executor.loader
        if not loader.applied_migrations:
            prepare_database()
        elif any(
            key[0] in loader.migrated_apps and key not in loader.disk_migrations
            for key in loader.applied_migrations
        ):
            return Result(
                Status.FAIL, "database", "A newer release has migrated it. Upgrade Countersign here."
            )
        elif pending := executor.migration_plan(loader.graph.leaf_nodes()):
            return Result(
                Status.FAIL, "database", f"Migrations pending: {len(pending)}. Run: countersign migrate"
            )
        # It matches no row, yet needs the right to write.
        Tenant.objects.filter(pk=0).update(config_version=F("config_version"))
    except (DatabaseError, CommandError) as error:
        return Result(Status.FAIL, "database", f"Check {where}. It says: {error}")
    return Result(Status.OK, "database", f"{connection.display_name} is reachable, writable and up to date")


def check_redis() -> Iterator[Result]:
    if not settings.REDIS_URL:
        return
    try:
        with redis.Redis.from_url(
            settings.REDIS_URL,
            socket_connect_timeout=REDIS_TIMEOUT_SECONDS,
            socket_timeout=REDIS_TIMEOUT_SECONDS,
        ) as client:
            client.ping()
    except ValueError:
        # The parser's own message can quote part of a password.
        yield Result(Status.FAIL, "Redis", "Set REDIS_URL to a URL such as redis://127.0.0.1:6379/0.")
    except redis.RedisError as error:
        yield Result(Status.FAIL, "Redis", f"Check REDIS_URL and the server. It says: {error}")
    else:
        yield Result(Status.OK, "Redis", "answers")
        yield _check_workers()


def _check_workers() -> Result:
    try:
        replies = app.control.ping(timeout=REDIS_TIMEOUT_SECONDS, limit=1)
    except (KombuError, redis.RedisError) as error:
        return Result(
            Status.FAIL, "worker", f"Cannot use the queue. Check Redis's permissions. It says: {error}"
        )
    if not replies:
        return Result(
            Status.FAIL, "worker", "None answers, so idle sessions get no receipt. Run: countersign worker"
        )
    return Result(Status.OK, "worker", "answers")
