"""Agents: the programs that call through a tenant's endpoint."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.utils import timezone

from tenants.actions.backends import find_backend
from tenants.actions.editing import Description, Edit, append_revocation, validate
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
        self._stored = stored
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
        before = agent.describe() if agent.pk else None
        if before and before["backends"] == granted and attrgetter(*_SETTINGS)(agent) == settings:
            return
        agent.allow_unsigned, agent.allow_personal_keys, agent.team = settings
        validate(agent)
        self._drafts.append(_Draft(agent, list(map(self._tool_backend, granted)), before))

    def save(self) -> None:
        """Write what was added since the last save."""
        drafts, self._drafts = self._drafts, []
        for start in range(0, len(drafts), CHUNK_SIZE):
            self._write(drafts[start : start + CHUNK_SIZE])

    def _write(self, drafts: list[_Draft]) -> None:
        grant = Agent.backends.through
        replaced = [draft.agent for draft in drafts if draft.before]
        Agent.unscoped.bulk_update(replaced, _SETTINGS)
        Agent.unscoped.bulk_create(draft.agent for draft in drafts if not draft.before)
        grant.objects.filter(agent__in=replaced).delete()
        grant.objects.bulk_create(
            grant(agent=draft.agent, backend=backend) for draft in drafts for backend in draft.backends
        )
        # Read back, so that the log says what is stored.
        agents = Agent.of(self._edit.tenant).prefetch_related("backends")
        saved = agents.in_bulk([draft.agent.pk for draft in drafts])
        for draft in drafts:
            self._edit.saved(saved[draft.agent.pk], draft.before)


def retire_agent(edit: Edit, agent: Agent) -> None:
    """Retire an agent and revoke its keys. Its sessions and receipts stay."""
    keys = AgentKey.active(edit.tenant).filter(agent=agent).select_related("agent").order_by("id")
    key_ids = retire_keys(edit, list(keys))
    if edit.remove_alone(agent):
        by = edit.actor.public_name
        append_revocation(edit.tenant, by, Revocation.Kind.AGENT, agent.name, key_ids=key_ids)


def retire_keys(edit: Edit, keys: list[AgentKey]) -> list[int]:
    """Together, so that thousands hold the tenant's lock briefly. Read them under it. Returns their ids."""
    key_ids, now = [key.pk for key in keys], timezone.now()
    for start in range(0, len(key_ids), CHUNK_SIZE):
        AgentKey.of(edit.tenant).filter(pk__in=key_ids[start : start + CHUNK_SIZE]).update(retired_at=now)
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
