from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from allauth.mfa.utils import is_mfa_enabled
from django.core.exceptions import ValidationError
from django.core.management import CommandError, CommandParser

from controlplane.accounts import links
from controlplane.accounts.ownership import reset_account
from controlplane.bootstrap import prepare_database
from controlplane.dashboard.addresses import public_origin
from controlplane.management.base import CountersignCommand
from tenants.actions.editing import suggestion
from tenants.models import User
from tenants.validators import validate_backend_url


class Command(CountersignCommand):
    help = "Print a link that signs one person in to the dashboard, once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--email", required=True, help="whom the link signs in")
        parser.add_argument(
            "--url",
            default=public_origin(),
            help="the server's address, as their browser reaches it (default: %(default)s)",
        )
        parser.add_argument(
            "--reset",
            action="store_true",
            help="first remove their password, second factors and passkeys, and sign them out everywhere",
        )

    def handle(self, *, email: str, url: str, reset: bool, **options: Any) -> None:
        if not _is_origin(url):
            raise CommandError(
                "--url must be a scheme and a host, such as https://gw.example.com.", returncode=2
            )
        prepare_database()
        user = User.objects.filter(email=email.strip().lower()).first()
        if user is None:
            hint = suggestion(email, User.objects.values_list("email", flat=True))
            raise CommandError(f'Nobody has the address "{email}". {hint}')
        if not user.is_active:
            raise CommandError(f"The account of {user} is deactivated. An operator can activate it again.")
        if reset:
            reset_account(user)
            self.stderr.write(f"{user} now has no password or second factor, and is signed out everywhere.")
        elif is_mfa_enabled(user):
            self.stderr.write("They will be asked for their second factor. If it is lost, add --reset.")
            if not user.is_confirmed:
                self.warn("The account was made from a copied invitation link. Only --reset confirms it.")
        self.stdout.write(links.create_sign_in_link(user, url))
        self.stderr.write(f"It works once, within {links.LIFETIME // timedelta(hours=1)} hours.")


def _is_origin(url: str) -> bool:
    try:
        validate_backend_url(url)
    except ValidationError:
        return False
    return urlsplit(url).path in ("", "/")
