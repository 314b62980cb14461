from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connections

from controlplane.bootstrap import prepare_database
from controlplane.celery import app
from controlplane.management.base import CountersignCommand


class Command(CountersignCommand):
    help = "Run background tasks: a Celery worker and its beat. Any number may run at once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--concurrency", type=int, default=2, help="processes (default: %(default)s)")

    def handle(self, *, concurrency: int, **options: Any) -> None:
        if not settings.REDIS_URL:
            raise CommandError(
                "REDIS_URL is not set, so `countersign serve` runs the background tasks itself."
            )
        prepare_database()
        connections.close_all()
        self.stderr.write("The worker is running. Ctrl-C stops it.")
        app.worker_main(
            [
                "--quiet",
                "worker",
                "--beat",
                f"--concurrency={concurrency}",
                "--without-gossip",
                "--without-mingle",
                "--without-heartbeat",
            ]
        )
