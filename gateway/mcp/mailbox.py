"""Carries a message to whichever worker holds a call or a stream.

On the same worker it is handed over at once. Otherwise it waits in the database, which every worker that
holds anything polls, so that no other service has to be up for a cancellation or an answer to arrive.
"""

import asyncio
from collections.abc import Callable, Collection
from datetime import timedelta
from hashlib import sha256
from types import TracebackType

from gateway import threads
from gateway.journal.leases import database_now
from gateway.mcp.tables import Mail
from tenants import vault

POLL_SECONDS = 0.1
KEPT = timedelta(seconds=30)
_ADDRESSES_IN_A_QUERY = 500

Recipient = Callable[[bytes], object]


class Mailbox:
    def __init__(self) -> None:
        self._recipients: dict[str, list[Recipient]] = {}
        self._polling: asyncio.Task[None] | None = None

    def listen(self, address: str, recipient: Recipient) -> None:
        self._recipients.setdefault(address, []).append(recipient)
        if self._polling is None:
            self._polling = asyncio.create_task(self._poll())

    def forget(self, address: str, recipient: Recipient) -> None:
        self._recipients[address].remove(recipient)
        if not self._recipients[address]:
            del self._recipients[address]

    async def send(self, address: str, message: bytes) -> None:
        """Messages to one address arrive in order. One that nobody takes is dropped."""
        if not self._deliver(address, message):
            await threads.run(_post, address, message, repeatable=False)

    async def stop(self) -> None:
        if self._polling:
            self._polling.cancel()

    def _deliver(self, address: str, message: bytes) -> bool:
        recipients = tuple(self._recipients.get(address, ()))
        for recipient in recipients:
            recipient(message)
        return bool(recipients)

    async def _poll(self) -> None:
        # Most calls end before a look is due, and cost none.
        while earlier := set(self._recipients):
            await asyncio.sleep(POLL_SECONDS)
            with threads.surviving("Reading messages from other workers"):
                if lasting := earlier & self._recipients.keys():
                    for address, message in await threads.poll(_collect, lasting):
                        self._deliver(address, message)
        self._polling = None


class Inbox:
    """A `with` block during which an address's messages queue up here."""

    def __init__(self, mailbox: Mailbox, address: str) -> None:
        self._mailbox, self.address = mailbox, address
        self._queue: asyncio.Queue[bytes] = asyncio.Queue()

    async def get(self, seconds: float | None = None) -> bytes:
        async with asyncio.timeout(seconds):
            return await self._queue.get()

    def open(self) -> Inbox:
        self._mailbox.listen(self.address, self._queue.put_nowait)
        return self

    def close(self) -> None:
        self._mailbox.forget(self.address, self._queue.put_nowait)

    def __enter__(self) -> Inbox:
        return self.open()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()


def drop_old_mail() -> None:
    Mail.unscoped.filter(sent_at__lt=database_now() - KEPT).delete()


def _stored(address: str) -> str:
    # An address can hold a client's own text.
    return sha256(address.encode()).hexdigest()


def _post(address: str, message: bytes) -> None:
    stored = _stored(address)
    Mail.unscoped.create(address=stored, sealed=vault.seal(message, f"mail {stored}"), sent_at=database_now())


def _collect(addresses: Collection[str]) -> list[tuple[str, bytes]]:
    if not Mail.unscoped.exists():
        return []
    by_stored = {_stored(address): address for address in addresses}
    wanted, found = list(by_stored), list[Mail]()
    for start in range(0, len(wanted), _ADDRESSES_IN_A_QUERY):
        waiting = Mail.unscoped.filter(address__in=wanted[start : start + _ADDRESSES_IN_A_QUERY])
        if page := list(waiting.order_by("id")[:_ADDRESSES_IN_A_QUERY]):
            Mail.unscoped.filter(pk__in=[mail.pk for mail in page]).delete()
            found += page
    return [(by_stored[mail.address], vault.unseal(mail.sealed, f"mail {mail.address}")) for mail in found]
