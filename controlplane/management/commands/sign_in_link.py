from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from controlplane.accounts import links
from controlplane.bootstrap import prepare_database
from tenants.actions.editing import suggestion
from tenants.models import User


class Command(BaseCommand):
    help = "Print a link that signs one person in to the dashboard, once."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--email", required=True, help="whom the link signs in")
        parser.add_argument(
            "--url",
            default=settings.COUNTERSIGN_PUBLIC_URL or "http://127.0.0.1:8484",
            help="the server's address, as their browser reaches it (default: %(default)s)",
        )

    def handle(self, *, email: str, url: str, **options: Any) -> None:
        if not _is_origin(url):
            raise CommandError("--url must be a scheme and a host, such as https://gw.example.com.")
        prepare_database()
        user = User.objects.filter(email=email.strip().lower()).first()
        if user is None:
            hint = suggestion(email, User.objects.values_list("email", flat=True))
            raise CommandError(f'Nobody has the address "{email}". {hint}')
        if not user.is_active:
            raise CommandError(f"The account of {user} is deactivated. An operator can activate it again.")
        self.stdout.write(links.create_sign_in_link(user, url))
        self.stderr.write(f"It works once, within {links.LIFETIME // timedelta(hours=1)} hours.", str)


def _is_origin(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and url.rstrip("/") == f"{parts.scheme}://{parts.netloc}"
