"""An admin may name any variable beside a URL of their own. Whoever applied that would send its value."""

from collections.abc import Iterator

from tenants.config_file.exporting import Variable
from tenants.models import Backend, Change, Tenant
from tenants.roles import COMMAND_LINE, Actor
from tenants.webhooks import Webhook

# For each field that names a variable, what else decides where its value goes.
_FIELDS: list[tuple[type[Backend | Webhook], str, tuple[str, ...]]] = [
    (Backend, "api_key_env", ("url", "auth")),
    (Webhook, "url_env", ()),
    (Webhook, "secret_env", ()),
]


def named_by_others(reader: Actor, tenant: Tenant) -> Iterator[tuple[Variable, str]]:
    """Each with who last set it, where that is neither the reader nor an operator's command line."""
    for model, field, others in _FIELDS:
        naming = model.active(tenant).exclude(**{field: ""})
        changes = Change.of(tenant).filter(kind=model.noun, name__in=naming.values("name")).order_by("id")
        last_actor = {
            change.name: change.actor
            for change in changes.iterator()
            if any(
                (change.before or {}).get(part) != (change.after or {}).get(part) for part in (field, *others)
            )
        }
        for name, actor in sorted(last_actor.items()):
            if actor not in (reader.name, COMMAND_LINE.name):
                yield Variable(model.noun, name, field), actor
