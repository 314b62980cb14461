"""Agents: the programs that call through a tenant's endpoint."""

from collections.abc import Iterable
from functools import cache, partial

from django.core.exceptions import ValidationError
from django.db.models import prefetch_related_objects

from tenants.actions.backends import find_backend
from tenants.actions.editing import Edit, validate
from tenants.models import TOOL_KINDS, Agent, AgentKey, Backend

BATCH_SIZE = 2000


def save_agent(edit: Edit, *, name: str, backends: Iterable[str] = (), allow_unsigned: bool = False) -> Agent:
    """Create or replace the agent of this name. `backends` names the tool backends that it may use."""
    agent = Agent.active(edit.tenant).filter(name=name).first()
    before = agent.describe() if agent else None
    if agent is None:
        agent = Agent(tenant=edit.tenant, name=name)
    agent.allow_unsigned = allow_unsigned
    validate(agent)
    granted = [_tool_backend(edit, backend) for backend in backends]
    agent.save()
    agent.backends.set(granted)
    edit.saved(agent, before)
    return agent


class NewAgents:
    """Checks agents one by one and creates them together, so that thousands hold the tenant's lock briefly.

    The caller makes sure that each name is new.
    """

    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._tool_backend = cache(partial(_tool_backend, edit))
        self._grants: list[tuple[Agent, set[Backend]]] = []

    def add(self, *, name: str, backends: Iterable[str], allow_unsigned: bool) -> None:
        agent = Agent(tenant=self._edit.tenant, name=name, allow_unsigned=allow_unsigned)
        validate(agent)
        self._grants.append((agent, set(map(self._tool_backend, backends))))

    def create(self) -> None:
        grant = Agent.backends.through
        for start in range(0, len(self._grants), BATCH_SIZE):
            batch = self._grants[start : start + BATCH_SIZE]
            agents = Agent.unscoped.bulk_create(agent for agent, _ in batch)
            grant.objects.bulk_create(
                grant(agent=agent, backend=backend) for agent, backends in batch for backend in backends
            )
            prefetch_related_objects(agents, "backends")
            for agent in agents:
                self._edit.saved(agent)
        self._grants.clear()


def retire_agent(edit: Edit, agent: Agent) -> None:
    """Retire an agent and revoke its keys. Its sessions and receipts stay."""
    for key in AgentKey.active(edit.tenant).filter(agent=agent):
        edit.remove(key)
    edit.remove(agent)


def _tool_backend(edit: Edit, name: str) -> Backend:
    backend = find_backend(edit, name, "backends")
    if backend.kind not in TOOL_KINDS:
        raise ValidationError(
            {"backends": f'"{backend}" is not a tool backend. An agent may use every model without a grant.'}
        )
    return backend
