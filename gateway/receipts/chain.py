"""Follows a session's events from the first, checking each link."""

from hashlib import sha256

import msgspec

from gateway.receipts.events import Event, Link, SessionOpened, decode_event
from gateway.receipts.receipt import Tally

_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class BrokenChain(Exception):
    pass


def event_hash(text: bytes) -> str:
    return sha256(text).hexdigest()


class ChainReader:
    __slots__ = ("count", "has_unknown_event", "head", "tally")

    tally: Tally

    def __init__(self) -> None:
        self.count = 0
        self.head: str | None = None
        # If the chain holds even so, a newer release wrote that event, and only it can add the chain up.
        self.has_unknown_event = False

    def add(self, text: bytes) -> Event | None:
        link: Link | None
        event: Event | None
        try:
            link = event = decode_event(text)
        except _UNREADABLE:
            link, event, self.has_unknown_event = link_of(text), None, True
        if link is None or link.seq != self.count or link.prev != self.head:
            raise BrokenChain(f"Event {self.count} does not follow the one before it.")
        if event and not self.has_unknown_event:
            if type(event) is SessionOpened and not self.count:
                self.tally = Tally(event)
            elif type(event) is SessionOpened or not self.count:
                raise BrokenChain("A session is opened by its first event, and by no other.")
            else:
                self.tally.add(event)
        self.count += 1
        self.head = event_hash(text)
        return event


def link_of(text: bytes) -> Link | None:
    try:
        return msgspec.json.decode(text, type=Link)
    except _UNREADABLE:
        return None
