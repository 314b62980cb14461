"""Reads the operator's identity providers from the environment, in django-allauth's form."""

import re
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured

_ISSUER_VARIABLE = re.compile(r"(COUNTERSIGN_OIDC_(?:([A-Z0-9]+)_)?)ISSUER")
# An ID token is trusted because it came straight from the provider, so that road must be safe.
_SAFE_URL = re.compile(r"https://[^\s/]+(/\S*)?|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/\S*)?")


def identity_providers(environ: Mapping[str, str]) -> list[dict[str, Any]]:
    found = [
        match for name in sorted(environ) if environ[name] and (match := _ISSUER_VARIABLE.fullmatch(name))
    ]
    return [_provider(environ, match[1], match[2] or "", is_alone=len(found) == 1) for match in found]


def _provider(environ: Mapping[str, str], prefix: str, label: str, *, is_alone: bool) -> dict[str, Any]:
    def required(name: str) -> str:
        if not (value := environ.get(prefix + name, "").strip()):
            raise ImproperlyConfigured(f"Single sign-on needs {prefix}{name}.")
        return value

    if not _SAFE_URL.fullmatch(issuer := required("ISSUER")):
        raise ImproperlyConfigured(f"{prefix}ISSUER must be an https URL, or an http one on loopback.")
    domains = environ.get(f"{prefix}DOMAINS", "").lower().replace(",", " ").split()
    if not domains and not is_alone:
        raise ImproperlyConfigured(
            f"With several identity providers, {prefix}DOMAINS must list the domains that it speaks for."
        )
    return {
        "provider_id": label.lower() or "sso",
        "name": environ.get(f"{prefix}NAME") or label.title() or "single sign-on",
        "client_id": required("CLIENT_ID"),
        "secret": required("CLIENT_SECRET"),
        "settings": {
            "server_url": issuer.rstrip("/"),
            "scope": ["openid", "email"],
            "oauth_pkce_enabled": True,
            "domains": domains,
        },
    }
