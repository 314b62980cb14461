"""What makes a tool call the retry of an earlier one. No I/O."""

import json
import re
from hashlib import blake2b
from typing import Any

import msgspec

from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.journal.claims import CLAIM_SECONDS
from gateway.mcp.wire import RequestId
from gateway.refusals import Code, Refusal
from tenants.patterns import loose_names
from tenants.snapshot import Backend

MAX_KEY_LENGTH = 255
_KEY = re.compile(rb"[ -~]{1,%d}" % MAX_KEY_LENGTH)
_sorted = msgspec.json.Encoder(order="sorted").encode
_WHOLE_FLOAT = re.compile(rb"\d(?:\.0|e[+-]?\d+)[,}\]]")


def request_digest(caller: Caller, method: str, name: str, arguments: Any) -> str:
    """Equal for the same request from the same principal, however its keys are ordered or 10 is spelt."""
    text = _sorted((caller.principal.agent_id, caller.principal.subject_key, method, name, arguments))
    if _WHOLE_FLOAT.search(text):
        text = _sorted(json.loads(text, parse_float=_number))
    return _digest(caller, text)


def marks_of(exchange: Exchange, caller: Caller, session: str | None, id_: RequestId) -> dict[str, int]:
    """The marks that a request bears whichever tool it is for, with how long each lasts."""
    marks = {id_mark(session, id_): CLAIM_SECONDS} if session else {}
    if (key := exchange.headers.get(b"idempotency-key")) is not None:
        if not _KEY.fullmatch(key):
            raise Refusal(
                Code.INVALID_REQUEST, f"An Idempotency-Key is 1 to {MAX_KEY_LENGTH} ASCII characters."
            )
        marks[f"key {_digest(caller, key)}"] = CLAIM_SECONDS
    return marks


def window_mark(backend: Backend, tool: str, request: str) -> dict[str, int]:
    settings = backend.settings
    if settings.consequential and tool in loose_names(*settings.consequential):
        return {f"same {request}": settings.retry_window_seconds}
    return {}


def id_mark(session: str, id_: RequestId) -> str:
    # A session's marks sort together, which keeps the index's writes to a few pages.
    shown = id_ if isinstance(id_, int) else f"#{blake2b(id_.encode(), digest_size=16).hexdigest()}"
    return f"{session} {shown}"


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number


def _digest(caller: Caller, data: bytes) -> str:
    return blake2b(
        data, key=caller.snapshot.keys.journal_key, person=b"tool claim", digest_size=20
    ).hexdigest()
