"""Calls that only other calls' holds keep out wait here, briefly and in order."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from gateway.http.exchange import Exchange
from gateway.journal.batch import Placed
from gateway.journal.entries import Begin
from gateway.journal.errors import Held
from gateway.journal.writer import Writer

WAIT_SECONDS = 3.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05


class Lines:
    """A line for each account that has calls waiting. Only the first in a line asks the database."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._turns: dict[str, asyncio.Lock] = {}
        self._lengths: Counter[str] = Counter()

    async def admit(self, begin: Begin, exchange: Exchange) -> Placed:
        key = None
        if self._turns and begin.demand:
            key = next((account.key for account in begin.demand.accounts if account.key in self._turns), None)
        if key is None:
            try:
                return await self._writer.commit(begin)
            except Held as held:
                key = held.account_key
        turn = self._turns.setdefault(key, asyncio.Lock())
        self._lengths[key] += 1
        try:
            placed = await self._wait(turn, begin, exchange)
        finally:
            self._lengths[key] -= 1
            if not self._lengths[key]:
                del self._turns[key], self._lengths[key]
        begin.may_wait = False
        return placed or await self._writer.commit(begin)

    async def _wait(self, turn: asyncio.Lock, begin: Begin, exchange: Exchange) -> Placed | None:
        deadline, pause = time.monotonic() + WAIT_SECONDS, _FIRST_PAUSE
        try:
            with exchange.until_client_leaves():
                async with asyncio.timeout(WAIT_SECONDS):
                    await turn.acquire()
        except TimeoutError:
            return None
        try:
            while time.monotonic() < deadline:
                # Never interrupted: an admission that has just committed would be left unsettled.
                with suppress(Held):
                    return await self._writer.commit(begin)
                with exchange.until_client_leaves():
                    await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
            return None
        finally:
            turn.release()
