"""The sample tenant. Each start points it at that start's stand-in and gives its agent a new key."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from django.core.management import CommandError
from django.db import transaction

from controlplane.demo.provider import MODEL
from tenants.actions import agents, backends, keys, members, policies, routes, tenants
from tenants.actions.editing import editing
from tenants.keys import Scope
from tenants.models import AddressAllowance, Backend, BackendKind, Change, Policy, Tenant, User
from tenants.roles import Actor, Role

SLUG = "demo"
_ACTOR = Actor.operator("serve --demo")
_AGENT = "demo-agent"
_BACKEND = "stand-in"
_HOST = "127.0.0.1"
_POLICIES: dict[str, tuple[str, dict[str, Any]]] = {
    "daily-budget": ("budget", {"per": "agent", "period": "day", "max_usd": 5}),
    "no-deletes": ("tools", {"deny": ["*delete*"], "proposed": True}),
}


@contextmanager
def demo_tenant(provider_port: int) -> Iterator[tuple[User, str]]:
    """Yields the tenant's owner and an agent key."""
    with transaction.atomic():
        tenant = _find_or_create()
        _withdraw_allowance(tenant)
        with editing(_ACTOR, tenant) as edit:
            owner = members.save_member(edit, email="demo@example.com", role=Role.OWNER).user
            tenants.allow_address(edit, host=_HOST, port=provider_port)
            url = f"http://{_HOST}:{provider_port}/v1"
            backends.save_backend(edit, name=_BACKEND, kind=BackendKind.OPENAI_CHAT, url=url, api_key="")
            sample_price = {"input": Decimal(3), "output": Decimal(15)}
            routes.save_route(edit, name=MODEL, targets=[(_BACKEND, "")], price=sample_price)
            agents.save_agent(edit, name=_AGENT)
            if not Policy.of(tenant).exclude(name=policies.STARTER["name"]).exists():
                # Only once, so that what a visitor makes of them survives a restart.
                for name, (kind, spec) in _POLICIES.items():
                    policies.save_policy(edit, name=name, kind=kind, spec=spec)
            _, key = keys.create_agent_key(edit, agent=_AGENT, scopes=Scope)
    try:
        yield owner, key
    finally:
        _withdraw_allowance(tenant)


def _find_or_create() -> Tenant:
    tenant = Tenant.objects.filter(slug=SLUG).first()
    if tenant is None:
        return tenants.create_tenant(_ACTOR, slug=SLUG, name="Demo (stand-in provider)")
    if not Change.of(tenant).filter(version=1, actor=_ACTOR.name).exists():
        raise CommandError(
            f'This database has a tenant "{SLUG}" of its own. Run the demo with another COUNTERSIGN_DATA_DIR.'
        )
    return tenant


def _withdraw_allowance(tenant: Tenant) -> None:
    """Once the stand-in is gone, any program may take its port."""
    urls = Backend.active(tenant).filter(name=_BACKEND).values_list("url", flat=True)
    with editing(_ACTOR, tenant) as edit:
        for allowance in AddressAllowance.of(tenant):
            if f"http://{allowance}/v1" in urls:
                tenants.remove_allowance(edit, allowance)
