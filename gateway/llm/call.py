"""A model call, as the pipeline runs it."""

import asyncio

from gateway.http import body as bodies
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.journal.content import redacted_pieces, scanner_for
from gateway.llm.attempt import ModelAttempt, Parsed
from gateway.llm.codec import Dialect
from gateway.pipeline import Decision
from gateway.policy.decide import choose_route
from gateway.refusals import Refusal
from gateway.worker import Worker

# A larger body is parsed on a thread, where it holds up other streams less.
MAX_INLINE_BYTES = 1024**2


class ModelCall:
    kind = "model"
    model: str | None = None

    def __init__(self, worker: Worker, exchange: Exchange, dialect: Dialect) -> None:
        self._worker, self._exchange, self._dialect = worker, exchange, dialect
        self._received: tuple[bytes, bytes] | Refusal | None = None

    async def parse(self, caller: Caller, session: str | None) -> None:
        if self._received is None:
            try:
                self._received = await bodies.receive_json(self._exchange)
            except Refusal as refusal:
                self._received = refusal
        if isinstance(self._received, Refusal):
            raise self._received
        body, encoding = self._received
        if encoding or len(body) > MAX_INLINE_BYTES:
            self._parsed = await asyncio.to_thread(self._read, body, encoding, caller, session)
        else:
            self._parsed = self._read(body, encoding, caller, session)

    def decide(self, caller: Caller) -> Decision:
        route = choose_route(caller, self._parsed.request)
        return Decision(
            [
                ModelAttempt(
                    self._worker.client_for(target.backend),
                    self._exchange,
                    caller,
                    self._parsed,
                    route,
                    target,
                )
                for target in route.targets
            ]
        )

    def _read(self, body: bytes, encoding: bytes, caller: Caller, session: str | None) -> Parsed:
        body, document, changes = bodies.decode_json(body, encoding)
        request = self._dialect.read_request(document, len(body))
        self.model = request.model
        others = {"parameters": request.parameters} | (
            {} if request.tools is None else {"tools": request.tools}
        )
        snapshot = caller.snapshot
        scanner = scanner_for(snapshot.backend_keys)
        # Only a named session resends its history.
        scope = b"%d %d " % (caller.principal.key_id, snapshot.version) if session else b""
        pieces = redacted_pieces([*others.values(), *request.messages], scanner, scope)
        return Parsed(
            self._dialect,
            body,
            changes,
            request,
            pieces[len(others) :],
            dict(zip(others, pieces, strict=False)),
            scanner,
        )
