from typing import Any

from daphne.management.commands import runserver
from django.conf import settings

from controlplane.bootstrap import prepare_database
from controlplane.serving.embedded import run_schedule_in_background


class Command(runserver.Command):  # type: ignore[misc]
    """Daphne's development server. As an installed app, Daphne would load Twisted for every command."""

    def inner_run(self, *args: Any, **options: Any) -> None:
        prepare_database()
        if not settings.REDIS_URL:
            run_schedule_in_background()
        super().inner_run(*args, **options)
