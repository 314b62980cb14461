from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connections

from controlplane.bootstrap import prepare_database
from controlplane.dashboard.addresses import DEFAULT_HOST, DEFAULT_PORT
from controlplane.management.base import CountersignCommand
from controlplane.serving import embedded, server
from tenants.models import Tenant
lazy from controlplane.demo.tour import demo_running


class Command(CountersignCommand):
    help = "Run the gateway and the dashboard."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--host", default=DEFAULT_HOST, help="the address to listen on (default: %(default)s)"
        )
        parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
        parser.add_argument(
            "--workers", type=int, default=1, help="processes; several need PostgreSQL and Redis"
        )
        parser.add_argument(
            "--only", choices=["gateway"], help="serve agents, probes and metrics, and no pages"
        )
        parser.add_argument(
            "--demo", action="store_true", help="add a sample tenant with a stand-in provider"
        )

    def handle(
        self, *, host: str, port: int, workers: int, only: str | None, demo: bool, **options: Any
    ) -> None:
        if workers < 1:
            raise CommandError("--workers must be at least 1.")
        if workers > 1 and not (settings.DATABASE_URL and settings.REDIS_URL):
            raise CommandError("Several workers need PostgreSQL and Redis. Set DATABASE_URL and REDIS_URL.")
        if demo and only:
            raise CommandError("--demo shows the dashboard, so it cannot go with --only.")
        with ExitStack() as running:
            listener = running.enter_context(server.listen(host, port))
            origin = server.local_origin(listener)
            prepare_database()
            if not settings.DATABASE_URL:
                running.enter_context(embedded.sole_server())
            if demo:
                running.enter_context(demo_running(origin, self.stdout, self.stderr))
            self._announce(origin, host)
            if not settings.REDIS_URL:
                embedded.run_schedule_in_background()
            connections.close_all()
            server.serve(listener, "gateway_application" if only else "application", workers)

    def _announce(self, origin: str, host: str) -> None:
        self.stderr.write(f"Countersign is listening on {origin}. Ctrl-C stops it.")
        if settings.REDIS_URL:
            self.stderr.write("Background tasks need `countersign worker` to be running too.")
        if not Tenant.objects.exists():
            self.stderr.write("There is no tenant yet. `countersign init` creates one.")
        if host not in ("127.0.0.1", "localhost", "::1") and not settings.COUNTERSIGN_PUBLIC_URL:
            self.warn(
                "Only requests for localhost are served until COUNTERSIGN_PUBLIC_URL names this server."
            )
