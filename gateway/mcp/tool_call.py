"""A tool call. Its gates, in order: parse, scope, route, the tool's schema, policies, approval, budget."""

import asyncio
import json

from msgspec.structs import replace

from gateway import threads
from gateway.identity.callers import Caller, announce_session
from gateway.journal.arrivals import First
from gateway.journal.claims import Claims, Retry
from gateway.journal.content import Piece, redacted_piece
from gateway.journal.errors import Stale, Unavailable
from gateway.journal.ids import new_id
from gateway.journal.tool_calls import ToolIntent
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.demands import ToolDemand
from gateway.ledgers.tool_demands import tool_demand
from gateway.mcp import messages, replies, retries, wire
from gateway.mcp.approvals.gate import ApprovalGate
from gateway.mcp.attempt import McpAttempt
from gateway.mcp.calls import McpCall, digest_of
from gateway.mcp.catalogue.catalogue import Tool
from gateway.mcp.claimed import is_claimed
from gateway.mcp.outlets import INPUT_SECONDS
from gateway.mcp.posts import Post
from gateway.mcp.upstream.links import Errand
from gateway.mcp.views import SEPARATOR
from gateway.mcp.wire import Json, RpcError
from gateway.pipeline import Decision
from gateway.policy.authzen import tool_gates
from gateway.policy.guardrails import screen_arguments, storage_scanner
from gateway.policy.json_text import encode_json
from gateway.policy.names import MAX_NAME, shown_name
from gateway.policy.tools import judge_tool
from gateway.receipts.content import fingerprint
from gateway.receipts.events import ToolStarted
from gateway.refusals import Code, Refusal


class ToolCall(McpCall):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._given = _arguments(post.message.params)
        self._one_shot_id: str | None = None
        self._has_left = False

    async def run(self, caller: Caller) -> None:
        try:
            await super().run(caller)
        except (Unavailable, asyncio.CancelledError) as error:
            # Either would be a 503, which asks for a retry, and nothing would recognise that as one.
            is_answered = isinstance(error, Unavailable) or self.post.worker.draining
            if is_answered and self._has_left and self._errand.may_have_run and not self._marks:
                why = "The gateway failed mid-call. The tool may have run, so check before calling it again."
                raise Refusal(Code.OUTCOME_UNKNOWN, why) from None
            raise

    async def read(self, session: str | None) -> None:
        view, message = self.view, self.post.message
        assert message.id is not None
        self._session, self.name = session, view.full_name(message.params["name"])
        self._marks = retries.marks_of(self._exchange, view.caller, view.client.session, message.id)
        self._approval: ApprovalGate | None = None
        self._tool: Tool | None = None
        self._values: dict[str, str] = {}
        if self._one_shot_id and self.setting:
            self.setting = replace(self.setting, one_shot_id=self._one_shot_id)
        is_heavy, self._has_waited = self.is_heavy, False
        self._request, self._piece = await asyncio.to_thread(self._describe) if is_heavy else self._describe()
        if not view.caller.may(f"tool:{self.name}"):
            self._marks = {}
            credential = "token" if view.caller.token else "key"
            why = f'This {credential} lacks the scope for "{self._shown}". Do without that tool.'
            raise Refusal(Code.INSUFFICIENT_SCOPE, why)
        for afresh in (False, True):
            await self._route(afresh)
            try:
                await asyncio.to_thread(self._judge) if is_heavy else self._judge()
                return
            except Refusal as refusal:
                # The tool's schema may have changed since it was listed.
                if afresh or refusal.code is not Code.INVALID_ARGUMENTS:
                    raise

    def decide(self, caller: Caller) -> Decision:
        gates = tool_gates(self.post.worker, caller, self._session, self.name, self._arguments, self.findings)
        if self._approval and self._approval.policies:
            gates = [*gates, self._await_approval]
        return Decision([McpAttempt(self._state, self, self._backend, self._link, self._errand)], gates)

    def intent(self, call_id: str) -> ToolIntent:
        self._take_seat(self._backend)
        event = self._event(call_id)
        event.changes = ["arguments_masked"] if self._arguments is not self._given else []
        claims = None
        if self._marks or event.approvals:
            longest = self._backend.settings.timeout_seconds + INPUT_SECONDS
            claims = Claims(self._request, self._marks, longest, [each.id for each in event.approvals])
        return ToolIntent(event, {"arguments": self._piece}, self._sent, (), self._demand, claims)

    def refused(self, call_id: str, caller: Caller, refusal: Refusal) -> First:
        if refusal.code in (Code.INVALID_SESSION, Code.INVALID_REQUEST):
            return super().refused(call_id, caller, refusal)
        denial = Refusal(refusal.code, storage_scanner(caller).redact(refusal.message))
        denial.retry_after = refusal.retry_after
        # A retry gets the first call's outcome, even if a new call would now be denied.
        claims = Claims(self._request, self._marks) if self._marks else None
        pieces = {"arguments": self._piece}
        return ToolIntent(self._event(call_id), pieces, b"", self.findings, None, claims, denial)

    def leaving(self) -> None:
        super().leaving()
        self._has_left = True
        # Closing the stream is how a modern client cancels. But one that can retry will want the outcome.
        self._outlives_client |= bool(self._marks)
        client, id_ = self.view.client, self.post.message.id
        if client.session and client.version >= wire.RESUMES_FROM and id_ is not None:
            self.post.channel.resumable_as = id_

    @property
    def _shown(self) -> str:
        return shown_name(self.view.caller, self.name)

    def _describe(self) -> tuple[str, Piece]:
        caller = self.view.caller
        _require_finite(self._given)
        return digest_of(self.post, caller), redacted_piece(self._given, storage_scanner(caller))

    async def _route(self, afresh: bool) -> None:
        view, shown = self.view, self.post.message.params["name"]
        name, _, own = self.name.partition(SEPARATOR)
        if backend := view.backend(name):
            # Before the backend is asked anything: a retry is answered even while it is down.
            self._marks |= retries.window_mark(backend, own, self._request)
        else:
            self._marks = {}
        self._backend, self._link, self._tool = await self._state.catalogue.tool(view, shown, afresh=afresh)

    def _judge(self) -> None:
        view, caller, tool, findings = self.view, self.view.caller, self._tool, self.findings
        assert tool
        if (mirrored := tool.mirrored(self._given)) and view.client.is_modern:
            messages.check_mirrored(self._exchange, mirrored)
        tool.check(view, self._given)
        self._arguments = arguments = screen_arguments(caller, self.name, self._given, findings)
        judge_tool(caller, self.name, arguments, findings, proposed=False)
        self._approval = ApprovalGate(caller, self.name, arguments, findings)
        accounts = accounts_of(caller.rules, caller.principal, self._session)
        self._demand: ToolDemand | None = None
        if accounts.all:
            demand, self._values = tool_demand(accounts, self.name, arguments, findings, forwarded=True)
            self._demand = demand if demand.accounts else None
        params = self._forwarded(name=tool.name, **({"arguments": arguments} if arguments else {}))
        self._errand = Errand(self.kind, params)
        if mirrored:
            self._errand.mirrored = messages.mirror(tool.mirrored(arguments))
        self._sent = fingerprint(encode_json(params))

    async def _await_approval(self) -> None:
        assert self._approval
        self._exchange.watch_now()  # it runs only while its caller waits
        await self._refuse_retry()
        with self._state.seats.waiting(self.view.caller.principal.agent_id):
            await self._approval.wait(self._request, self._session, self._waiting)
        if self._has_waited:
            # Meanwhile a mission may have expired, or the tool or a decision point's mind have changed.
            raise Stale

    async def _waiting(self, line: str) -> None:
        self._has_waited = True
        await self._refuse_retry()
        if not (self._session or self._one_shot_id) and self.setting:
            # The reply's headers go now, and they name the session that will hold the call.
            self._one_shot_id = new_id()
            self.setting = replace(self.setting, one_shot_id=self._one_shot_id)
            announce_session(self._exchange, self._one_shot_id)
        await self.outlet.waiting(line)

    async def _refuse_retry(self) -> None:
        """Nobody is asked to approve a call again. Recording this refusal finds the first call's outcome."""
        is_retry: bool = await threads.read(is_claimed, list(self._marks)) if self._marks else False
        if is_retry:
            raise Refusal(Code.OUTCOME_UNKNOWN, "This call was sent a moment ago. Try again.")

    async def _answer(self, refusal: Refusal) -> None:
        if isinstance(refusal, Retry) and refusal.outcome:
            self.post.channel.headers += ((b"idempotent-replayed", b"true"),)
            await self.deliver(replies.unpacked(refusal.outcome), None)
        else:
            await super()._answer(refusal)

    def _event(self, call_id: str) -> ToolStarted:
        tool, approval = self._tool, self._approval
        return self._started(
            call_id,
            self._backend.name if tool else "",
            tool=self._shown,
            definition=(tool.digest or None) if tool else None,
            definition_changed=bool(tool and tool.is_changed),
            values=(self._values | approval.values if approval else self._values) or None,
            approvals=list(approval.records) if approval else [],
        )


def _arguments(params: Json) -> Json:
    name, arguments = messages.text_param(params, "name"), params.get("arguments")
    if len(name) > MAX_NAME:
        raise RpcError(wire.INVALID_PARAMS, f"A tool's name has at most {MAX_NAME} characters.")
    if not isinstance(arguments, dict | None):
        raise RpcError(wire.INVALID_PARAMS, 'The parameter "arguments" must be an object.')
    return arguments or {}


def _require_finite(arguments: Json) -> None:
    """A number such as 1e999 would go on as null."""
    if arguments and b"null" in encode_json(arguments):
        try:
            json.dumps(arguments, allow_nan=False)
        except ValueError:
            raise RpcError(wire.INVALID_PARAMS, "A number in the arguments is too large.") from None
