"""Webhooks: the endpoints that hear of a tenant's events."""

import base64
import secrets
from collections.abc import Sequence
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from tenants import validators
from tenants.actions.editing import Edit, suggestion, validate
from tenants.webhooks import Topic, Webhook

MAX_WEBHOOKS = 20
MAX_URL = 2000
OVERLAP_HOURS, MAX_OVERLAP_HOURS = 24, 7 * 24
_SECRET_PREFIX = "whsec_"


def save_webhook(
    edit: Edit,
    *,
    name: str,
    url: str | None = None,
    format: str = Webhook.Format.JSON,  # noqa: A002 (as REST and the config file name it)
    events: Sequence[str] = tuple(Topic.values),
    enabled: bool = True,
    secret: str | None = None,
    url_env: str | None = None,
    secret_env: str | None = None,
) -> Webhook:
    """Create or replace the webhook of this name. None keeps what is stored. A new one gets a secret."""
    webhook = Webhook.active(edit.tenant).filter(name=name).first()
    before = webhook.describe() if webhook else None
    if webhook is None:
        if Webhook.active(edit.tenant).count() >= MAX_WEBHOOKS:
            raise ValidationError({"name": f"A tenant has at most {MAX_WEBHOOKS} webhooks. Delete one."})
        webhook, url = Webhook(tenant=edit.tenant, name=name), url or ""
        secret = _new_secret() if secret is None else secret
    if format not in Webhook.Format.values:
        hint = suggestion(format[:100], Webhook.Format.values)
        raise ValidationError({"format": f"There is no such format. {hint}"})
    webhook.format, webhook.events, webhook.enabled = format, _topics(events), enabled
    validate(webhook)
    url_changed = url is not None and _replace_url(webhook, url.strip())
    secret_changed = secret is not None and _replace_secret(webhook, secret.strip(), OVERLAP_HOURS)
    # A variable that no longer holds the value would undo the change at the next `export` and `apply`.
    if url_env is not None or url_changed:
        webhook.url_env = url_env or ""
    if secret_env is not None or secret_changed:
        webhook.secret_env = secret_env or ""
    validate(webhook)
    webhook.save()
    edit.saved(webhook, before, secret_changed=url_changed or secret_changed)
    return webhook


def rotate_secret(edit: Edit, webhook: Webhook, overlap_hours: int = OVERLAP_HOURS) -> str:
    """Returns the new secret. Messages also carry the old one's signature until the overlap ends."""
    if not 0 <= overlap_hours <= MAX_OVERLAP_HOURS:
        raise ValidationError({"overlap_hours": f"Use 0 to {MAX_OVERLAP_HOURS} hours."})
    before = webhook.describe()
    _replace_secret(webhook, _new_secret(), overlap_hours)
    webhook.secret_env = ""
    webhook.save()
    edit.saved(webhook, before, secret_changed=True)
    return webhook.secret()


def retire_webhook(edit: Edit, webhook: Webhook) -> None:
    edit.remove(webhook)
    Webhook.of(edit.tenant).filter(pk=webhook.pk).update(
        sealed_url=None, sealed_secret=None, sealed_old_secret=None
    )


def _topics(events: Sequence[str]) -> list[str]:
    for event in events:
        if event not in Topic.values:
            hint = suggestion(event[:100], Topic.values)
            raise ValidationError({"events": f"There is no such event. {hint}"})
    if not events:
        raise ValidationError({"events": "Choose at least one event."})
    return [topic for topic in Topic.values if topic in events]


def _replace_url(webhook: Webhook, url: str) -> bool:
    if url and url == webhook.url():
        return False
    if len(url) > MAX_URL:
        raise ValidationError({"url": f"Keep the URL to {MAX_URL:,} characters."})
    try:
        validators.validate_webhook_url(url)
    except ValidationError as error:
        raise ValidationError({"url": error.messages}) from None
    webhook.set_url(url)
    return True


def _replace_secret(webhook: Webhook, secret: str, overlap_hours: int) -> bool:
    if not _is_secret(secret):
        raise ValidationError({"secret": f"A secret is {_SECRET_PREFIX} and 24 to 64 bytes in base64."})
    if secret == webhook.secret():
        return False
    overlaps = webhook.sealed_secret and overlap_hours
    until = timezone.now() + timedelta(hours=overlap_hours) if overlaps else None
    webhook.set_secret(secret, keep_old_until=until)
    return True


def _is_secret(text: str) -> bool:
    try:
        key = base64.b64decode(text.removeprefix(_SECRET_PREFIX), validate=True)
    except ValueError:
        return False
    return text.startswith(_SECRET_PREFIX) and 24 <= len(key) <= 64


def _new_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
