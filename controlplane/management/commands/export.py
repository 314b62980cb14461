from typing import Any

from django.core.management.base import CommandParser

from controlplane.config_files.report import Exported
from controlplane.management.base import find_tenant
from controlplane.management.remote_capable import RemoteCapableCommand
from tenants.config_file.findings import printable
lazy from controlplane.bootstrap import prepare_database
lazy from controlplane.config_files.local import export_file
lazy from tenants.roles import COMMAND_LINE


class Command(RemoteCapableCommand):
    help = "Print a tenant's configuration as a config file. It holds no key."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--tenant", required=True)
        super().add_arguments(parser)

    def handle(self, *args: Any, tenant: str, **options: Any) -> None:
        server = self.find_server(options)
        exported = server.export(tenant) if server else _export_here(tenant)
        for warning in exported.warnings:
            self.warn(printable(warning))
        self.stdout.write(exported.file)


def _export_here(slug: str) -> Exported:
    prepare_database()
    return export_file(COMMAND_LINE, find_tenant(slug))
