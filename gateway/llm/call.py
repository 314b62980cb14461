"""A model call, as the pipeline runs it."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gateway.http import body as bodies
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.journal.content import Piece, plain_pieces, redacted_piece, redacted_pieces
from gateway.llm.attempt import ModelAttempt, Parsed
from gateway.llm.codec import Dialect
from gateway.llm.screening import screen_request
from gateway.llm.view import Request
from gateway.pipeline import Call, Decision
from gateway.policy.authzen import model_gates
from gateway.policy.decide import allowed_targets, choose_route, judge_other_models
from gateway.policy.guardrails import guardrails_of, storage_scanner
from gateway.policy.loops import judge_loops
from gateway.worker import Worker

# A larger body is parsed on a thread, where it holds up other streams less.
MAX_INLINE_BYTES = 1024**2
MAX_INLINE_GUARDED_BYTES = 32 * 1024
# No later call can share a one-shot's messages, so all but the last few are stored as one piece.
ONE_SHOT_MESSAGES_APART = 8


class ModelCall(Call):
    kind = "model"

    def __init__(self, worker: Worker, exchange: Exchange, dialect: Dialect) -> None:
        self._worker, self._exchange, self._dialect = worker, exchange, dialect
        self._body = bodies.JsonBody(exchange)

    async def parse(self, caller: Caller, session: str | None) -> None:
        body, encoding = await self._body.receive()
        if encoding or len(body) > (MAX_INLINE_GUARDED_BYTES if guardrails_of(caller) else MAX_INLINE_BYTES):
            self._parsed = await asyncio.to_thread(self._read, body, encoding, caller, session)
        else:
            self._parsed = self._read(body, encoding, caller, session)

    def decide(self, caller: Caller) -> Decision:
        worker, session, findings, request = self._worker, self._session, self.findings, self._parsed.request
        route = choose_route(caller, request)
        targets = allowed_targets(caller, request.model, route, findings)
        judge_other_models(caller, request, findings)
        parsed = self._parsed
        note, on_reply = judge_loops(caller, session, self._dialect, *self._as_sent, findings)
        if on_reply:
            parsed = replace(parsed, on_reply=on_reply)
        if note:
            parsed = _with_note(parsed, note)
        return Decision(
            [ModelAttempt(worker, self._exchange, caller, parsed, route, target) for target in targets],
            model_gates(worker, caller, session, request, targets, findings),
        )

    def _read(self, body: bytes, encoding: bytes, caller: Caller, session: str | None) -> Parsed:
        body, document, changes = bodies.decode_json(body, encoding)
        request = self._dialect.read_request(document, len(body))
        self.model, self._session, self._as_sent = request.model, session, (body, request)
        body, request, masks, is_clean = screen_request(caller, self._dialect, body, request, self.findings)
        scanner = storage_scanner(caller)
        if is_clean:
            pieces = _pieces(request, session, plain_pieces)
        else:
            # Only a named session resends its history.
            scope = b"%d %d " % (caller.principal.agent_id, caller.snapshot.version) if session else b""
            pieces = _pieces(request, session, lambda values: redacted_pieces(values, scanner, scope))
        return Parsed(self._dialect, body, changes + masks, request, *pieces, scanner)


def _with_note(parsed: Parsed, note: str) -> Parsed:
    body, request = parsed.dialect.with_note(parsed.body, parsed.request, note)
    messages = [*parsed.messages, redacted_piece(request.messages[-1], parsed.scanner)]
    changes = [*parsed.changes, "corrective_message_added"]
    return replace(parsed, body=body, request=request, messages=messages, changes=changes)


def _pieces(
    request: Request, session: str | None, make_pieces: Callable[[list[Any]], list[Piece]]
) -> tuple[list[Piece], dict[str, Piece]]:
    """The request's messages, and its other parts by role."""
    messages = request.messages
    others: dict[str, Any] = {"parameters": request.parameters}
    if request.tools is not None:
        others["tools"] = request.tools
    if not session and len(messages) > ONE_SHOT_MESSAGES_APART:
        others["history"], messages = messages[:-ONE_SHOT_MESSAGES_APART], messages[-ONE_SHOT_MESSAGES_APART:]
    pieces = make_pieces([*others.values(), *messages])
    return pieces[len(others) :], dict(zip(others, pieces, strict=False))
