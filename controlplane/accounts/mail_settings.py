"""Reads EMAIL_URL into the options of Django's SMTP mailer, which knows each scheme's port."""

from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

_MALFORMED = "EMAIL_URL is malformed. Give a host, and percent-encode the user and password."


def smtp_options(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        # Not its text, which may quote the password.
        raise ImproperlyConfigured(_MALFORMED) from None
    if parts.scheme not in ("smtp", "smtp+tls", "smtp+ssl"):
        raise ImproperlyConfigured("EMAIL_URL must start with smtp+tls://, smtp+ssl:// or smtp://.")
    # A query such as ?EMAIL_USE_TLS=1 must not be ignored, or the password would travel in the clear.
    if not parts.hostname or parts.query:
        raise ImproperlyConfigured(_MALFORMED)
    return {
        "host": parts.hostname,
        "port": port,
        "username": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        "use_tls": parts.scheme == "smtp+tls",
        "use_ssl": parts.scheme == "smtp+ssl",
        "timeout": 10,
    }
