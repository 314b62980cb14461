from typing import Any

from django.core.management.base import CommandParser

from controlplane.bootstrap import prepare_database
from controlplane.management.base import CountersignCommand, find_tenant
from tenants.config_file.exporting import export_config


class Command(CountersignCommand):
    help = "Print a tenant's backends, models, agents and policies as a config file. It holds no key."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--tenant", required=True)

    def handle(self, *args: Any, **options: Any) -> None:
        prepare_database()
        self.stdout.write(export_config(find_tenant(options["tenant"])))
