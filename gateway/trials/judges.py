"""Puts a past call to the code that decides live ones. Nothing here decides anything itself."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from typing import Any

from gateway.identity.callers import Caller
from gateway.llm.dialects import DIALECTS
from gateway.llm.review import ReplyReview
from gateway.llm.screening import screen_request
from gateway.llm.view import Request
from gateway.mcp.approvals.gate import ApprovalGate
from gateway.mcp.reading import SCREENED_PARAMS
from gateway.mcp.results import mask_content
from gateway.policy.cycles import Trails
from gateway.policy.decide import allowed_targets
from gateway.policy.findings import Findings
from gateway.policy.guardrails import guardrails_of, screen_arguments, screen_result
from gateway.policy.loops import judge_loops
from gateway.policy.tools import binds_proposals, judge_tool
from gateway.receipts.events import Action, CallStarted, Outcome
from gateway.refusals import Refusal
from gateway.trials.callers import Callers
from gateway.trials.content import REQUEST_ROLES, Content
from gateway.trials.record import PastCall
from gateway.trials.verdicts import PASSED, CannotJudge, Effect, Gap, Verdict, gravest
from tenants.policies.rules import Arguments

Ruled = tuple[PastCall, Verdict | Gap]

_AS_STORED = (
    "Content was judged as it is stored: credentials, and whatever an enforced guardrail found at the time, "
    "are already masked."
)


class Judge:
    """For one kind of policy."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec

    @property
    def roles(self) -> Collection[str]:
        """The parts of calls' content that it reads."""
        return ()

    def notes(self) -> Iterator[str]:
        """What a reader of its verdicts should know."""
        if self.roles:
            yield _AS_STORED

    def concerns(self, call: PastCall) -> bool:
        return True

    def rule(self, calls: Sequence[PastCall], callers: Callers) -> Iterator[Ruled | None]:
        """Each call's verdict. None only marks a step of the work. Raises Spent."""
        content = Content(calls, self.roles)
        for call in calls:
            findings = Findings()
            try:
                verdict = self.decide(call, callers.of(call), content, findings)
            except Refusal:
                # With no finding it is not the policy's: a mask has spoiled the stored request.
                yield call, gravest(findings) if findings else Gap.CONTENT
            except CannotJudge as cannot:
                yield call, cannot.gap
            else:
                yield call, verdict or gravest(findings)

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> Verdict | None:
        """None leaves the verdict to the findings."""
        raise NotImplementedError


class ModelJudge(Judge):
    def notes(self) -> Iterator[str]:
        yield (
            "Models lead where they lead now. Fallback models that a request itself names are part of its "
            "content, and were not judged."
        )

    def concerns(self, call: PastCall) -> bool:
        return call.model is not None

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> None:
        if (route := caller.snapshot.route_for(call.called)) is None:
            raise CannotJudge(Gap.ROUTE)
        allowed_targets(caller, call.called, route, findings)


class ToolJudge(Judge):
    """For tools, arguments and missions."""

    @property
    def roles(self) -> Collection[str]:
        return ["arguments"] * isinstance(self.spec, Arguments) + ["reply"] * self.spec.proposed

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.spec.proposed:
            yield "A model call counts as refused if a tool call in its reply would have been."
        if getattr(self.spec, "expires_at", None):
            yield "The mission's expiry was judged by the present time."

    def concerns(self, call: PastCall) -> bool:
        return call.tool is not None or (self.spec.proposed and isinstance(call.start, CallStarted))

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> None:
        if call.tool is None:
            _review_reply(call, caller, content, findings)
        else:
            arguments = content.part(call.start, "arguments") if "arguments" in self.roles else None
            judge_tool(caller, call.tool, arguments, findings, proposed=False)


class ApprovalJudge(Judge):
    @property
    def roles(self) -> Collection[str]:
        return ["arguments"] if self.spec.when else []

    def concerns(self, call: PastCall) -> bool:
        return call.tool is not None

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> Verdict:
        arguments = content.part(call.start, "arguments") if self.roles else {}
        gate = ApprovalGate(caller, call.called, arguments, findings)
        if call.is_check:
            gate.refuse_own_tool()
        tested = ", ".join(f"{name} is {value}" for name, value in gate.values.items())
        reason = f"asks a person{tested and f': {tested}'}."
        return Verdict(Effect.SENT_FOR_APPROVAL, reason) if gate.policies else PASSED


class GuardrailJudge(Judge):
    _ROLES = {
        "prompts": REQUEST_ROLES,
        "replies": {"reply"},
        # A prompt's history holds tools' arguments and results too.
        "arguments": {"arguments", "params", "reply", *REQUEST_ROLES},
        "results": {"result", "error", *REQUEST_ROLES},
    }

    @property
    def roles(self) -> Collection[str]:
        if self.spec.detectors == ["credentials"] and not self.spec.patterns:
            return ()
        return {role for place in self.spec.where or self._ROLES for role in self._ROLES[place]}

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.roles and "credentials" in self.spec.detectors:
            yield "So this trial cannot tell what the detector of credentials would have found."

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> None:
        if not (roles := self.roles):
            raise CannotJudge(Gap.CREDENTIALS)
        self._screen(call, caller, content, findings, roles)
        earlier = (*call.start.findings, *(call.end.findings if call.end else ()))
        acted = (Action.MASKED, Action.REFUSED)
        if not findings and any(each.kind == "guardrail" and each.action in acted for each in earlier):
            raise CannotJudge(Gap.MASKED)

    def _screen(
        self, call: PastCall, caller: Caller, content: Content, findings: Findings, roles: Collection[str]
    ) -> None:
        if call.model is not None:
            if "messages" in roles:
                screen_request(caller, *content.request(call), findings)
            if "reply" in roles:
                _review_reply(call, caller, content, findings)
            return
        if "arguments" in roles:
            params = content.part(call.start, "params") or {
                "arguments": content.part(call.start, "arguments")
            }
            for name in filter(params.__contains__, SCREENED_PARAMS):
                screen_arguments(caller, call.called, params[name], findings)
        if "result" in roles and (
            result := content.part(call.end, "result") or content.part(call.end, "error")
        ):
            # A copy, since calls with equal results share one piece.
            mask_content(deepcopy(result), lambda part: screen_result(caller, call.called, part, findings))


class _PastTrails(Trails):
    """Apart from those of live sessions, and on the record's clock."""

    moment = 0.0

    def now(self) -> float:
        return self.moment


class LoopJudge(Judge):
    roles = frozenset({"reply", *REQUEST_ROLES})

    def __init__(self, spec: Any) -> None:
        super().__init__(spec)
        self._trails = _PastTrails()

    def concerns(self, call: PastCall) -> bool:
        return call.model is not None

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> None:
        dialect, body, request = content.request(call)
        self._trails.moment = call.time.timestamp()
        # By id: the newest session comes first, and an older one of its name must not inherit its trail.
        session = call.session_name and str(call.session.id)
        loop = judge_loops(caller, session, dialect, body, request, findings, self._trails)
        if loop.on_reply and call.end and call.end.outcome is Outcome.COMPLETED:
            self._trails.moment += (call.end.duration_ms or 0) / 1000
            loop.on_reply(dialect.read_reply(content.part(call.end, "reply") or {}))


class AuthzenJudge(Judge):
    def concerns(self, call: PastCall) -> bool:
        asked = {"models": call.model, "tools": call.tool}.get(self.spec.calls, call.model or call.tool)
        return asked is not None

    def decide(self, call: PastCall, caller: Caller, content: Content, findings: Findings) -> None:
        raise CannotJudge(Gap.DECISION_POINT)


def _review_reply(call: PastCall, caller: Caller, content: Content, findings: Findings) -> None:
    start = call.start
    if not isinstance(start, CallStarted):
        raise CannotJudge(Gap.REFUSED)
    if reply := content.part(call.end, "reply"):
        guardrails = guardrails_of(caller)
        screens = guardrails.enforced if guardrails else {}
        review = ReplyReview(caller, screens, binds_proposals(caller.rules), findings, set())
        # The request shapes only the edited reply, which is thrown away.
        request = Request(start.model, False, 1, None, 0, [], None, {})
        DIALECTS[start.dialect].review_reply(reply, review, request)
