import os
import sys
from collections import Counter
from contextlib import nullcontext
from typing import Any

from django.core.management.base import CommandError, CommandParser

from controlplane.bootstrap import prepare_database
from controlplane.management.base import CountersignCommand
from controlplane.policy_warnings import some_of, warn_of_idle_rules
from controlplane.private_addresses import is_plainly_refused
from tenants.config_file.applying import Outcome, apply_config
from tenants.config_file.difference import describe_change
from tenants.config_file.findings import MAX_MISTAKES, InvalidConfig
from tenants.config_file.reading import Config, read_config
from tenants.config_file.yaml_tree import MAX_BYTES
from tenants.models import AddressAllowance, Tenant
from tenants.roles import COMMAND_LINE
from tenants.validators import host_and_port


class Command(CountersignCommand):
    help = "Make a tenant match a config file, all at once or not at all, and print the difference."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="a YAML or JSON file, or - for standard input")
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")
        parser.add_argument(
            "--prune",
            action="store_true",
            help="also remove the backends, models, policies and agents (with their keys) that it lacks",
        )

    def handle(self, *args: Any, file: str, dry_run: bool, prune: bool, **options: Any) -> None:
        file_name = "<stdin>" if file == "-" else file
        try:
            config = read_config(_read(file))
            prepare_database()
            outcome = apply_config(COMMAND_LINE, config, os.environ, prune=prune, dry_run=dry_run)
        except InvalidConfig as error:
            for mistake in error.mistakes:
                self.stderr.write(mistake.render(file_name))
            raise CommandError(f"{_count_mistakes(len(error.mistakes))}. Nothing was changed.") from None
        _warn_of_private_addresses(config)
        if outcome.result:
            warn_of_idle_rules(config, outcome.result)
        for warning in sorted(config.findings.warnings):
            self.warn(warning.render(file_name))
        self._print_difference(config, outcome, dry_run)
        if outcome.unlisted:
            names = some_of(outcome.unlisted)
            self.stderr.write(f"Kept, though not in the file: {names}. --prune removes them.")

    def _print_difference(self, config: Config, outcome: Outcome, dry_run: bool) -> None:
        verbs = Counter(change.verb for change in outcome.changes)
        if outcome.tenant_is_new:
            verbs["added"] += 1
            self.stdout.write(f"+ tenant {config.tenant}")
        for change in outcome.changes:
            self.stdout.write("\n".join(describe_change(change)))
        totals = ", ".join(f"{count} {verb}" for verb, count in sorted(verbs.items()))
        if not verbs:
            self.stdout.write(f"No changes. Tenant {config.tenant} is at version {outcome.version}.")
        elif dry_run:
            self.stdout.write(f"Dry run, so nothing was saved. It would be: {totals}.")
        else:
            self.stdout.write(f"{totals}. Tenant {config.tenant} is at version {outcome.version}.")


def _read(file: str) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            # One byte more than the limit is enough to refuse it.
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {file}: {error.strerror}.") from None


def _warn_of_private_addresses(config: Config) -> None:
    tenant = Tenant.objects.filter(slug=config.tenant).first()
    allowed = set(AddressAllowance.of(tenant).values_list("host", "port")) if tenant else set()
    for backend in config.backends.entries:
        if is_plainly_refused(backend.url) and host_and_port(backend.url) not in allowed:
            backend.source["url"].warn(
                "Calls to this private address will be refused. Add it to COUNTERSIGN_PRIVATE_NETWORKS "
                "where the server runs, or add an address allowance in the admin."
            )


def _count_mistakes(count: int) -> str:
    if count >= MAX_MISTAKES:
        return f"Stopped after {count} mistakes"
    return "Found 1 mistake" if count == 1 else f"Found {count} mistakes"
