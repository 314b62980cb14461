"""Agents: the programs that call through a tenant's endpoint."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError

from tenants.actions.backends import find_backend
from tenants.actions.editing import Edit, validate
from tenants.models import TOOL_KINDS, Agent, AgentKey


def save_agent(edit: Edit, *, name: str, backends: Iterable[str] = (), allow_unsigned: bool = False) -> Agent:
    """Create or replace the agent of this name. `backends` names the tool backends that it may use."""
    agent = Agent.active(edit.tenant).filter(name=name).first()
    before = agent.describe() if agent else None
    if agent is None:
        agent = Agent(tenant=edit.tenant, name=name)
    agent.allow_unsigned = allow_unsigned
    validate(agent)
    granted = [find_backend(edit, backend, "backends") for backend in backends]
    for backend in granted:
        if backend.kind not in TOOL_KINDS:
            complaint = f'"{backend}" is not a tool backend. Models need no grant.'
            raise ValidationError({"backends": complaint})
    agent.save()
    agent.backends.set(granted)
    edit.saved(agent, before)
    return agent


def retire_agent(edit: Edit, agent: Agent) -> None:
    """Retire an agent and revoke its keys. Its sessions and receipts stay."""
    for key in AgentKey.active(edit.tenant).filter(agent=agent):
        edit.remove(key)
    edit.remove(agent)
