"""Keeps standing streams open, and shares one among all who listen to the same backend session."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from gateway.journal.errors import Unavailable
from gateway.mcp.upstream.background import Background
from gateway.mcp.upstream.errands import LISTENING, BackendFault, Listener, RunningCall, TurnedAway
from gateway.mcp.upstream.handshake import initialize
from gateway.mcp.upstream.inbox import NOBODY_TO_ASK
from gateway.mcp.upstream.legacy import LegacyPeer, StreamTaken
from gateway.mcp.upstream.peer import REFRESH_SECONDS, Peer
from gateway.mcp.upstream.returns import Returns, Source
from gateway.mcp.views import View
from gateway.mcp.wire import Json

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 3.0
MAX_QUEUED = 64
# Some servers end each stream at once. Their clients are then told of lists only so often.
_BRIEF_STREAMS_A_NOTICE = 20
# How long a listener whose queue is full may hold up the others, before it loses messages.
_SLOW_SECONDS = 1.0


class Streams:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._open: dict[object, _Stream] = {}

    async def listen(
        self, source: Source, view: View, uris: Collection[str], listener: Listener, returns: Returns
    ) -> None:
        member = _Member(view, frozenset(uris), listener)
        # A legacy session has one stream. A modern backend gives each listener its own, for its own URIs.
        key = source.peer.key if isinstance(source.peer, LegacyPeer) else member
        if (stream := self._open.get(key)) is None:
            stream = self._open[key] = _Stream(self._background, source, view)
        try:
            with returns.watched(view, source, member.offer):
                await stream.join(member)
                while True:
                    await listener.notify(*await member.queue.get())
        finally:
            if not stream.leave(member):
                del self._open[key]


class _Member:
    def __init__(self, view: View, uris: frozenset[str], listener: Listener) -> None:
        self.view, self.uris, self.listener = view, uris, listener
        self.queue: asyncio.Queue[tuple[str, Json]] = asyncio.Queue(MAX_QUEUED)
        self._is_behind = False

    @property
    def takes_questions(self) -> bool:
        is_call = isinstance(self.listener, RunningCall) and self.listener.takes_questions
        return is_call or bool(self.view.client.session)

    def offer(self, method: str) -> None:
        with suppress(asyncio.QueueFull):
            self.queue.put_nowait((method, {}))

    async def put(self, method: str, params: Json) -> None:
        if not self.queue.full():
            self._is_behind = False
            self.queue.put_nowait((method, params))
        elif not self._is_behind:
            try:
                async with asyncio.timeout(_SLOW_SECONDS):
                    await self.queue.put((method, params))
            except TimeoutError:
                self._is_behind = True


class _Stream:
    def __init__(self, background: Background, source: Source, view: View) -> None:
        self._background, self._source = background, source
        # The newest member's, whose credential is the freshest.
        self.view = view
        self.members: list[_Member] = []
        self._live: _Connection | None = None
        self._may_have_missed = False
        self._brief_streams = 0
        self._keeping = background.start(self._keep_open())
        self._spare: asyncio.Task[None] | None = None

    def uris(self) -> set[str]:
        return {uri for member in self.members for uri in member.uris}

    async def join(self, member: _Member) -> None:
        self.members.append(member)
        self.view = member.view
        if live := self._live:
            try:
                await live.subscribe()
            except BackendFault:
                live.task.cancel()
            else:
                await member.put(LISTENING, {})

    def leave(self, member: _Member) -> bool:
        """Returns whether anyone still listens."""
        self.members.remove(member)
        if self.members:
            self.view = self.members[-1].view
            return True
        self._keeping.cancel()
        if self._spare:
            self._spare.cancel()
        return False

    async def notify(self, method: str, params: Json) -> None:
        for member in tuple(self.members):
            await member.put(method, dict(params))

    async def connected(self, connection: _Connection, *, is_resumed: bool) -> None:
        missed, self._may_have_missed = self._may_have_missed and not is_resumed, False
        self._live = connection
        if self._spare and not connection.is_spare:
            self._spare.cancel()
        await self.notify(LISTENING, {})
        for method in connection.peer.list_changes() if missed else ():
            await self.notify(method, {})

    async def _keep_open(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                await self._hear(await self._source.current(self.view))
            except StreamTaken:
                if not self.view.client.session and (self._spare is None or self._spare.done()):
                    self._spare = self._background.start(self._hear_on_spare_session())
            except BackendFault, Unavailable:
                self._may_have_missed = True
            has_lasted = time.monotonic() - began > LONGEST_PAUSE_SECONDS
            pause = FIRST_PAUSE_SECONDS if has_lasted else min(2 * pause, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _hear_on_spare_session(self) -> None:
        """Another worker holds the shared session's stream, for other clients of the same principal."""
        channel, offer = await initialize(self._source.peer.channel.endpoint, self.view)
        try:
            with suppress(StreamTaken):
                await self._hear(LegacyPeer("", channel, offer), is_spare=True)
        finally:
            self._background.start(channel.end(self.view))

    async def _hear(self, peer: Peer, *, is_spare: bool = False) -> None:
        connection, began = _Connection(self, peer, is_spare), time.monotonic()
        spent = asyncio.create_task(peer.spent.wait())
        try:
            ends = (connection.task, spent)
            while not (
                await asyncio.wait(ends, timeout=REFRESH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            )[0]:
                await self._source.current(self.view)
            if connection.task.done() and not connection.task.cancelled():
                connection.task.result()
        except TurnedAway:
            peer.spent.set()
            raise
        finally:
            connection.task.cancel()
            spent.cancel()
            if self._live is connection:
                is_brief = time.monotonic() - began < LONGEST_PAUSE_SECONDS and not peer.spent.is_set()
                self._brief_streams = self._brief_streams + 1 if is_brief else 0
                self._live = None
                self._may_have_missed |= self._brief_streams % _BRIEF_STREAMS_A_NOTICE <= 1


class _Connection:
    def __init__(self, stream: _Stream, peer: Peer, is_spare: bool) -> None:
        self._stream, self.peer, self.is_spare = stream, peer, is_spare
        is_legacy = isinstance(peer, LegacyPeer)
        self._subscribed = set() if is_legacy else stream.uris()
        self.task = asyncio.create_task(peer.hear(stream.view, stream.uris(), self))
        # It may fail just as it is given up, and asyncio would then log that as unhandled.
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def subscribe(self) -> None:
        """A client with a session has subscribed by itself."""
        view, peer = self._stream.view, self.peer
        while peer.offers("resources", "subscribe") and (missing := self._stream.uris() - self._subscribed):
            if not isinstance(peer, LegacyPeer):
                self.task.cancel()
                return
            if not view.client.session:
                await peer.subscribe_all(view, missing)
            self._subscribed |= missing

    async def connected(self, *, is_resumed: bool) -> None:
        await self.subscribe()
        await self._stream.connected(self, is_resumed=is_resumed)

    async def notify(self, method: str, params: Json) -> None:
        # In a shared session, nothing says whose progress it is.
        if self._stream.view.client.session or method != "notifications/progress":
            await self._stream.notify(method, params)

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        # In a shared session it goes to the newest running call, which is the same principal's.
        for member in reversed(self._stream.members):
            if member.takes_questions:
                return await member.listener.ask(requests)
        return dict.fromkeys(requests, NOBODY_TO_ASK)
