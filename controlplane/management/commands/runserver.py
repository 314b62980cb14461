from functools import partial
from typing import Any

from daphne.management.commands import runserver
from daphne.server import Server
from django.conf import settings

from controlplane.bootstrap import prepare_database
from controlplane.serving.embedded import run_schedule_in_background


class Command(runserver.Command):  # type: ignore[misc]
    """Daphne's development server. As an installed app, Daphne would load Twisted for every command."""

    # By default Daphne stops a request 10 seconds after its client leaves, and a tool call must outlive that.
    server_cls = staticmethod(partial(Server, application_close_timeout=4000))

    def inner_run(self, *args: Any, **options: Any) -> None:
        prepare_database()
        if not settings.REDIS_URL:
            run_schedule_in_background()
        super().inner_run(*args, **options)
