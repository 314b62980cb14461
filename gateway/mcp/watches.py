"""Keeps an open stream in step with its credential, its session and its tenant's configuration."""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from gateway.http.exchange import Exchange
from gateway.identity.callers import authenticate
from gateway.journal.errors import Unavailable
from gateway.mcp import wire
from gateway.mcp.feeds import Feeds
from gateway.mcp.outlets import Outlet
from gateway.mcp.sessions import Session
from gateway.mcp.views import View
from gateway.mcp.wire import RpcError
from gateway.worker import Worker
from tenants.policies.rules import Mission, Tools


class Watch:
    def __init__(
        self, worker: Worker, exchange: Exchange, view: View, outlet: Outlet, session: Session | None = None
    ) -> None:
        self._worker, self._exchange, self.view, self._outlet = worker, exchange, view, outlet
        self._session, self._uris = session, list[str]()
        self._feeds = Feeds(worker.mcp, outlet)
        self._woken = asyncio.Event()
        # Where others wait to hear that a change to the session was taken up.
        self._waiters: list[bytes] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        state = self._worker.mcp
        with (
            state.seats.waiting(self.view.caller.principal.agent_id),
            state.lookout.watching(self._worker.snapshots, self),
            self._exchange.until_client_leaves(),
        ):
            try:
                yield
            finally:
                self._feeds.stop()

    async def begin(self, uris: Collection[str]) -> list[str]:
        """Returns the URIs that lead somewhere."""
        self._uris = await self._feeds.follow(self.view, uris)
        return self._uris

    async def until_over(self) -> None:
        while self._may_go_on:
            await self._woken.wait()
            self._woken.clear()
            # What is left undone is still a difference at the next look.
            with suppress(Unavailable):
                if self._may_go_on and not await self._catch_up():
                    return

    def wake(self, waiter: bytes = b"") -> None:
        self._waiters += [waiter] if waiter else []
        self._woken.set()

    def check_life(self) -> None:
        if not self._may_go_on:
            self.wake()

    def compare(self, versions: Mapping[int, int], revisions: Mapping[str, int]) -> None:
        snapshot, session = self.view.caller.snapshot, self._session
        if (
            versions.get(snapshot.keys.tenant_id) != snapshot.version
            or self._feeds.lacks_some
            or (session and (revisions.get(session.id) != session.revision or session.is_due))
        ):
            self.wake()

    @property
    def _may_go_on(self) -> bool:
        """A stream has no end of its own, so it ends with its credential."""
        is_stopped = self._worker.draining or self._exchange.is_interrupted
        return not is_stopped and time.time() < self.view.caller.principal.expires_at

    async def _catch_up(self) -> bool:
        """False if the session has ended, or has a newer stream."""
        state, before, session = self._worker.mcp, self.view, self._session
        waiters, self._waiters = self._waiters, []
        tenant = before.caller.snapshot.keys.tenant
        caller = await authenticate(self._worker.snapshots, tenant, self._exchange, may_be_stale=False)
        if suspension := caller.suspension():
            raise suspension
        if self._session:
            try:
                session = await state.sessions.find(caller, before.mount, self._session.id)
            except RpcError:
                return False
            if session.stream != self._session.stream:
                return False
        view = View(caller, session.client if session else before.client, before.mount)
        await self._feeds.follow(view, session.subscriptions if session else self._uris)
        self.view, self._session, self._outlet.client = view, session, view.client
        for method in _changes(before, view):
            await self._outlet.notify(method, {})
        for waiter in waiters:
            await state.mailbox.send(waiter.decode(), b"")
        return True


def _changes(before: View, after: View) -> Collection[str]:
    """The lists that a change of configuration may have altered for this caller."""
    if before.usable_backends() != after.usable_backends():
        return wire.LIST_CHANGES
    if _tool_rules(before) != _tool_rules(after):
        return ["notifications/tools/list_changed"]
    return ()


def _tool_rules(view: View) -> object:
    rules = view.caller.rules
    return [policy.spec for policy in (*rules.of(Tools), *rules.of(Mission)) if policy.enforces]
