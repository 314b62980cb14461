"""Policies: the limits and rules that bind a tenant's agents."""

from collections.abc import Iterable, Mapping
from typing import Any

from tenants.actions.editing import Edit, validate
from tenants.models import Policy
from tenants.policies.kinds import read_spec, spec_fields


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
    policy = Policy.active(edit.tenant).filter(name=name).first()
    before = policy.describe() if policy else None
    policy = policy or Policy(tenant=edit.tenant, name=name)
    policy.kind, policy.mode, policy.agents = kind, mode, sorted(set(agents))
    policy.spec = spec_fields(read_spec(kind, spec))
    validate(policy)
    policy.save()
    edit.saved(policy, before)
    return policy


def retire_policy(edit: Edit, policy: Policy) -> None:
    edit.remove(policy)
