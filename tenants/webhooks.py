"""The endpoints that hear of a tenant's events. Write them only through tenants.actions."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from django.db import models

from tenants import validators, vault
from tenants.models import Retirable


class Topic(models.TextChoices):
    APPROVAL_REQUESTED = "approval.requested", "A call waits for approval"
    APPROVAL_DECIDED = "approval.decided", "A call was approved or denied, or its approval withdrawn"
    BUDGET_ALERTED = "budget.alerted", "A budget reached a threshold"
    CALLS_REFUSED = "calls.refused", "Calls were refused"
    SESSION_QUARANTINED = "session.quarantined", "A session was quarantined"
    TOOLS_CHANGED = "tools.changed", "Tool definitions wait for review"


class Webhook(Retirable):
    """Its URL is as secret as its key: whoever has a Slack URL can post there."""

    class Format(models.TextChoices):
        JSON = "json", "JSON"
        SLACK = "slack", "Slack"

    name = models.CharField(max_length=64, validators=[validators.validate_name])
    format = models.CharField(max_length=16, choices=Format.choices, default=Format.JSON)
    events = models.JSONField(default=list)
    enabled = models.BooleanField(default=True)
    host = models.TextField(editable=False, help_text="All that is ever shown of the URL.")
    sealed_url = models.BinaryField(null=True)
    sealed_secret = models.BinaryField(null=True)
    sealed_old_secret = models.BinaryField(null=True)
    old_secret_expires_at = models.DateTimeField(null=True, blank=True, editable=False)
    # The variables that the command line read them from, kept for `export`.
    url_env = models.CharField(max_length=200, blank=True, editable=False)
    secret_env = models.CharField(max_length=200, blank=True, editable=False)

    noun = "webhook"

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "name"], condition=models.Q(retired_at=None), name="webhook_active_name"
            )
        ]

    def __str__(self) -> str:
        return self.name

    def url(self) -> str:
        return self._unseal(self.sealed_url, "URL")

    def set_url(self, url: str) -> None:
        self.sealed_url, self.host = self._seal(url, "URL"), _shown_host(url)

    def secret(self) -> str:
        return self._unseal(self.sealed_secret, "secret")

    def set_secret(self, secret: str, *, keep_old_until: datetime | None = None) -> None:
        self.old_secret_expires_at = keep_old_until
        self.sealed_old_secret = self.sealed_secret if keep_old_until else None
        self.sealed_secret = self._seal(secret, "secret")

    def secrets_at(self, now: datetime) -> list[str]:
        overlaps = self.old_secret_expires_at is not None and now < self.old_secret_expires_at
        return [self.secret(), *([self._unseal(self.sealed_old_secret, "secret")] if overlaps else [])]

    def describe(self) -> dict[str, Any]:
        expiry = self.old_secret_expires_at
        optional = {
            "url_env": self.url_env,
            "secret_env": self.secret_env,
            "old_secret_expires_at": expiry and expiry.astimezone(UTC).isoformat(timespec="seconds"),
        }
        return {
            "name": self.name,
            "host": self.host,
            "format": str(self.format),
            "events": self.events,
            "enabled": self.enabled,
        } | {name: value for name, value in optional.items() if value}

    def _seal(self, text: str, what: str) -> bytes:
        return vault.seal(text.encode(), self._context(what))

    def _unseal(self, sealed: bytes | memoryview | None, what: str) -> str:
        return vault.unseal(sealed, self._context(what)).decode() if sealed else ""

    def _context(self, what: str) -> str:
        return f"{what} of webhook {self.name} of tenant {self.tenant_id}"


def _shown_host(url: str) -> str:
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query:
        return parts.netloc
    # With no path, the secret is the start of the host's name.
    return "…." + parts.netloc.partition(".")[2] if "." in parts.netloc else "…"
