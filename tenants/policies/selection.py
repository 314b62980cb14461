"""A tenant's policies as the call path reads them, and which of them bind an agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, cast

from tenants import models
from tenants.patterns import Wildcard
from tenants.policies.base import Spec
from tenants.policies.kinds import read_spec


@dataclass(frozen=True, slots=True, eq=False)
class Policy[S: Spec]:
    id: int
    name: str
    kind: str
    # False for one that only observes.
    enforces: bool
    # Empty for every agent.
    agents: tuple[Wildcard, ...]
    spec: S


class _Compiler(Protocol):
    def __call__[T](self, build: Callable[[Rules], T], /) -> T: ...


class Rules:
    """The policies that bind an agent, in the order of their names. Agents bound alike share one."""

    def __init__(self, policies: Sequence[Policy[Spec]]) -> None:
        self._policies = policies
        # What a function makes of these policies. It runs once for each config version.
        self.compiled = cast(_Compiler, cache(lambda build: build(self)))

    def of[K: Spec](self, kind: type[K]) -> list[Policy[K]]:
        found: list[Any] = [policy for policy in self._policies if type(policy.spec) is kind]
        return found


class Policies:
    def __init__(self, policies: Sequence[Policy[Spec]]) -> None:
        self.all = tuple(policies)
        self._by_agent: dict[str, Rules] = {}
        self._by_selection: dict[tuple[Policy[Spec], ...], Rules] = {}

    def for_agent(self, agent: str) -> Rules:
        rules = self._by_agent.get(agent)
        if rules is None:
            selected = tuple(
                policy
                for policy in self.all
                if not policy.agents or any(pattern.matches(agent) for pattern in policy.agents)
            )
            rules = self._by_agent[agent] = self._by_selection.setdefault(selected, Rules(selected))
        return rules


def load_policies(tenant: models.Tenant) -> Policies:
    return Policies(
        [
            Policy(
                row.pk,
                row.name,
                row.kind,
                row.mode == models.Policy.Mode.ENFORCE,
                tuple(map(Wildcard, row.agents)),
                read_spec(row.kind, row.spec),
            )
            for row in models.Policy.active(tenant).order_by("name")
        ]
    )
