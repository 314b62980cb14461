"""The `countersign` entry point."""

import os
import sys
lazy from importlib.metadata import version

# Auditors have no settings or database, so `verify` must not load Django.
lazy from django.core.management import execute_from_command_line, get_commands, load_command_class

lazy from controlplane import verify_command
lazy from controlplane.management.base import load_settings
lazy from tenants.actions.editing import suggestion

USAGE = """\
usage: countersign COMMAND [options]

  serve          run the gateway and the dashboard (--demo adds a sample tenant)
  init           set up a provider, a tenant, its owner and an agent
  apply          make a tenant match a config file, here or on a server
  export         print a tenant's config file
  key            create, list or revoke agent keys and REST keys
  sign-in-link   print a one-time link to the dashboard
  verify         check a bundle offline
  doctor         check settings, database, Redis, keys and backends
  worker         run background tasks, when REDIS_URL is set

`countersign COMMAND --help` lists a command's options. Django's own commands work too.
"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["-h"], ["--help"], ["help"]):
        print(USAGE, end="")
    elif arguments == ["--version"]:
        print(version("countersign"))
    elif arguments[0] == "verify":
        sys.exit(verify_command.run(arguments[1:]))
    elif arguments[0] in ("apply", "export"):
        # These load the settings themselves, unless they are to call a server.
        os.environ.pop("DJANGO_SETTINGS_MODULE", None)
        load_command_class("controlplane", arguments[0]).run_from_argv(["countersign", *arguments])
    else:
        _run_django_command(arguments)


def _run_django_command(arguments: list[str]) -> None:
    load_settings()
    command = arguments[0].replace("-", "_")
    if command not in (*get_commands(), "help"):
        ours = [line.split()[0] for line in USAGE.splitlines() if line.startswith("  ")]
        print(
            f'error: There is no command "{arguments[0]}". {suggestion(arguments[0], ours)}', file=sys.stderr
        )
        sys.exit(2)
    execute_from_command_line(["countersign", command, *arguments[1:]])
