"""The callers of past calls, bound by the draft alone."""

from dataclasses import replace

from gateway.identity.callers import Caller
from gateway.trials.record import PastCall, Record
from gateway.trials.verdicts import CannotJudge, Gap
from tenants.models import AgentKey, Tenant, subject_key
from tenants.policies.base import Spec
from tenants.policies.limits import Budget
from tenants.policies.selection import Policies, Policy
from tenants.snapshot import Principal, load_snapshot


class Callers:
    def __init__(self, tenant: Tenant, draft: Policy[Spec], record: Record) -> None:
        self._snapshot = snapshot = replace(load_snapshot(tenant), policies=Policies([draft]))
        self._agents = record.agents
        keys = {call.start.key for call in record.calls if call.start.key}
        self._teams = dict(AgentKey.of(tenant).filter(pk__in=keys).values_list("pk", "team"))
        self._misses_teams = getattr(draft.spec, "per", "") == "team" and any(
            issuer.settings.team_claim for issuer in snapshot.issuers.values()
        )
        # A subject's name is content. Only those that the draft itself names matter, and those are known.
        named = (*draft.spec.overrides, *draft.spec.top_ups) if isinstance(draft.spec, Budget) else ()
        self._subjects = {
            subject_key(snapshot.keys.journal_key, each.holder): each.holder for each in named if each.holder
        }

    def of(self, call: PastCall) -> Caller:
        session, key = call.session, call.start.key
        if key is None and self._misses_teams:
            raise CannotJudge(Gap.TEAM)
        agent = self._agents[session.agent_id]
        subject = self._subjects.get(session.subject_key, session.subject_key)
        team = (key and self._teams.get(key)) or agent.team
        principal = Principal(agent.pk, agent.name, subject, session.subject_key, key, frozenset(), team)
        return Caller(self._snapshot, principal, b"")
