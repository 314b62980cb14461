"""One page of a session's events, arranged as the turns of a conversation."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from controlplane.dashboard.content import Content, fill
from gateway.journal.reading import read_events
from gateway.llm.view import Message
from gateway.models import Session
from gateway.receipts.events import (
    CallCorrected,
    CallFinished,
    CallRefused,
    CallStarted,
    Event,
    Finding,
    HoldRaised,
    McpOpened,
    SessionClosed,
    SessionOpened,
    ToolChecked,
    ToolDenied,
    ToolRepeated,
    ToolStarted,
)

PAGE_EVENTS = 60
MAX_MESSAGES_PER_TURN = 12

_NOTE_TEMPLATES = {
    SessionOpened: "opened",
    CallRefused: "refusal",
    ToolChecked: "check",
    ToolDenied: "check",
    ToolRepeated: "repeat",
    McpOpened: "connected",
    SessionClosed: "closed",
}


@dataclass
class Attempt:
    # Either may be on another page.
    started: CallStarted | None = None
    finished: CallFinished | None = None
    reply: Content | None = None
    error: Content | None = None
    # Those that no earlier attempt of the call has shown.
    request_findings: list[Finding] = field(default_factory=list)


@dataclass
class Turn:
    """One call: what was new in its request, and each attempt at an answer."""

    template = "dashboard/timeline/turn.html"

    first: CallStarted | CallFinished
    # The intent of the call, even where that is on the page before.
    request: CallStarted | None
    attempts: dict[int, Attempt] = field(default_factory=dict)
    messages: list[Content] = field(default_factory=list)
    omitted_messages: int = 0
    # The request's other parts, by role.
    extras: dict[str, Content] = field(default_factory=dict)

    @property
    def is_correction(self) -> bool:
        return isinstance(self.first, CallCorrected)


@dataclass
class ToolTurn:
    """One call to a tool backend."""

    template = "dashboard/timeline/tool.html"

    first: ToolStarted | CallFinished
    # The intent of the call, even where that is on the page before.
    request: ToolStarted | None
    finished: CallFinished | None = None
    # By role.
    sent: dict[str, Content] = field(default_factory=dict)
    received: dict[str, Content] = field(default_factory=dict)

    @property
    def started(self) -> ToolStarted | None:
        return self.first if isinstance(self.first, ToolStarted) else None

    @property
    def is_correction(self) -> bool:
        return isinstance(self.first, CallCorrected)


@dataclass
class Note:
    """An event that stands alone."""

    event: Event
    subject: Content | None = None
    arguments: Content | None = None
    # For a retry: the event of the call that it repeats, if that is on this page.
    repeats_seq: int | None = None

    @property
    def template(self) -> str:
        return f"dashboard/timeline/{_NOTE_TEMPLATES[type(self.event)]}.html"

    @property
    def is_denial(self) -> bool:
        return isinstance(self.event, ToolDenied)


Entry = Turn | ToolTurn | Note


@dataclass
class Timeline:
    entries: list[Entry]
    start: int
    end: int
    total: int
    # A quarantined session's events may not even parse.
    is_unreadable: bool = False

    @property
    def earlier(self) -> int:
        return max(0, self.start - PAGE_EVENTS)


def latest_start(session: Session) -> int:
    return max(0, session.event_count - PAGE_EVENTS)


def read_timeline(session: Session, start: int, *, content: bool) -> Timeline:
    """The page that begins at event `start`. Without `content`, no prompt or reply is read."""
    # The events just before the page say which call an outcome at its top belongs to.
    lookback = min(start, PAGE_EVENTS)
    try:
        events = read_events(session, start - lookback, lookback + PAGE_EVENTS)
    except msgspec.DecodeError:
        return Timeline([], start, min(start + PAGE_EVENTS, session.event_count), session.event_count, True)
    before, shown = events[:lookback], events[lookback:]
    if start + len(shown) < session.event_count:
        shown = _end_between_calls(shown)
    entries = _arrange(before, shown)
    if content:
        _add_content(session, entries)
    return Timeline(entries, start, start + len(shown), session.event_count)


def _end_between_calls(events: list[Event]) -> list[Event]:
    """Drop the last few events, if that keeps a request and its reply on one page."""
    running: set[str] = set()
    end = len(events)
    for count, event in enumerate(events, 1):
        if isinstance(event, CallStarted | ToolStarted):
            running.add(event.call)
        elif isinstance(event, CallFinished):
            running.discard(event.call)
        if not running and count > len(events) // 2:
            end = count
    return events[:end]


def _arrange(before: list[Event], shown: list[Event]) -> list[Entry]:
    requests = {event.call: event for event in before if isinstance(event, CallStarted | ToolStarted)}
    entries: list[Entry] = []
    turns: dict[str, Turn | ToolTurn] = {}
    for event in shown:
        if isinstance(event, HoldRaised):
            continue  # Bookkeeping: the outcome shows what the call cost.
        if not isinstance(event, CallStarted | ToolStarted | CallFinished):
            repeated = turns.get(getattr(event, "repeats", ""))
            entries.append(Note(event, repeats_seq=repeated.first.seq if repeated else None))
            continue
        turn = turns.get(event.call)
        if turn is None or isinstance(event, CallCorrected):
            turn = turns[event.call] = _new_turn(event, requests.get(event.call))
            entries.append(turn)
        if isinstance(turn, ToolTurn):
            turn.finished = event if isinstance(event, CallFinished) else None
        elif not isinstance(event, ToolStarted):
            _add_to_attempt(turn, event)
    return entries


def _new_turn(
    first: CallStarted | ToolStarted | CallFinished, earlier: CallStarted | ToolStarted | None
) -> Turn | ToolTurn:
    if isinstance(first, CallStarted):
        return Turn(first, first)
    if isinstance(first, ToolStarted):
        return ToolTurn(first, first)
    if isinstance(earlier, CallStarted):
        return Turn(first, earlier)
    # With its intent out of sight, an outcome is known for a tool's by its result.
    return ToolTurn(first, earlier) if earlier or _named(first, "result") else Turn(first, None)


def _add_to_attempt(turn: Turn, event: CallStarted | CallFinished) -> None:
    attempt = turn.attempts.setdefault(event.attempt, Attempt())
    if isinstance(event, CallStarted):
        attempt.started = event
        told = {finding for other in turn.attempts.values() for finding in other.request_findings}
        attempt.request_findings = [finding for finding in event.findings if finding not in told]
    else:
        attempt.finished = event


def _add_content(session: Session, entries: list[Entry]) -> None:
    turns = [entry for entry in entries if isinstance(entry, Turn)]
    wanted: list[Content] = []
    for entry in entries:
        if isinstance(entry, Turn):
            wanted += _name_conversation(entry)
        elif isinstance(entry, ToolTurn):
            entry.sent = _by_role(entry.started, "arguments", "params")
            entry.received = _by_role(entry.finished, "inputs", "result", "error")
            wanted += (*entry.sent.values(), *entry.received.values())
        else:
            entry.subject, entry.arguments = _named(entry.event, "subject"), _named(entry.event, "arguments")
            wanted += filter(None, (entry.subject, entry.arguments))
    fill(session, wanted)
    for entry in entries:
        if isinstance(entry, ToolTurn) and "result" in entry.received:
            entry.received["result"].read_as_result()
    replies: list[Message] = []
    for turn in turns:
        dialect = turn.request.dialect if turn.request else ""
        for message in turn.messages:
            message.read_as_message(dialect)
        # A request repeats the reply before it, which the page has just shown.
        if turn.messages and any(
            _same_words(sent, reply) for sent in turn.messages[0].messages for reply in replies
        ):
            del turn.messages[0]
        for attempt in turn.attempts.values():
            if attempt.reply:
                attempt.reply.read_as_reply(dialect)
                replies = list(attempt.reply.messages)


def _name_conversation(turn: Turn) -> Iterator[Content]:
    """Attach the turn's pieces, still empty, and yield those that the page shows."""
    if isinstance(turn.first, CallStarted):
        digests = (turn.first.content or {}).get("messages", [])
        turn.messages = [Content(digest) for digest in digests[-MAX_MESSAGES_PER_TURN:]]
        turn.omitted_messages = len(digests) - len(turn.messages)
        # Only linked: these are long, and much the same from call to call.
        turn.extras = _by_role(turn.first, "history", "tools", "parameters")
        yield from turn.messages
    for attempt in turn.attempts.values():
        attempt.reply, attempt.error = _named(attempt.finished, "reply"), _named(attempt.finished, "error")
        yield from filter(None, (attempt.reply, attempt.error))


def _by_role(event: Event | None, *roles: str) -> dict[str, Content]:
    return {role: found for role in roles if (found := _named(event, role))}


def _named(event: Event | None, role: str) -> Content | None:
    digest = (getattr(event, "content", None) or {}).get(role)
    return Content(digest) if isinstance(digest, str) else None


def _same_words(sent: Message, reply: Message) -> bool:
    """Clients drop a reply's reasoning when they send it back. Anything else that differs is news."""
    return sent.reasoning in ("", reply.reasoning) and replace(sent, reasoning="") == replace(
        reply, reasoning=""
    )
