"""Cuts running calls on a revocation, a suspension or a stop. A credential that expires cuts none."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

from gateway import halts, threads
from gateway.http.exchange import Exchange
from gateway.identity.admission import revoked_now
from gateway.identity.credentials import Credential
from gateway.identity.snapshots import Running, Snapshots
from gateway.journal.stopped import stopped_among
from gateway.refusals import Code, Refusal
from tenants.models import AgentKey, Issuer
from tenants.suspensions import Suspension

POLL_SECONDS = 0.25
_FLUSH_SECONDS = 1


class Watch:
    """Asks the database itself, so that stopping a call depends on nothing else."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._running = snapshots.running
        self._last_use = snapshots.last_use
        self._tasks = [
            asyncio.create_task(_repeat(self._cut_calls, POLL_SECONDS)),
            asyncio.create_task(_repeat(self._last_use.flush, _FLUSH_SECONDS)),
        ]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._last_use.flush(), _FLUSH_SECONDS)

    async def _cut_calls(self) -> None:
        if calls := self._running.copy():
            for exchange, refusal in (await threads.poll(_to_cut, calls)).items():
                # It may have ended meanwhile, or been authenticated anew.
                if self._running.get(exchange) is calls[exchange]:
                    exchange.interrupt(refusal)


async def _repeat(work: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        with threads.surviving(work.__qualname__):
            await work()


def _to_cut(calls: Mapping[Exchange, Running]) -> dict[Exchange, Refusal]:
    fallen = _fallen([call.credential for call in calls.values()])
    suspended = _suspended({call.tenant_id for call in calls.values()})
    stopped = stopped_among(
        {call.session_id for call in calls.values() if call.session_id},
        {call.name_key for call in calls.values() if call.name_key},
    )

    def refusal_of(call: Running) -> Refusal | None:
        credential = call.credential
        if not fallen.isdisjoint((*credential.keys, *credential.revocable, *credential.issuers)):
            return Refusal(Code.INVALID_API_KEY, "This credential was revoked while the call ran.")
        if call.session_id in stopped or call.name_key in stopped:
            return halts.session_stopped()
        if call.outlasts_suspension:
            return None
        return halts.suspension_of(credential.principal.agent, credential.token, suspended[call.tenant_id])

    return {exchange: refusal for exchange, call in calls.items() if (refusal := refusal_of(call))}


def _fallen(credentials: Collection[Credential]) -> set[object]:
    # Django runs no query for an empty set.
    keys = AgentKey.unscoped.filter(pk__in={key for each in credentials for key in each.keys})
    fallen: set[object] = set(keys.exclude(retired_at=None).values_list("pk", flat=True))
    if ids := {id_ for each in credentials for id_ in each.revocable}:
        fallen |= revoked_now(ids)
    if issuers := {issuer for each in credentials for issuer in each.issuers}:
        standing = Issuer.unscoped.filter(pk__in={pk for pk, _ in issuers}, retired_at=None)
        fallen |= issuers - set(standing.values_list("pk", "revision"))
    return fallen


def _suspended(tenant_ids: Collection[int]) -> defaultdict[int, set[str]]:
    agents: defaultdict[int, set[str]] = defaultdict(set)
    for tenant_id, agent in Suspension.unscoped.filter(tenant__in=tenant_ids).values_list("tenant", "agent"):
        agents[tenant_id].add(agent)
    return agents
