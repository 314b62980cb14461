"""The items that a session's events give."""

from typing import Protocol

import msgspec
from msgspec.structs import astuple

from gateway.feed import items
from gateway.feed.items import Item, Target
from gateway.receipts.events import (
    CallFinished,
    CallRefused,
    CallStarted,
    ToolChecked,
    ToolStarted,
    decode_event,
)

_NO_USAGE = items.CompactUsage(0, 0, 0, 0, 0, estimated=False, unpriced=False)
UNKNOWN_TARGET = Target(False, "", "")


class SessionOwner(Protocol):
    id: str
    tenant_id: int
    agent_id: int
    subject_key: str


def target_of(started: CallStarted | ToolStarted) -> Target:
    if isinstance(started, CallStarted):
        return Target(False, started.model, started.backend)
    return Target(True, started.tool, started.backend)


def encode_target(started: CallStarted | ToolStarted) -> bytes:
    return items.encode_items(target_of(started))


def target_in(text: bytes) -> Target:
    """Of a stored intent, which may have been tampered with."""
    try:
        event = decode_event(text)
    except msgspec.DecodeError, UnicodeError:
        return UNKNOWN_TARGET
    return target_of(event) if isinstance(event, CallStarted | ToolStarted) else UNKNOWN_TARGET


def verdict(session: SessionOwner, event: CallRefused | ToolChecked, at: int) -> Item:
    is_tool, name = (True, event.tool) if isinstance(event, ToolChecked) else (False, event.model or "")
    if event.error is None:
        return items.ToolAllowed(session.tenant_id, session.agent_id, session.subject_key, name, at)
    return items.CallRefused(
        session.tenant_id,
        session.id,
        session.agent_id,
        session.subject_key,
        event.seq,
        is_tool,
        name,
        event.error.code,
        at,
    )


def attempt_finished(
    session: SessionOwner, event: CallFinished, target: Target, is_last: bool, at: int
) -> Item:
    return items.AttemptFinished(
        session.tenant_id,
        session.agent_id,
        session.subject_key,
        target,
        is_last,
        event.outcome,
        event.status,
        event.is_error,
        event.duration_ms,
        items.CompactUsage(*astuple(event.usage)) if event.usage else _NO_USAGE,
        at,
        event.error.code if event.error else "",
    )


def quarantine(tenant_id: int, session: SessionOwner) -> list[Item]:
    """An altered row can hold values of any type, which the feed's readers could not decode."""
    agent_id = session.agent_id if type(session.agent_id) is int else 0
    return [
        items.SessionQuarantined(tenant_id, session.id, agent_id),
        items.SessionChanged(tenant_id, session.id, str(session.subject_key)),
    ]
