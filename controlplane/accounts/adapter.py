"""How django-allauth behaves here."""

import time
from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import urlsplit

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.internal.flows.login import get_authentication_records
from allauth.mfa.adapter import DefaultMFAAdapter
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from controlplane.dashboard.addresses import public_url
from tenants import vault
from tenants.models import User

RECENT_SECONDS = 15 * 60
_SEALED_AS = "second factor"


def recent_proofs(request: HttpRequest) -> set[str]:
    """The ways in which this browser has lately shown who is at it, such as "password" or "link"."""
    records = get_authentication_records(request, request.user)
    return {record["method"] for record in records if time.time() - record["at"] < RECENT_SECONDS}


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return "/"

    def login(self, request: HttpRequest, user: User) -> None:
        # Only signing in adds browser sessions, so clearing here keeps their table small with no task.
        request.session.clear_expired()
        super().login(request, user)

    def set_password(self, user: User, password: str) -> None:
        # Hashing is slow, and a request that a reset overtook must not undo it.
        unchanged = User.objects.filter(pk=user.pk, password=user.password)
        user.set_password(password)
        if not unchanged.update(password=user.password):
            raise PermissionDenied("This account's password has just changed. Sign in again.")

    def is_reauthentication_required(self, **kwargs: Any) -> bool:
        # Someone with neither a password nor a second factor has nothing to be asked for.
        return not recent_proofs(self.request) and bool(self.get_reauthentication_methods(self.request.user))

    def add_message(
        self, request: HttpRequest, level: int, message_template: str = "", *args: Any, **kwargs: Any
    ) -> None:
        # The page that follows already shows that these worked.
        if not message_template.startswith(("account/messages/logged_", "mfa/messages/recovery_codes")):
            super().add_message(request, level, message_template, *args, **kwargs)


class SecondFactorAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    error_messages = DefaultMFAAdapter.error_messages | {
        "incorrect_code": "That was not accepted. Try again."
    }

    def encrypt(self, text: str) -> str:
        return b64encode(vault.seal(text.encode(), _SEALED_AS)).decode()

    def decrypt(self, encrypted_text: str) -> str:
        return vault.unseal(b64decode(encrypted_text), _SEALED_AS).decode()

    def generate_authenticator_name(self, user: User, kind: str) -> str:
        return "Passkey"

    def get_public_key_credential_rp_entity(self) -> dict[str, str]:
        return {"id": urlsplit(public_url(self.request, "/")).hostname or "", "name": "Countersign"}
