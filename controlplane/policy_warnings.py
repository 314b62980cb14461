"""Warns of the rules that match nothing in a tenant, for `apply` and for the dashboard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from django.utils import timezone

from controlplane.prices import unpriced_targets
from tenants.actions.editing import suggestion
from tenants.actions.policies import no_such_member
from tenants.config_file.reading import Config
from tenants.config_file.stored import Stored
from tenants.models import TOOL_KINDS, AgentKey, Issuer, Member
from tenants.patterns import Wildcard
from tenants.policies.approval import Approval
from tenants.policies.base import Spec
from tenants.policies.limits import Budget, Rate
from tenants.policies.reading import Path
from tenants.policies.rules import Arguments, Mission, Models, Tools

MAX_WARNINGS = 50
NAMES_SHOWN = 5
# Coding agents name the tools of their own MCP servers mcp__{server}__{tool}.
_AGENTS_OWN_PREFIX = "mcp"
_ANY_TEAM = "*"

_Warnings = Iterator[tuple[Path, str]]


def warn_of_idle_rules(config: Config, stored: Stored) -> None:
    tenant = Surroundings(config.tenant, stored)
    warnings = (
        (policy.source.at(*path), message)
        for policy in config.policies.entries
        for path, message in tenant.warnings(policy.spec, policy.agents)
    )
    for count, (place, message) in enumerate(warnings):
        if count == MAX_WARNINGS:
            place.warn(f"Stopped checking policies here, after {MAX_WARNINGS} warnings.")
            break
        place.warn(message)


def some_of(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


class _Catalogue:
    """Names, some of which may be patterns themselves, to look patterns up in."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)
        self._patterns = [name for name in self.names if "*" in name]

    def matching(self, pattern: str) -> Iterable[str]:
        return filter(Wildcard(pattern).matches, self.names) if "*" in pattern else self.names & {pattern}

    def meets(self, pattern: str) -> bool:
        return any(self.matching(pattern)) or any(_overlap(other, pattern) for other in self._patterns)


def _overlap(pattern: str, other: str) -> bool:
    """Whether some name matches both. `pattern` has a *."""
    if "*" not in other:
        return Wildcard(pattern).matches(other)
    (start, *_, end), (other_start, *_, other_end) = pattern.split("*"), other.split("*")
    # The stars can take in whatever stands between the ends.
    return (start.startswith(other_start) or other_start.startswith(start)) and (
        end.endswith(other_end) or other_end.endswith(end)
    )


class Surroundings:
    """What a tenant has, for its policies to be checked against."""

    def __init__(self, slug: str, stored: Stored) -> None:
        self._slug, self._stored = slug, stored
        self._agents = _Catalogue(stored.agents)
        self._routes = _Catalogue(stored.models)
        self._tool_backends = _Catalogue(
            name for name, backend in stored.backends.items() if backend.kind in TOOL_KINDS
        )
        # What restricts ignores case, and a denial also follows a model to its targets.
        upstream = (target.model for route in stored.models.values() for target in route.targets.all())
        self._deniable_models = _Catalogue(name.casefold() for name in (*stored.models, *upstream) if name)
        self._restrictable_backends = _Catalogue(name.casefold() for name in self._tool_backends.names)

    def warnings(self, spec: Spec, agents: Sequence[str]) -> _Warnings:
        for index, pattern in enumerate(agents):
            if not self._agents.meets(pattern):
                yield ("agents", index), _no_such("agent", pattern, self._agents.names)
        if type(spec) is Models:
            for path, pattern in _listed(spec):
                if not _meets(path, pattern, self._routes, self._deniable_models):
                    yield path, _no_such("model", pattern, self._routes.names)
        yield from self._unknown_tools(spec)
        if isinstance(spec, Mission) and spec.expires_at and spec.expires_at <= timezone.now():
            yield ("expires_at",), "This mission has expired, so it allows no tool."
        if isinstance(spec, Budget | Rate) and spec.per == "team":
            teamless = [name for name in self._selected(agents) if not self._teams[name]]
            if teamless:
                advice = "This policy refuses their calls. Give each a team, or leave it out of agents."
                yield ("per",), f"These agents have no team: {some_of(teamless)}. {advice}"
        if isinstance(spec, Budget):
            yield from self._budget_warnings(agents, spec)
        if isinstance(spec, Approval):
            for index, email in enumerate(spec.approvers):
                if email.lower() not in self._members:
                    yield ("approvers", index), no_such_member(email)

    def _unknown_tools(self, spec: Spec) -> _Warnings:
        if getattr(spec, "proposed", False):
            return  # An agent's own tools may have any name.
        for path, pattern in _tool_patterns(spec):
            backend, separator, _ = pattern.partition("__")
            # A * may stand for a backend's name, the separator, and more.
            prefix = backend.partition("*")[0] + "*" if "*" in backend else backend
            known = _meets(path, prefix, self._tool_backends, self._restrictable_backends)
            if isinstance(spec, Approval) and not (separator or ("*" in backend and known)):
                advice = "Name a tool as {backend}__{tool}, or no call to it is parked."
                yield path, f'"{pattern}" matches no tool of a backend. {advice}'
            elif separator and backend != _AGENTS_OWN_PREFIX and not known:
                yield path, _no_such("tool backend", backend, self._tool_backends.names)

    def _budget_warnings(self, agents: Sequence[str], budget: Budget) -> _Warnings:
        if (budget.overrides or budget.top_ups) and (holders := self._holders(agents, budget)) is not None:
            for field, adjustments in (("overrides", budget.overrides), ("top_ups", budget.top_ups)):
                for index, adjustment in enumerate(adjustments):
                    if (holder := adjustment.holder) and holder not in holders:
                        message = (
                            f'This budget binds no {budget.per} "{holder}". {suggestion(holder, holders)}'
                        )
                        yield (field, index, "holder"), message
        for index, top_up in enumerate(budget.top_ups):
            if top_up.expires_at <= timezone.now():
                yield (
                    ("top_ups", index, "expires_at"),
                    "This top-up has expired, so it adds nothing.",
                )
        if budget.max_usd is not None and self._unpriced:
            advice = "A dollar budget refuses calls to such a model. Give each a price."
            yield ("max_usd",), f"These models have no known price: {some_of(self._unpriced)}. {advice}"

    def _holders(self, agents: Sequence[str], budget: Budget) -> set[str] | None:
        """None where they cannot be known before calls come."""
        if budget.per == "agent":
            return set(self._selected(agents))
        if budget.per != "team":
            return None
        teams = {team for name in self._selected(agents) for team in self._teams[name]}
        return None if _ANY_TEAM in teams else teams

    @cached_property
    def _teams(self) -> dict[str, set[str]]:
        """Each agent's own, and those that its keys and issuers give it."""
        active = {"tenant__slug": self._slug, "retired_at": None}
        claimed = (
            Issuer.unscoped.filter(**active).exclude(team_claim="").values_list("agents__name", flat=True)
        )
        teams = defaultdict(set)
        for name, team in (
            *((name, agent.team) for name, agent in self._stored.agents.items()),
            *AgentKey.unscoped.filter(**active).values_list("agent__name", "team"),
            *((name, _ANY_TEAM) for name in claimed),
        ):
            if team:
                teams[name].add(team)
        return teams

    @cached_property
    def _members(self) -> set[str]:
        return set(Member.unscoped.filter(tenant__slug=self._slug).values_list("user__email", flat=True))

    def _selected(self, agents: Sequence[str]) -> list[str]:
        if not agents:
            return list(self._stored.agents)
        return sorted({name for pattern in agents for name in self._agents.matching(pattern)})

    @cached_property
    def _unpriced(self) -> list[str]:
        routes = self._stored.models.items()
        return [name for name, route in routes if unpriced_targets(name, route.price, route.targets.all())]


def _meets(path: Path, pattern: str, allowable: _Catalogue, restrictable: _Catalogue) -> bool:
    return allowable.meets(pattern) if path[0] == "allow" else restrictable.meets(pattern.casefold())


def _no_such(noun: str, pattern: str, names: Iterable[str]) -> str:
    return f'No {noun} matches "{pattern}". {suggestion(pattern, names)}'


def _numbered(patterns: Iterable[str] | None, *path: str) -> Iterator[tuple[Path, str]]:
    return (((*path, index), pattern) for index, pattern in enumerate(patterns or ()))


def _listed(spec: Models) -> Iterator[tuple[Path, str]]:
    yield from _numbered(spec.allow, "allow")
    yield from _numbered(spec.deny, "deny")


def _tool_patterns(spec: Spec) -> Iterator[tuple[Path, str]]:
    match spec:
        case Tools():
            yield from _listed(spec)
        case Arguments() | Approval():
            yield from _numbered(spec.tools, "tools")
        case Mission():
            for intent, tools in spec.intents.items():
                yield from _numbered(tools, "intents", intent)
        case Budget():
            for pattern in spec.max_calls_per_tool:
                yield ("max_calls_per_tool", pattern), pattern
            for name, payout in spec.payouts.items():
                yield from _numbered(payout.tools, "payouts", name, "tools")
