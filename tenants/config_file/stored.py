"""What a tenant has now, of the things that a config file describes."""

from dataclasses import dataclass

from django.db.models import QuerySet

from tenants.models import Agent, Backend, ModelRoute, Policy, Tenant
from tenants.webhooks import Webhook


@dataclass(frozen=True)
class Stored:
    backends: dict[str, Backend]
    models: dict[str, ModelRoute]
    agents: dict[str, Agent]
    policies: dict[str, Policy]
    webhooks: dict[str, Webhook]


def load_stored(tenant: Tenant) -> Stored:
    """Load it all by name, in a few queries. Agents come without their backends: see `grants_of`."""
    return Stored(
        _by_name(Backend.active(tenant)),
        _by_name(ModelRoute.active(tenant).prefetch_related("targets__backend")),
        _by_name(Agent.active(tenant)),
        _by_name(Policy.active(tenant)),
        _by_name(Webhook.active(tenant)),
    )


def _by_name[Named: (Backend, ModelRoute, Agent, Policy, Webhook)](rows: QuerySet[Named]) -> dict[str, Named]:
    # In chunks, because a prefetch spends one of the database's limited query parameters on each row.
    return dict(sorted((row.name, row) for row in rows.iterator(chunk_size=2000)))
