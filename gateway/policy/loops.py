"""Applies `loop` policies to a model call."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gateway.identity.callers import Caller
from gateway.llm.codec import Dialect
from gateway.llm.view import Reply, Request
from gateway.policy.cycles import LONGEST_CYCLE, History, Trails, is_spared
from gateway.policy.effort import Effort, Exhausted
from gateway.policy.findings import Findings, refusal_by
from gateway.policy.names import shown_name
from gateway.policy.steps import Step, latest_steps
from gateway.receipts.events import Action, StopReason
from gateway.refusals import Code
from tenants.patterns import Names
from tenants.policies.rules import Loop
from tenants.policies.selection import Policy, Rules

DEFAULT_NOTE = (
    "You have repeated the same steps several times, with the same result. Doing so again will not help. "
    "Try a different approach, or stop and explain what is in your way."
)
_GRAVEST_FIRST = ("end", "refuse", "correct")
# A few milliseconds. A history that needs more is taken to have no loop.
_EFFORT, _EFFORT_PER_REPEAT = 8000, 400

_trails = Trails()


class LoopVerdict(NamedTuple):
    # A corrective message to add to the request.
    note: str | None = None
    on_reply: Callable[[Reply], None] | None = None


_NOTHING = LoopVerdict()


def judge_loops(
    caller: Caller,
    session: str | None,
    dialect: Dialect,
    body: bytes,
    request: Request,
    findings: Findings,
    trails: Trails | None = None,
) -> LoopVerdict:
    """Raises a Refusal. Takes the request as it came, since masks can make different steps look the same."""
    rules = caller.rules.compiled(_loop_rules)
    if rules is None:
        return _NOTHING
    has_history = len(request.messages) > rules.fewest_repeats
    if not has_history and not session:
        return _NOTHING
    cycles: dict[int, Sequence[Step]] = {}
    if has_history:
        effort = Effort(_EFFORT + _EFFORT_PER_REPEAT * rules.most_repeats)
        history = History(latest_steps(request.messages, dialect.read_message, effort), effort)
        cycles = {repeats: history.cycle(repeats) for repeats in rules.repeats}
    resending = (
        _Resending(caller, session, dialect, body, request, rules, trails or _trails) if session else None
    )
    note = None
    for policy, ignored in rules.policies:
        repeats, tool = policy.spec.repeats, None
        if (cycle := cycles.get(repeats)) and not any(is_spared(step, ignored) for step in cycle):
            steps = "step" if len(cycle) == 1 else f"{len(cycle)} steps"
            found = f"the agent took the same {steps} {repeats} times, with the same result"
            tool = next((shown_name(caller, name) for step in cycle for name in step.tools), None)
        elif resending and resending.has_looped(repeats):
            found = f"the agent sent the same request {repeats} times, and got the same answer"
        else:
            continue
        if _act(policy, found, tool, findings):
            note = note or policy.spec.message or DEFAULT_NOTE
    return LoopVerdict(note, resending.remember if resending else None)


def _act(policy: Policy[Loop], found: str, tool: str | None, findings: Findings) -> bool:
    """Returns whether to correct the request, or raises a Refusal."""
    action = policy.spec.action
    if action == "correct":
        return findings.note(policy, Action.CORRECTED, f"found a loop: {found}.", tool=tool)
    verb = "ends the session on" if action == "end" else "found"
    reason = f"{verb} a loop: {found}. Send a new message with other instructions to go on."
    if findings.note(policy, Action.REFUSED, reason, tool=tool):
        refusal = refusal_by(policy.name, reason, Code.LOOP_DETECTED)
        refusal.ends_session = StopReason.LOOP.value if action == "end" else None
        raise refusal
    return False


class _LoopRules:
    def __init__(self, policies: list[Policy[Loop]]) -> None:
        policies.sort(key=lambda policy: (policy.enforces, _GRAVEST_FIRST.index(policy.spec.action)))
        self.policies = [(policy, Names(policy.spec.ignore_tools)) for policy in policies]
        self.ignored_by_any = Names(tool for policy in policies for tool in policy.spec.ignore_tools)
        # The fewest first, so that a long look cannot use up the effort that a short one needs.
        self.repeats = sorted({policy.spec.repeats for policy in policies})
        self.fewest_repeats, self.most_repeats = self.repeats[0], self.repeats[-1]


def _loop_rules(rules: Rules) -> _LoopRules | None:
    policies = rules.of(Loop)
    return _LoopRules(policies) if policies else None


class _Resending:
    """One request's place among those that its session sent before."""

    def __init__(
        self,
        caller: Caller,
        session: str,
        dialect: Dialect,
        body: bytes,
        request: Request,
        rules: _LoopRules,
        trails: Trails,
    ) -> None:
        self._dialect, self._request, self._rules = dialect, request, rules
        self._session = (caller.principal.agent_id, caller.principal.subject_key, session)
        self._trails, self._trail = trails, trails.of(self._session)
        self._sent = len(body) << 32 | zlib.crc32(body)

    def has_looped(self, repeats: int) -> bool:
        return self._trail.goes_round_again(self._sent, repeats)

    def remember(self, reply: Reply) -> None:
        """Only whole replies count, so the retries of a call that failed never do."""
        said = [
            (message.text, *[(call.name, call.arguments) for call in message.tool_calls])
            for message in reply.messages
        ]
        exchange = (self._sent, hash(tuple(said)))
        if exchange in self._trail.exchanges[-LONGEST_CYCLE:] and self._is_poll(reply):
            self._trail.exchanges = []
        self._trails.extend(self._session, self._trail, exchange, self._rules.most_repeats)

    def _is_poll(self, reply: Reply) -> bool:
        effort, last = Effort(_EFFORT), self._request.messages[-1]
        try:
            effort.spend_on_reading(last)
        except Exhausted:
            return True
        asked = self._dialect.read_message(last)
        asked.role = "tool"
        return is_spared(Step(reply.messages, [asked], effort), self._rules.ignored_by_any)
