"""Stops the running calls of a credential that was revoked. One that merely expires finishes its calls."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from gateway import threads
from gateway.http.exchange import Exchange
from gateway.identity.admission import revoked_now
from gateway.identity.credentials import Credential
from gateway.identity.snapshots import Snapshots
from gateway.refusals import Code, Refusal
from tenants.models import AgentKey, Issuer

POLL_SECONDS = 0.25
_FLUSH_SECONDS = 1


class Watch:
    """Asks the database itself, so that stopping a call depends on nothing else."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._running = snapshots.running
        self._last_use = snapshots.last_use
        self._tasks = [
            asyncio.create_task(_repeat(self._stop_revoked, POLL_SECONDS)),
            asyncio.create_task(_repeat(self._last_use.flush, _FLUSH_SECONDS)),
        ]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._last_use.flush(), _FLUSH_SECONDS)

    async def _stop_revoked(self) -> None:
        if calls := self._running.copy():
            for exchange in await threads.poll(_revoked, calls):
                # It may have ended meanwhile, or been authenticated anew.
                if self._running.get(exchange) is calls[exchange]:
                    exchange.interrupt(
                        Refusal(Code.INVALID_API_KEY, "This credential was revoked while the call ran.")
                    )


async def _repeat(work: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        with threads.surviving(work.__qualname__):
            await work()


def _revoked(calls: Mapping[Exchange, Credential]) -> list[Exchange]:
    credentials = calls.values()
    # Django runs no query for an empty set.
    keys = AgentKey.unscoped.filter(pk__in={key for each in credentials for key in each.keys})
    fallen: set[object] = set(keys.exclude(retired_at=None).values_list("pk", flat=True))
    if ids := {id_ for each in credentials for id_ in each.revocable}:
        fallen |= revoked_now(ids)
    if issuers := {issuer for each in credentials for issuer in each.issuers}:
        standing = Issuer.unscoped.filter(pk__in={pk for pk, _ in issuers}, retired_at=None)
        fallen |= issuers - set(standing.values_list("pk", "revision"))
    return [
        exchange
        for exchange, each in calls.items()
        if not fallen.isdisjoint((*each.keys, *each.revocable, *each.issuers))
    ]
