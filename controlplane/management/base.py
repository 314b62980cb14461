"""What Countersign's commands share: a short --help, and errors that are one message."""

import os
import signal
import sys
from typing import Any

import django
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.management.base import BaseCommand, CommandError, DjangoHelpFormatter
from django.db import Error as DatabaseError

from tenants.vault import WrongMasterKey

# Models need settings, which a command that calls a server does without.
lazy from tenants.actions.editing import suggestion
lazy from tenants.models import Tenant


class CountersignCommand(BaseCommand):
    """Write results to `self.stdout` and the rest to `self.stderr`. Raise CommandError to fail."""

    requires_system_checks = ()
    suppressed_base_arguments = DjangoHelpFormatter.show_last
    # The option behind each field that an action may refuse, so that the message can name it.
    option_for_field: dict[str, str] = {}

    def execute(self, *args: Any, **options: Any) -> str | None:
        # Django would colour all of stderr as an error, progress and notes included.
        self.stderr.style_func = None
        try:
            output = super().execute(*args, **options)
            self.stdout.flush()
        except ValidationError as error:
            raise CommandError(self._explain(error)) from error
        except WrongMasterKey as error:
            raise CommandError(str(error)) from error
        except DatabaseError as error:
            raise CommandError(f"The database failed: {' '.join(str(error).split())}") from error
        except UnicodeError as error:
            raise CommandError(f"Some of the input is not valid text: {error}.") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CommandError(str(error)) from error
        return output

    def run_from_argv(self, argv: list[str]) -> None:
        try:
            # With --traceback, Django raises the error instead of printing it under its class's name.
            super().run_from_argv([argv[0], argv[1], "--traceback", *argv[2:]])
        except CommandError as error:
            if "--traceback" in argv:
                raise
            self.stderr.write(f"error: {error}")
            sys.exit(error.returncode)
        except KeyboardInterrupt:
            self.stderr.write("\nInterrupted.")
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # The reader left, as `head` does. Python's last flush of stdout needs somewhere to go.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)

    def warn(self, message: str) -> None:
        self.stderr.write(f"warning: {message}")

    def _explain(self, error: ValidationError) -> str:
        return " ".join(
            f"{self.option_for_field[field]}: {message}" if field in self.option_for_field else message
            for field, errors in error.update_error_dict({}).items()
            for message in ValidationError(errors).messages
        )


def load_settings() -> None:
    """This creates the data folder and the master key, if they are missing."""
    if apps.ready:
        return
    # The database holds prompts, so nothing that a command creates is for other users to read.
    os.umask(0o077)
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    try:
        django.setup()
    except ImproperlyConfigured as error:
        sys.exit(f"error: {error}")


def find_tenant(slug: str) -> Tenant:
    if tenant := Tenant.objects.filter(slug=slug).first():
        return tenant
    hint = suggestion(slug, Tenant.objects.values_list("slug", flat=True))
    raise CommandError(f'There is no tenant "{slug}". {hint}')
