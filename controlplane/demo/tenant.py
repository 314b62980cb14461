"""The sample tenant. Each start points it at that start's stand-ins and gives its agent a new key."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from django.core.management import CommandError
from django.db import transaction

from controlplane.demo.provider import MODEL
from controlplane.demo.stand_ins import HOST
from tenants.actions import agents, backends, keys, members, policies, routes, tenants
from tenants.actions.editing import editing
from tenants.keys import Scope
from tenants.models import AddressAllowance, Backend, BackendKind, Change, Policy, Tenant, User
from tenants.roles import Actor, Role

SLUG = "demo"
_ACTOR = Actor.operator("serve --demo")
_AGENT = "demo-agent"
_BACKEND = "stand-in"
_SHOP = "shop"
_OWNER = "demo@example.com"
_POLICIES: dict[str, tuple[str, dict[str, Any]]] = {
    "daily-budget": ("budget", {"per": "agent", "period": "day", "max_usd": 5}),
    "no-deletes": ("tools", {"deny": ["*delete*"], "proposed": True}),
    "large-refunds": (
        "approval",
        {"tools": ["shop__refund"], "approvers": [_OWNER], "when": [{"argument": "amount", "above": 500}]},
    ),
}


@contextmanager
def demo_tenant(port: int) -> Iterator[tuple[User, str]]:
    """Yields the tenant's owner and an agent key."""
    with transaction.atomic():
        tenant = _find_or_create()
        _withdraw_allowance(tenant)
        with editing(_ACTOR, tenant) as edit:
            owner = members.save_member(edit, email=_OWNER, role=Role.OWNER).user
            tenants.allow_address(edit, host=HOST, port=port)
            url = f"http://{HOST}:{port}/v1"
            backends.save_backend(edit, name=_BACKEND, kind=BackendKind.OPENAI_CHAT, url=url, api_key="")
            sample_price = {"input": Decimal(3), "output": Decimal(15)}
            routes.save_route(edit, name=MODEL, targets=[(_BACKEND, "")], price=sample_price)
            backends.save_backend(edit, name=_SHOP, kind=BackendKind.MCP, url=f"http://{HOST}:{port}/mcp")
            agents.save_agent(edit, name=_AGENT, backends=[_SHOP])
            for name, (kind, spec) in _POLICIES.items():
                # Only once, so that what a visitor makes of it survives a restart.
                if not Policy.of(tenant).filter(name=name).exists():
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
    """Once the stand-ins are gone, any program may take their port."""
    urls = Backend.active(tenant).filter(name=_BACKEND).values_list("url", flat=True)
    with editing(_ACTOR, tenant) as edit:
        for allowance in AddressAllowance.of(tenant):
            if f"http://{allowance}/v1" in urls:
                tenants.remove_allowance(edit, allowance)
