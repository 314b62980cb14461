"""The `countersign` entry point."""

import os
import sys

USAGE = """\
usage: countersign COMMAND [options]

  serve          run the gateway and the dashboard (--demo adds a sample tenant)
  init           set up a provider, a tenant, its owner and an agent
  apply          make a tenant match a config file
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
        from importlib.metadata import version

        print(version("countersign"))
    elif arguments[0] == "verify":
        # Auditors have no settings or database, so this must not load Django.
        from controlplane.verify_command import run

        sys.exit(run(arguments[1:]))
    else:
        _run_django_command(arguments)


def _run_django_command(arguments: list[str]) -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line, get_commands

    # The database holds prompts, so nothing that a command creates is for other users to read.
    os.umask(0o077)
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    try:
        django.setup()
    except ImproperlyConfigured as error:
        sys.exit(f"error: {error}")
    command = arguments[0].replace("-", "_")
    if command not in (*get_commands(), "help"):
        from tenants.actions.editing import suggestion

        ours = [line.split()[0] for line in USAGE.splitlines() if line.startswith("  ")]
        print(
            f'error: There is no command "{arguments[0]}". {suggestion(arguments[0], ours)}', file=sys.stderr
        )
        sys.exit(2)
    execute_from_command_line(["countersign", command, *arguments[1:]])
