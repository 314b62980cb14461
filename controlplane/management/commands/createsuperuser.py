from typing import Any

from django.contrib.auth.management.commands import createsuperuser

from controlplane.bootstrap import prepare_database


class Command(createsuperuser.Command):
    help = "Create an operator who signs in with a password."

    def execute(self, *args: Any, **options: Any) -> Any:
        prepare_database()
        return super().execute(*args, **options)
