"""Calls that only other calls' holds keep out wait here, briefly and in order."""

import asyncio
import time
from dataclasses import dataclass, field

from gateway.http.exchange import Exchange
from gateway.journal.arrivals import Begin
from gateway.journal.batch import Placed
from gateway.journal.errors import Held
from gateway.journal.writer import Writer

WAIT_SECONDS = 3.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


@dataclass(slots=True)
class _Line:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0
    # Newcomers join only a line that is stuck. One that moves takes a commit for each call, so under
    # steady traffic it would never empty.
    is_stuck: bool = True


class Lines:
    """A line for each account that has calls waiting. Only the first in a line asks the database."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._lines: dict[str, _Line] = {}

    async def admit(self, begin: Begin, exchange: Exchange) -> Placed:
        key = self._stuck_account(begin) if self._lines and begin.may_wait else None
        if key is None:
            try:
                return await self._writer.commit_or_retract(begin)
            except Held as held:
                key = held.account_key
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                if placed := await self._wait(key, begin, exchange, deadline):
                    return placed
            except Held as held:
                # Another account keeps it out now, which is no reason for those behind it to wait.
                key = held.account_key
        begin.may_wait = False
        return await self._writer.commit_or_retract(begin)

    def _stuck_account(self, begin: Begin) -> str | None:
        for account in begin.demand.accounts if begin.demand else ():
            if (line := self._lines.get(account.key)) and line.is_stuck:
                return account.key
        return None

    async def _wait(self, key: str, begin: Begin, exchange: Exchange, deadline: float) -> Placed | None:
        line = self._lines.setdefault(key, _Line())
        line.length += 1
        try:
            with exchange.until_client_leaves():
                async with asyncio.timeout(deadline - time.monotonic()):
                    await line.turn.acquire()
            try:
                return await self._keep_asking(key, begin, exchange, deadline)
            finally:
                line.turn.release()
        except TimeoutError:
            return None
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[key]

    async def _keep_asking(
        self, key: str, begin: Begin, exchange: Exchange, deadline: float
    ) -> Placed | None:
        line, pause, had_to_wait = self._lines[key], _FIRST_PAUSE, False
        while time.monotonic() < deadline:
            try:
                placed = await self._writer.commit_or_retract(begin)
            except Held as held:
                if held.account_key != key:
                    raise
                line.is_stuck = had_to_wait = True
            else:
                line.is_stuck = had_to_wait
                return placed
            with exchange.until_client_leaves():
                await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        return None
