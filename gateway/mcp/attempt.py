"""The one attempt at a request to a tool backend, from its intent to what is recorded of its end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import jiter

from gateway.http.json_limits import has_more_values_than
from gateway.journal.attempts import Result
from gateway.journal.content import Piece, redacted_piece
from gateway.journal.tool_calls import ToolIntent
from gateway.ledgers.accounts import Account
from gateway.ledgers.holds import Hold
from gateway.mcp import replies
from gateway.mcp.credentials.intents import intent_headers
from gateway.mcp.outlets import Outlet
from gateway.mcp.questions import Questions, overhearing
from gateway.mcp.results import screen_reply
from gateway.mcp.screens import ask_screened, notify_screened
from gateway.mcp.state import McpState
from gateway.mcp.upstream.links import BackendFault, Errand, Link
from gateway.mcp.views import View
from gateway.mcp.wire import LEGACY, LIST_CHANGES, Json, Reply
from gateway.pipeline import Ending
from gateway.policy.findings import Findings
from gateway.policy.guardrails import guardrails_of, storage_scanner
from gateway.receipts.content import fingerprint
from gateway.receipts.events import UNLINKED, CallFinished, Failure, Outcome
from gateway.refusals import Code, Refusal
from tenants.snapshot import Backend

# Larger content is read on a thread, where it holds up other calls less.
MAX_INLINE_BYTES = 256 * 1024
MAX_INLINE_GUARDED_BYTES = 16 * 1024
# Parsed, a small value takes some twenty times its text.
MAX_REPLY_VALUES = 2_000_000


class Requester(Protocol):
    view: View
    outlet: Outlet
    # What policies and events call the request.
    name: str
    # Its arguments are large, so they are read on a thread.
    is_heavy: bool

    def intent(self, call_id: str) -> ToolIntent: ...

    def leaving(self) -> None:
        """The request is about to leave."""

    async def deliver(self, reply: Reply, refusal: Refusal | None) -> None: ...


def is_large(view: View, size: int) -> bool:
    return size > MAX_INLINE_GUARDED_BYTES and (size > MAX_INLINE_BYTES or bool(guardrails_of(view.caller)))


async def _with_first_ready(headers: Callable[[], Mapping[str, str]]) -> Callable[[], Mapping[str, str]]:
    """Signing an intent reads all the arguments. Few calls have a second round."""
    ready = [await asyncio.to_thread(headers)]
    return lambda: ready.pop() if ready else headers()


class McpAttempt:
    def __init__(
        self, state: McpState, call: Requester, backend: Backend, link: Link, errand: Errand
    ) -> None:
        self._state, self._call, self._backend, self._link, self._errand = state, call, backend, link, errand
        self._findings = Findings()
        self._questions: Questions | None = None
        self._began = time.monotonic()
        # Set once the backend's answer is read, which an interruption then no longer loses.
        self._known: Result | None = None

    def intent(self, call_id: str, number: int, accounts: Sequence[Account]) -> ToolIntent:
        self._intent = self._call.intent(call_id)
        return self._intent

    async def forward(self, hold: Hold) -> Ending:
        view, errand, seconds = self._call.view, self._errand, self._backend.settings.timeout_seconds
        if self._intent.event.tool:
            errand.headers = partial(
                intent_headers,
                view.caller,
                self._backend,
                errand.params["name"],
                errand.params.get("arguments") or {},
                call=self._intent.event.call,
                session=hold.placed.session_id,
            )
        self._call.leaving()
        if self._call.is_heavy:
            errand.headers = await _with_first_ready(errand.headers)
        errand.listener, self._began, self._session_id = self, time.monotonic(), hold.placed.session_id
        try:
            async with asyncio.timeout(seconds) as self._deadline:
                reply = await self._send()
        except TimeoutError:
            late = f'The backend "{self._backend.name}" did not answer within {seconds} s.'
            return self._failed(Refusal(Code.UPSTREAM_TIMEOUT, late))
        except BackendFault as fault:
            return self._failed(
                fault, is_known=fault.code is Code.UPSTREAM_REPLY_TOO_LARGE and errand.may_have_run
            )
        finally:
            errand.listener = None
            if self._questions:
                self._questions.deadline = None
        if is_large(view, len(reply.text)):
            reading = asyncio.ensure_future(asyncio.to_thread(self._answered, reply))
            try:
                value, ending = await asyncio.shield(reading)
            except asyncio.CancelledError:
                await reading
                raise
        else:
            value, ending = self._answered(reply)
        if not reply.is_error:
            await self._state.catalogue.note_links(view, self._backend, value)
        return ending

    def interrupted(self, outcome: Outcome) -> Result:
        return self._known or self._result(self._without_answer(outcome))

    async def notify(self, method: str, params: Json) -> None:
        call = self._call
        if method in LIST_CHANGES:
            await self._state.catalogue.changed(call.view, self._backend)
        await notify_screened(call.outlet, call.view.caller, call.name, method, params, self._findings)

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        call = self._call
        self._questions = self._questions or Questions(self._session_id, self._deadline)
        return await self._questions.put(
            requests, partial(ask_screened, call.outlet, call.view.caller, call.name, findings=self._findings)
        )

    async def _send(self) -> Reply:
        view, link = self._call.view, self._link
        if view.client.capabilities and view.client.is_modern and link.offer.version in LEGACY:
            async with overhearing(link, view, self.ask):
                return await link.send(view, self._errand)
        return await link.send(view, self._errand)

    def _answered(self, reply: Reply) -> tuple[Any, Ending]:
        caller, refusal = self._call.view.caller, None
        if has_more_values_than(MAX_REPLY_VALUES, reply.text):
            return {}, self._unread(Code.UPSTREAM_REPLY_TOO_LARGE, f"over {MAX_REPLY_VALUES:,} JSON values")
        try:
            value = jiter.from_json(reply.text, cache_mode="keys")
        except ValueError:
            return {}, self._unread(Code.UPSTREAM_INVALID_REPLY, "a number that is too long to read")
        pieces = {"error" if reply.is_error else "result": redacted_piece(value, storage_scanner(caller))}
        received, is_error = fingerprint(reply.text), reply.is_error or value.get("isError") is True
        try:
            reply, changes = screen_reply(caller, self._call.name, reply, value, self._findings)
        except Refusal as blocked:
            ran = " The tool has run." if self._intent.event.tool else ""
            refusal, changes = Refusal(blocked.code, blocked.message + ran), ["results_withheld"]
            reply = replies.refused(self._errand.method, refusal)
        result = self._result(Outcome.COMPLETED, pieces, refusal)
        result.event.is_error, result.event.changes, result.received = is_error, changes, received
        return value, self._ending(result, reply, refusal, is_known=True)

    def _unread(self, code: Code, what: str) -> Ending:
        fault = Refusal(code, f'The backend "{self._backend.name}" answered with {what}.')
        return self._failed(fault, is_known=True)

    def _failed(self, fault: Refusal, *, is_known: bool = False) -> Ending:
        if self._intent.event.tool:
            fate = (
                "may have run, so check before calling it again"
                if self._errand.may_have_run
                else "did not run"
            )
            fault = Refusal(fault.code, f"{fault.message} The tool {'has run' if is_known else fate}.")
        outcome = Outcome.COMPLETED if is_known else self._without_answer(Outcome.CUT)
        reply = replies.refused(self._errand.method, fault)
        return self._ending(self._result(outcome, refusal=fault), reply, fault, is_known=is_known)

    def _without_answer(self, outcome: Outcome) -> Outcome:
        if not self._errand.may_have_run:
            return Outcome.FAILED if self._errand.status else Outcome.NOT_SENT
        # A read changes nothing, so nothing is unknown of one that was cut.
        return Outcome.UNCERTAIN if self._intent.event.tool else outcome

    def _ending(self, result: Result, reply: Reply, refusal: Refusal | None, *, is_known: bool) -> Ending:
        if is_known:
            self._known = result
            result.answer = replies.packed(reply) if result.claims and result.claims.marks else None
        deliver: Callable[[], Awaitable[None]] = partial(self._call.deliver, reply, refusal)
        return Ending(result, deliver)

    def _result(
        self, outcome: Outcome, pieces: dict[str, Piece] | None = None, refusal: Refusal | None = None
    ) -> Result:
        pieces = pieces or {}
        if self._questions and self._questions.answered:
            pieces["inputs"] = redacted_piece(
                self._questions.answered, storage_scanner(self._call.view.caller)
            )
        event = CallFinished(
            *UNLINKED,
            self._intent.event.call,
            1,
            outcome,
            None,
            status=self._errand.status,
            duration_ms=int((time.monotonic() - self._began) * 1000),
            error=Failure(refusal.code.value, refusal.message) if refusal else None,
            findings=list(self._findings),
        )
        return Result(event, pieces, claims=self._intent.claims)
