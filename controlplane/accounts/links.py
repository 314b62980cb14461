"""One-time sign-in links: the way in for someone who has no password, or has lost it."""

import secrets
from datetime import timedelta

from django.utils import timezone

from controlplane.models import SignInLink
from tenants.keys import key_hash
from tenants.models import User

LIFETIME = timedelta(hours=24)
# Not looked up in the URL configuration, which would load every view into a command that only prints.
PATH = "accounts/link/"


def create_sign_in_link(user: User, base_url: str, lifetime: timedelta = LIFETIME) -> str:
    now = timezone.now()
    SignInLink.objects.filter(expires_at__lte=now).delete()
    token = secrets.token_hex(24)
    SignInLink.objects.create(token_hash=key_hash(token.encode()), user=user, expires_at=now + lifetime)
    # In the query, because Django's logs name a request's path.
    return f"{base_url.rstrip('/')}/{PATH}?token={token}"


def find_link(token: str) -> SignInLink | None:
    """The link with this token, if it would still work. Looking does not use it up."""
    return (
        SignInLink.objects.select_related("user")
        .filter(token_hash=key_hash(token.encode()), expires_at__gt=timezone.now(), user__is_active=True)
        .first()
    )


def use_link(link: SignInLink) -> bool:
    """Use a link up. Of several callers that found the same link, exactly one gets True."""
    deleted, _ = SignInLink.objects.filter(pk=link.pk).delete()
    return deleted == 1
