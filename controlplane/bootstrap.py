"""Creates or upgrades the database for whichever command first needs it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.management import CommandError, call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from controlplane import environment
from tenants import vault
from tenants.models import Tenant

MIGRATION_LOCK_ID = 0x636F756E74657273


def prepare_database() -> None:
    """Apply pending migrations, and refuse a master key that does not open what is stored."""
    try:
        with _migration_lock():
            executor = MigrationExecutor(connection)
            if executor.migration_plan(executor.loader.graph.leaf_nodes()):
                call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    except OperationalError as error:
        raise CommandError(f"Cannot open the database: {error}") from None
    if tenant := Tenant.objects.first():
        try:
            tenant.journal_key()
        except vault.WrongMasterKey as error:
            raise CommandError(str(error)) from None


@contextmanager
def _migration_lock() -> Iterator[None]:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK_ID])
            try:
                yield
            finally:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [MIGRATION_LOCK_ID])
    else:
        with (environment.data_dir() / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
