"""Follows a session's events from the first, checking each link."""

from hashlib import sha256

import msgspec

from gateway.receipts.events import Event, SessionOpened, decode_event
from gateway.receipts.receipt import Tally


class BrokenChain(Exception):
    pass


def event_hash(text: bytes) -> str:
    return sha256(text).hexdigest()


class ChainReader:
    __slots__ = ("count", "head", "tally")

    tally: Tally

    def __init__(self) -> None:
        self.count = 0
        self.head: str | None = None

    def add(self, text: bytes) -> Event:
        try:
            event = decode_event(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BrokenChain(f"Event {self.count} cannot be read: {error}.") from None
        if event.seq != self.count or event.prev != self.head:
            raise BrokenChain(f"Event {self.count} does not follow the one before it.")
        if type(event) is SessionOpened and not self.count:
            self.tally = Tally(event)
        elif type(event) is SessionOpened or not self.count:
            raise BrokenChain("A session is opened by its first event, and by no other.")
        else:
            self.tally.add(event)
        self.count += 1
        self.head = event_hash(text)
        return event
