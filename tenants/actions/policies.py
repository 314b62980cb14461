"""Policies: the limits and rules that bind a tenant's agents."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.utils import timezone

from tenants.actions.backends import find_backend
from tenants.actions.editing import Edit, as_json, suggestion, validate
from tenants.models import BackendKind, Member, Policy
from tenants.policies.approval import Approval
from tenants.policies.base import Spec
from tenants.policies.kinds import KINDS, read_spec, spec_fields
from tenants.policies.limits import Budget, TopUp
from tenants.policies.reading import read_written
from tenants.policies.rules import Authzen
from tenants.policies.shapes import given_fields

# What a policy of any kind has, beside its spec's fields.
COMMON_FIELDS = ("name", "kind", "mode", "agents")
MAX_POLICIES = 1000
MAX_AGENT_PATTERNS = 1000
# Every worker reads all of a tenant's policies again after each change.
MAX_TOTAL_MEBIBYTES = 1
TOO_MANY = f"A tenant may have at most {MAX_POLICIES:,} policies."
# What a new tenant starts with.
STARTER: dict[str, Any] = {
    "name": "loop-watch",
    "kind": "loop",
    "mode": Policy.Mode.OBSERVE.value,
    "agents": [],
}

_AGENT_PATTERN = re.compile(r"[A-Za-z0-9._*-]{1,64}")


def save_policy(
    edit: Edit,
    *,
    name: str,
    kind: str,
    spec: Mapping[str, Any],
    agents: Iterable[str] = (),
    mode: str = Policy.Mode.ENFORCE,
) -> Policy:
    """Create or replace the policy of this name. `agents` are names or patterns; none means every agent."""
    read = read_written(spec_class(kind), spec, beside=COMMON_FIELDS)
    stored = {policy.name: policy for policy in Policy.active(edit.tenant)}
    if isinstance(read, Approval):
        _check_new_approvers(edit, read, stored.get(name))
    batch = PolicyBatch(edit, stored)
    policy = batch.save(name=name, kind=kind, spec=read, agents=agents, mode=mode)
    batch.check_limits()
    return policy


class PolicyBatch:
    """Saves many policies, with no query for one that is unchanged. `stored` holds the active ones."""

    def __init__(self, edit: Edit, stored: Mapping[str, Policy]) -> None:
        self._edit = edit
        self._policies = dict(stored)

    def save(self, *, name: str, kind: str, spec: Spec, agents: Iterable[str], mode: str) -> Policy:
        policy = self._policies.get(name) or Policy(tenant=self._edit.tenant, name=name, kind=kind)
        refuse_other_kind(policy, kind)
        if mode not in Policy.Mode.values:
            raise ValidationError({"mode": f"This is not a choice. {suggestion(mode, Policy.Mode.values)}"})
        wanted = (mode, agent_patterns(agents), spec_fields(spec))
        if policy.pk and as_json((policy.mode, policy.agents, policy.spec)) == as_json(wanted):
            return policy
        if isinstance(spec, Authzen):
            _check_decision_point(self._edit, spec.backend)
        before = policy.describe() if policy.pk else None
        policy.mode, policy.agents, policy.spec = wanted
        validate(policy)
        policy.save()
        self._edit.saved(policy, before)
        self._policies[name] = policy
        return policy

    def check_limits(self) -> None:
        """Call it last, since a later policy may shrink and make room for an earlier one."""
        if len(self._policies) > MAX_POLICIES:
            raise ValidationError({NON_FIELD_ERRORS: TOO_MANY})
        size = sum(len(as_json((policy.agents, policy.spec))) for policy in self._policies.values())
        if size > MAX_TOTAL_MEBIBYTES * 1024 * 1024:
            message = f"A tenant's policies may take at most {MAX_TOTAL_MEBIBYTES} MiB together, as JSON."
            raise ValidationError({NON_FIELD_ERRORS: message})


def add_starter_policy(edit: Edit) -> Policy:
    return save_policy(edit, spec={}, **STARTER)


def is_untouched_starter(policy: Policy) -> bool:
    return policy.name == STARTER["name"] and policy.describe() == STARTER


def add_top_up(edit: Edit, policy: Policy, fields: Mapping[str, Any]) -> Policy:
    """Add a top-up to a budget that was read under this edit's lock, and drop those that have expired."""
    budget = read_spec(policy.kind, policy.spec)
    if not isinstance(budget, Budget):
        raise ValidationError(f'Only a budget takes top-ups, and "{policy}" is of kind {policy.kind}.')
    top_up, now = read_written(TopUp, fields), timezone.now()
    if top_up.expires_at <= now:
        raise ValidationError({"expires_at": "This time has passed. A time with no zone is in UTC."})
    top_ups = [given_fields(each) for each in (*budget.top_ups, top_up) if each.expires_at > now]
    spec = given_fields(budget) | {"top_ups": top_ups}
    return save_policy(
        edit, name=policy.name, kind=policy.kind, spec=spec, agents=policy.agents, mode=policy.mode
    )


def retire_policy(edit: Edit, policy: Policy) -> None:
    edit.remove(policy)


def spec_class(kind: str) -> type[Spec]:
    if kind not in KINDS:
        raise ValidationError({"kind": f"There is no such kind. {suggestion(kind[:100].lower(), KINDS)}"})
    return KINDS[kind]


def refuse_other_kind(policy: Policy, kind: str) -> None:
    if policy.kind != kind:
        raise ValidationError(
            {
                "kind": f'The policy "{policy}" is of kind {policy.kind}, which cannot change. '
                "Use another name, or remove that policy first."
            }
        )


def agent_patterns(agents: Iterable[str]) -> list[str]:
    patterns = sorted(set(agents))
    if len(patterns) > MAX_AGENT_PATTERNS:
        raise ValidationError({"agents": f"Give at most {MAX_AGENT_PATTERNS:,}. A * matches many agents."})
    if not all(map(_AGENT_PATTERN.fullmatch, patterns)):
        raise ValidationError({"agents": "Give agents' names, or patterns such as support-*."})
    return patterns


def _check_decision_point(edit: Edit, name: str) -> None:
    backend = find_backend(edit, name, "backend")
    if backend.kind != BackendKind.AUTHZEN:
        raise ValidationError(
            {"backend": f'The backend "{backend}" is of kind {backend.kind}. Name one of kind authzen.'}
        )


def no_such_member(email: str) -> str:
    return f'"{email}" is not a member of this tenant, and only members can approve. Add them as a member.'


def _check_new_approvers(edit: Edit, spec: Approval, stored: Policy | None) -> None:
    """A config file only warns of this, since it holds no members and may be what creates the tenant."""
    known = set(Member.of(edit.tenant).values_list("user__email", flat=True))
    # Someone who has left must not stand in the way of another change.
    known.update(map(str.lower, stored.spec.get("approvers", ()) if stored else ()))
    if strangers := [email for email in spec.approvers if email.lower() not in known]:
        raise ValidationError({"approvers": list(map(no_such_member, strangers))})
