"""Agents: the programs that call through a tenant's endpoint."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import batched
from operator import attrgetter
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.utils import timezone

from tenants.actions.backends import find_backend
from tenants.actions.editing import Description, Edit, database_time, new_revocation, validate
from tenants.models import TOOL_KINDS, Agent, AgentKey, Backend, Revocation

CHUNK_SIZE = 2000
_SETTINGS = ("allow_unsigned", "allow_personal_keys", "team")


def save_agent(
    edit: Edit,
    *,
    name: str,
    backends: Iterable[str] = (),
    allow_unsigned: bool = False,
    allow_personal_keys: bool = False,
    team: str = "",
) -> Agent:
    """Create or replace the agent of this name. `backends` names the tool backends that it may use.

    Without `allow_personal_keys` members make no more keys for it. Those that they have go on working.
    """
    namesakes = Agent.active(edit.tenant).filter(name=name)
    batch = AgentBatch(edit, {agent.name: agent for agent in namesakes})
    batch.add(
        name=name,
        backends=backends,
        allow_unsigned=allow_unsigned,
        allow_personal_keys=allow_personal_keys,
        team=team,
    )
    batch.save()
    return namesakes.get()


class _Draft(NamedTuple):
    agent: Agent
    backends: list[Backend]
    before: Description


class AgentBatch:
    """Checks agents one by one and saves them together, so that thousands hold the tenant's lock briefly.

    `stored` must hold, by name, every active agent that an added one replaces. Add each name once.
    """

    def __init__(self, edit: Edit, stored: Mapping[str, Agent]) -> None:
        self._edit = edit
        self._stored, self._grants = stored, grants_of(stored.values())
        self._tool_backend = cache(partial(_tool_backend, edit))
        self._drafts: list[_Draft] = []

    def add(
        self,
        *,
        name: str,
        backends: Iterable[str],
        allow_unsigned: bool,
        allow_personal_keys: bool,
        team: str,
    ) -> None:
        granted, settings = sorted(set(backends)), (allow_unsigned, allow_personal_keys, team)
        agent = self._stored.get(name) or Agent(tenant=self._edit.tenant, name=name)
        before = agent.describe_with(self._grants[agent.pk]) if agent.pk else None
        if before and before["backends"] == granted and attrgetter(*_SETTINGS)(agent) == settings:
            return
        agent.allow_unsigned, agent.allow_personal_keys, agent.team = settings
        validate(agent)
        self._drafts.append(_Draft(agent, list(map(self._tool_backend, granted)), before))

    def save(self) -> None:
        """Write what was added since the last save."""
        drafts, self._drafts = self._drafts, []
        for chunk in batched(drafts, CHUNK_SIZE, strict=False):
            self._write(chunk)

    def _write(self, drafts: tuple[_Draft, ...]) -> None:
        grant = Agent.backends.through
        # An upsert, because bulk_update builds an expression for each value.
        Agent.unscoped.bulk_create(
            (draft.agent for draft in drafts),
            update_conflicts=True,
            unique_fields=["id"],
            update_fields=_SETTINGS,
        )
        grant.objects.filter(agent__in=[draft.agent.pk for draft in drafts if draft.before]).delete()
        grant.objects.bulk_create(
            grant(agent_id=agent.pk, backend_id=each.pk) for agent, backends, _ in drafts for each in backends
        )
        for agent, backends, before in drafts:
            self._edit.record(agent.noun, agent.name, before, agent.describe_with(map(str, backends)))


def grants_of(agents: Iterable[Agent]) -> defaultdict[int, list[str]]:
    """The names of their backends, by agent id. A prefetch takes ten times as long."""
    names = defaultdict(list)
    for ids in batched((agent.pk for agent in agents), CHUNK_SIZE, strict=False):
        grants = Agent.backends.through.objects.filter(agent__in=ids)
        for agent_id, name in grants.values_list("agent", "backend__name"):
            names[agent_id].append(name)
    return names


def retire_agent(edit: Edit, agent: Agent) -> None:
    """Retire an agent and revoke its keys. Its sessions and receipts stay."""
    if agent.tenant_id != edit.tenant.pk:
        raise ValueError("This agent belongs to another tenant.")
    # Read again under the tenant's lock, so that of two removals only one is logged.
    retire_agents(edit, Agent.active(edit.tenant).filter(pk=agent.pk))


def retire_agents(edit: Edit, agents: Iterable[Agent]) -> None:
    """Together, so that thousands hold the tenant's lock briefly. Read them under it."""
    tenant, by = edit.tenant, edit.actor.public_name
    for chunk in batched(agents, CHUNK_SIZE, strict=False):
        keys = list(AgentKey.active(tenant).filter(agent__in=chunk).select_related("agent").order_by("id"))
        retire_keys(edit, keys)
        key_ids = defaultdict(list)
        for key in keys:
            key_ids[key.agent_id].append(key.pk)
        grants, now = grants_of(chunk), database_time(tenant)
        Agent.of(tenant).filter(pk__in=[agent.pk for agent in chunk]).update(retired_at=timezone.now())
        for agent in chunk:
            edit.record(agent.noun, agent.name, agent.describe_with(grants[agent.pk]), None)
        Revocation.unscoped.bulk_create(
            new_revocation(tenant, now, by, Revocation.Kind.AGENT, agent.name, key_ids=key_ids[agent.pk])
            for agent in chunk
        )


def retire_keys(edit: Edit, keys: list[AgentKey]) -> list[int]:
    """Together, so that thousands hold the tenant's lock briefly. Read them under it. Returns their ids."""
    key_ids, now = [key.pk for key in keys], timezone.now()
    for ids in batched(key_ids, CHUNK_SIZE, strict=False):
        AgentKey.of(edit.tenant).filter(pk__in=ids).update(retired_at=now)
    for key in keys:
        edit.record(key.noun, str(key), key.describe(), None)
    return key_ids


def _tool_backend(edit: Edit, name: str) -> Backend:
    backend = find_backend(edit, name, "backends")
    if backend.kind not in TOOL_KINDS:
        raise ValidationError(
            {"backends": f'"{backend}" is not a tool backend. An agent may use every model without a grant.'}
        )
    return backend
