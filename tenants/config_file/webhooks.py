"""Applies a file's webhooks. Their URLs and secrets come from variables, and never from the file."""

from collections.abc import Mapping

from django.core.exceptions import ValidationError

from tenants.actions.editing import Edit
from tenants.actions.webhooks import save_webhook
from tenants.config_file.reading import WebhookEntry, not_a_variable
from tenants.config_file.values import Value
from tenants.webhooks import Webhook


def apply_webhook(
    edit: Edit, entry: WebhookEntry, stored: Webhook | None, variables: Mapping[str, str]
) -> None:
    source = entry.source
    mistakes = len(source.findings.mistakes)
    url = _read(source["url_env"], "URL", variables, stored and stored.url_env)
    secret = _read(source["secret_env"], "secret", variables, stored and stored.secret_env)
    if stored is None and not entry.url_env:
        source.mistake('Add "url_env", which a new webhook needs: the variable that holds its URL.')
    if len(source.findings.mistakes) > mistakes:
        return
    try:
        save_webhook(
            edit,
            name=entry.name,
            url=url,
            format=entry.format,
            events=entry.events,
            enabled=entry.enabled,
            secret=secret,
            url_env=entry.url_env,
            secret_env=entry.secret_env,
        )
    except ValidationError as error:
        for field, messages in error.message_dict.items():
            is_read = field in ("url", "secret")
            place, where = (f"{field}_env", "In this variable: ") if is_read else (field, "")
            source[place].mistake(where + " ".join(messages))
        return
    if stored is None and secret is None and entry.format == Webhook.Format.JSON:
        source.warn("Nobody has seen this webhook's secret. Set secret_env, or rotate it on the dashboard.")


def _read(source: Value, what: str, variables: Mapping[str, str], stored_name: object) -> str | None:
    """The value to store, or None to keep what is stored. `stored_name` is None for a new webhook."""
    if not (variable := source.text()):
        return None
    if value := variables.get(variable, "").strip():
        return value
    if variable != variable.upper() and variable != stored_name:
        # A secret can pass for a variable's name, so this is neither shown nor stored.
        source.mistake(f"No variable of this name is set. {not_a_variable(what)}")
    elif stored_name is None:
        source.mistake(f"{variable} is not set, and this webhook is new. Export it and try again.")
    else:
        source.warn(f"{variable} is not set, so the stored {what} is kept.")
    return None
