from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandError

from controlplane.doctor.installation import check_installation
from controlplane.doctor.results import Result, Status
from controlplane.doctor.services import check_database, check_redis
from controlplane.doctor.tenants import check_tenants
from controlplane.management.base import CountersignCommand


class Command(CountersignCommand):
    help = "Check settings, database, Redis, keys, backends and prices. Exits with 1 if any check fails."

    def handle(self, *args: Any, **options: Any) -> None:
        failures = 0
        for result in _run_checks():
            self.stdout.write(str(result))
            self.stdout.flush()
            failures += result.status is Status.FAIL
        if failures:
            raise CommandError("1 check failed." if failures == 1 else f"{failures} checks failed.")


def _run_checks() -> Iterator[Result]:
    yield from check_installation()
    yield (database := check_database())
    yield from check_redis()
    if database.status is Status.OK:
        yield from check_tenants()
    else:
        yield Result(Status.WARN, "tenants", "Not checked until the database works.")
