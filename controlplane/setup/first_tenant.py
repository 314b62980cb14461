"""Creates all that a first call needs, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from django.db import transaction

from controlplane.setup.presets import Preset
from tenants.actions.agents import save_agent
from tenants.actions.backends import save_backend
from tenants.actions.editing import Edit, editing
from tenants.actions.keys import create_agent_key
from tenants.actions.members import save_member
from tenants.actions.routes import save_route
from tenants.actions.tenants import allow_address, create_tenant
from tenants.actions.users import change_user
from tenants.models import User
from tenants.roles import COMMAND_LINE, Role
from tenants.validators import host_and_port

FREE = {"input": Decimal(0), "output": Decimal(0)}


@dataclass(frozen=True)
class Provider:
    preset: Preset
    url: str
    api_key: str = field(repr=False)
    api_key_env: str
    # What a local server lists.
    models: Sequence[str]
    needs_allowance: bool


@transaction.atomic
def create_first_tenant(*, slug: str, email: str, agent: str, provider: Provider) -> tuple[User, str]:
    """Returns the owner and the agent's key."""
    with editing(COMMAND_LINE, create_tenant(COMMAND_LINE, slug=slug)) as edit:
        owner = save_member(edit, email=email, role=Role.OWNER).user
        add_provider(edit, provider)
        save_agent(edit, name=agent)
        _, key = create_agent_key(edit, agent=agent)
    if not User.objects.filter(is_operator=True, is_active=True).exists():
        change_user(COMMAND_LINE, owner, is_active=owner.is_active, is_operator=True)
    return owner, key


def add_provider(edit: Edit, provider: Provider) -> None:
    """Its backend, and routes that send every model there."""
    backend = provider.preset.name
    save_backend(
        edit,
        name=backend,
        kind=provider.preset.kind,
        url=provider.url,
        api_key=provider.api_key,
        api_key_env=provider.api_key_env,
    )
    if provider.needs_allowance:
        host, port = host_and_port(provider.url)
        allow_address(edit, host=host, port=port)
    # The named routes are what /v1/models lists; * takes any other, such as one pulled later.
    for model in (*provider.models, "*"):
        save_route(
            edit, name=model, targets=[(backend, "")], price=FREE if provider.preset.is_local else None
        )
