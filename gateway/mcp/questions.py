"""A backend's questions during one call: how many, for how long, and by which way they come."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress

from gateway import threads
from gateway.journal.errors import Unavailable
from gateway.mcp.outlets import INPUT_SECONDS, unanswered
from gateway.mcp.upstream.links import LISTENING, Link
from gateway.mcp.views import View
from gateway.mcp.wire import Json
from gateway.models import Session
from gateway.receipts.events import StopReason

MAX_QUESTIONS = 100
_CLOSING_POLL_SECONDS = 0.5
_OPENING_SECONDS = 1
# Long enough for a backend's stream to serve calls that follow each other closely.
_LINGER_SECONDS = 0.5

Ask = Callable[[Mapping[str, Json]], Awaitable[Mapping[str, Json]]]


class Questions:
    """The call's deadline is the backend's, so it stands still while the client is being asked."""

    def __init__(self, session_id: str, deadline: asyncio.Timeout) -> None:
        self._session_id = session_id
        # None once the call has ended.
        self.deadline: asyncio.Timeout | None = deadline
        self.answered: list[Json] = []
        self._open, self._asked, self._seconds_left = 0, 0, float(INPUT_SECONDS)

    async def put(self, requests: Mapping[str, Json], ask: Ask) -> Mapping[str, Json]:
        self._asked += len(requests)
        if self._asked > MAX_QUESTIONS or self.deadline is None:
            return unanswered(requests, f"A call can ask its client {MAX_QUESTIONS} questions while it runs.")
        loop = asyncio.get_running_loop()
        if not self._open:
            self._paused_at, self._backends_seconds = loop.time(), (self.deadline.when() or 0) - loop.time()
            self._move_deadline(self._backends_seconds + self._seconds_left)
        self._open += 1
        try:
            async with asyncio.timeout_at(self._paused_at + self._seconds_left) as patience:
                watching = asyncio.create_task(self._end_on_closing(patience))
                try:
                    answers = await ask(requests)
                finally:
                    watching.cancel()
        except TimeoutError:
            answers = unanswered(requests, "The client did not answer.")
        finally:
            self._open -= 1
            if not self._open:
                self._seconds_left = max(0, self._seconds_left - (loop.time() - self._paused_at))
                self._move_deadline(self._backends_seconds)
        self.answered += [{"request": request, **answers[key]} for key, request in requests.items()]
        return answers

    def _move_deadline(self, seconds: float) -> None:
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _end_on_closing(self, patience: asyncio.Timeout) -> None:
        """Closing waits for this call, and whoever closes will answer no more."""
        closing = Session.unscoped.filter(pk=self._session_id, stop_reason=StopReason.REQUESTED)
        while not patience.expired():
            await asyncio.sleep(_CLOSING_POLL_SECONDS)
            with suppress(Unavailable):
                if await threads.run(closing.exists) and not patience.expired():
                    patience.reschedule(0)


class _Overhearing:
    def __init__(self, ask: Ask) -> None:
        self.put: Ask | None = ask
        self.is_ready = asyncio.Event()

    @property
    def takes_questions(self) -> bool:
        return self.put is not None

    async def notify(self, method: str, params: Json) -> None:
        if method == LISTENING:
            self.is_ready.set()

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        return await self.put(requests) if self.put else unanswered(requests, "The call has ended.")


@asynccontextmanager
async def overhearing(link: Link, view: View, ask: Ask) -> AsyncIterator[None]:
    """Many legacy servers ask on their session's standing stream, which a modern client does not have."""
    listener = _Overhearing(ask)
    listening = asyncio.create_task(link.listen(view, (), listener))
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_OPENING_SECONDS):
                await listener.is_ready.wait()
        yield
    finally:
        listener.put = None
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, listening.cancel)
