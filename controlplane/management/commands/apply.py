import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from django.core.management.base import CommandError, CommandParser

from controlplane.config_files.report import Applied, Mistaken
from controlplane.management.remote_capable import RemoteCapableCommand
from tenants.config_file.findings import printable
from tenants.config_file.yaml_tree import MAX_BYTES
lazy from controlplane.bootstrap import prepare_database
lazy from controlplane.config_files.local import apply_file
lazy from tenants.roles import COMMAND_LINE


class Command(RemoteCapableCommand):
    help = "Make a tenant match a config file, all at once or not at all, and print the difference."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="a YAML or JSON file, or - for standard input")
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")
        parser.add_argument(
            "--prune",
            action="store_true",
            help="also remove the backends, models, policies and agents (with their keys) that it lacks",
        )
        super().add_arguments(parser)

    def handle(self, *args: Any, file: str, dry_run: bool, prune: bool, **options: Any) -> None:
        file_name = "<stdin>" if file == "-" else file
        server = self.find_server(options)
        apply = server.apply if server else _apply_here
        try:
            applied = apply(_read(file), os.environ, prune=prune, dry_run=dry_run)
        except Mistaken as error:
            for mistake in error.mistakes:
                self.stderr.write(printable(f"{file_name}:{mistake}"))
            raise CommandError(str(error)) from None
        for warning in applied.warnings:
            self.warn(printable(f"{file_name}:{warning}"))
        self.stdout.write("\n".join(map(printable, [*applied.difference, applied.summary])))
        for note in applied.notes:
            self.stderr.write(printable(note))


def _apply_here(source: bytes, environment: Mapping[str, str], *, prune: bool, dry_run: bool) -> Applied:
    @contextmanager
    def prepared(config: object) -> Iterator[None]:
        prepare_database()
        yield

    return apply_file(COMMAND_LINE, source, environment, prune=prune, dry_run=dry_run, within=prepared)


def _read(file: str) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            # One byte more than the limit is enough to refuse it.
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
