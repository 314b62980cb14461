"""Trying a draft policy, for pages and REST alike: who may, and what is logged."""

import threading
from collections.abc import Iterable

from controlplane.content_reads import Via, log_read
from gateway.journal.errors import Busy
from gateway.trials.trial import reads_content, try_policy
from gateway.trials.verdicts import Report
from tenants.actions.policies import agent_patterns
from tenants.models import Tenant
from tenants.policies.base import Spec
from tenants.roles import Actor, Permission

_WAIT_SECONDS = 10
# One at a time in a process, however many people ask.
_turn = threading.Lock()


def run_trial(actor: Actor, tenant: Tenant, kind: str, spec: Spec, agents: Iterable[str]) -> Report:
    """Raises PermissionDenied, ValidationError and Busy."""
    actor.require(Permission.WRITE_CONFIG, tenant.pk)
    actor.require(Permission.READ_EVIDENCE, tenant.pk)
    patterns = agent_patterns(agents)
    # Its verdicts would otherwise tell, one guess at a time, what prompts hold.
    if reads := reads_content(kind, spec):
        actor.require(Permission.READ_CONTENT, tenant.pk)
    if not _turn.acquire(timeout=_WAIT_SECONDS):
        raise Busy
    try:
        if reads:
            log_read(actor, tenant, None, Via.TRIAL)
        return try_policy(tenant, kind, spec, patterns)
    finally:
        _turn.release()
