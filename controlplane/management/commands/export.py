from typing import Any

from django.core.management.base import CommandParser

from controlplane.management.base import find_tenant
from controlplane.management.remote_capable import RemoteCapableCommand


class Command(RemoteCapableCommand):
    help = "Print a tenant's configuration as a config file. It holds no key."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--tenant", required=True)
        super().add_arguments(parser)

    def handle(self, *args: Any, tenant: str, **options: Any) -> None:
        server = self.find_server(options)
        self.stdout.write(server.export(tenant).file if server else self._export_here(tenant))

    def _export_here(self, slug: str) -> str:
        from controlplane.bootstrap import prepare_database
        from controlplane.config_files.local import export_file, variables_named_by_others

        prepare_database()
        tenant = find_tenant(slug)
        exported = export_file(tenant)
        for warning in variables_named_by_others(tenant):
            self.warn(warning)
        return exported.file
