"""The stored content of past calls, fetched a few pieces ahead of need."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any
from uuid import UUID

import jiter
from django.db.models.functions import Length

from gateway.llm.codec import Dialect
from gateway.llm.dialects import DIALECTS
from gateway.llm.view import Request
from gateway.models import Piece
from gateway.policy.json_text import encode_json
from gateway.receipts.events import CallFinished, CallStarted, ContentRefs
from gateway.trials import limits
from gateway.trials.record import PastCall, Start
from gateway.trials.verdicts import CannotJudge, Gap

REQUEST_ROLES = frozenset({"parameters", "tools", "history", "messages"})
_BATCH_PIECES = 100
_BYTES_A_REFERENCE = 8
_MISSING = object()


class Content:
    def __init__(self, calls: Sequence[PastCall], roles: Collection[str]) -> None:
        """Only pieces in these roles are ever read."""
        self._unread = _references(calls, roles)
        self._values: dict[str, Any] = {}
        self._room = limits.MAX_CONTENT_BYTES
        # By session and event number, the digests of a call's messages.
        self._histories: dict[tuple[UUID, int], list[str]] = {}

    def part(self, event: Start | CallFinished | None, role: str) -> Any:
        """None if the event has no such part. Raises CannotJudge and Spent."""
        digest = _refs(event).get(role)
        return self._value(digest) if isinstance(digest, str) else None

    def request(self, call: PastCall) -> tuple[Dialect, bytes, Request]:
        """A model call as it was sent. Ask for a session's calls in order."""
        start = call.start
        if not isinstance(start, CallStarted):
            raise CannotJudge(Gap.REFUSED)
        # A fallback's event is a prefix for later calls too.
        digests, *_ = [self._history(call, call.turns[attempt.start.seq]) for attempt in call.attempts]
        if "corrective_message_added" in start.changes:
            digests = digests[:-1]
        messages = [*(self.part(start, "history") or ()), *map(self._value, digests)]
        document = {**self.part(start, "parameters"), "messages": messages}
        if (tools := self.part(start, "tools")) is not None:
            document["tools"] = tools
        body, dialect = encode_json(document), DIALECTS[start.dialect]
        return dialect, body, dialect.read_request(document, len(body))

    def _history(self, call: PastCall, start: CallStarted) -> list[str]:
        digests = list(_refs(start).get("messages", ()))
        if prefix := start.prefix:
            if (earlier := self._histories.get((call.session.id, prefix.seq))) is None:
                raise CannotJudge(Gap.CONTENT)
            digests[prefix.start : prefix.start] = earlier[prefix.start : prefix.count]
        # Each holds the one before, so a long session's add up.
        self._room -= _BYTES_A_REFERENCE * len(digests)
        if self._room < 0:
            raise limits.Spent
        self._histories[call.session.id, start.seq] = digests
        return digests

    def _value(self, digest: str) -> Any:
        while digest not in self._values and (batch := list(islice(self._unread, _BATCH_PIECES))):
            self._fetch(batch)
        if (value := self._values.get(digest, _MISSING)) is _MISSING:
            raise CannotJudge(Gap.CONTENT) if self._room >= 0 else limits.Spent
        return value

    def _fetch(self, batch: list[tuple[UUID, str]]) -> None:
        if self._room < 0:
            raise limits.Spent
        sessions, digests = zip(*batch, strict=True)
        rows = Piece.unscoped.filter(session__in=set(sessions), digest__in=digests)
        rows = rows.alias(size=Length("data")).filter(size__lte=limits.MAX_PIECE_BYTES)
        self._values |= dict.fromkeys(digests, _MISSING)
        for digest, data in rows.values_list("digest", "data").iterator(10):
            self._room -= len(data)
            if self._room < 0:
                return
            try:
                self._values[digest] = jiter.from_json(bytes(data))
            except ValueError:
                continue


def _refs(event: Start | CallFinished | None) -> ContentRefs:
    return getattr(event, "content", None) or {}


def _references(calls: Sequence[PastCall], roles: Collection[str]) -> Iterator[tuple[UUID, str]]:
    seen = set()
    for call in calls:
        for event in (call.start, call.end):
            for role, named in _refs(event).items():
                for digest in ([named] if isinstance(named, str) else named) if role in roles else ():
                    if digest not in seen:
                        seen.add(digest)
                        yield call.session.id, digest
