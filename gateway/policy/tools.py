"""Decides a tool call by its name and arguments. No I/O."""

import math
import time
from collections.abc import Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from gateway.identity.callers import Caller
from gateway.policy.arguments import MAX_STEPS, ArgumentSchema, measure
from gateway.policy.findings import Findings
from gateway.policy.names import MAX_NAME, REMEMBERED_NAMES, NameLists, shown_name
from tenants.patterns import Names
from tenants.policies.rules import Arguments, Mission, Tools
from tenants.policies.selection import Policy, Rules

_INSTEAD = "Do without it, or ask an administrator to allow it."


def binds_proposals(rules: Rules) -> bool:
    """Whether any policy judges the tool calls that a model proposes."""
    return rules.compiled(_ToolRules).binds_proposals


def judge_tool(caller: Caller, tool: str, arguments: Any, findings: Findings, *, proposed: bool) -> None:
    """Raises a Refusal. `arguments` is parsed JSON, or the text itself where that is not JSON."""
    objections = caller.rules.compiled(_ToolRules).objections(caller, tool, arguments, proposed)
    # Those that only observe come first, since a refusal ends the judging.
    for policy, why in sorted(objections, key=lambda objection: objection[0].enforces):
        shown = shown_name(caller, tool)
        findings.refuse(policy, f"does not allow {why.replace('{tool}', shown, 1)}", tool=shown)


def hides_tool(caller: Caller, tool: str) -> bool:
    """Whether an enforced policy refuses every call to it, whatever its arguments."""
    return caller.rules.compiled(_ToolRules).hides(tool)


def hiding_state(caller: Caller) -> Hashable:
    """`hides_tool` answers alike while this is equal. None if it hides nothing."""
    return caller.rules.compiled(_ToolRules).hiding_state()


# A policy, and what completes "does not allow …".
_Objection = tuple[Policy[Tools | Arguments | Mission], str]


class _ByName(NamedTuple):
    """All that a tool's name settles."""

    objections: list[_Objection]
    expiries: list[tuple[Policy[Mission], float]]
    schemas: list[tuple[Policy[Arguments], ArgumentSchema]]


class _ToolRules:
    def __init__(self, rules: Rules) -> None:
        self._lists = [(policy, NameLists(policy.spec)) for policy in rules.of(Tools)]
        self._missions = [(policy, _Intents(policy.spec)) for policy in rules.of(Mission)]
        self._schemas = [
            (policy, Names(policy.spec.tools, loose=True), ArgumentSchema(policy.spec.schema))
            for policy in rules.of(Arguments)
        ]
        self._all: list[Policy[Tools | Arguments | Mission]] = [
            *rules.of(Tools),
            *rules.of(Mission),
            *rules.of(Arguments),
        ]
        self.binds_proposals = any(policy.spec.proposed for policy in self._all)
        self._by_name = lru_cache(REMEMBERED_NAMES)(self._judge_name)
        enforced = [policy.spec for policy in self._all if policy.enforces]
        self._identity = object() if enforced else None
        ends = (spec.expires_at for spec in enforced if isinstance(spec, Mission))
        self._expiry = min((end.timestamp() for end in ends if end), default=math.inf)

    def hiding_state(self) -> Hashable:
        return self._identity and (self._identity, self._expiry <= time.time())

    def hides(self, tool: str) -> bool:
        if len(tool) > MAX_NAME or self._expiry <= time.time():
            return self._identity is not None
        # Not remembered, since one long list would push out the names that are really called.
        return any(policy.enforces for policy, _ in self._judge_name(tool, False).objections)

    def objections(self, caller: Caller, tool: str, arguments: Any, proposed: bool) -> list[_Objection]:
        if len(tool) > MAX_NAME:
            why = f"a tool whose name is over {MAX_NAME} characters. Call the tool by its real name."
            return [(policy, why) for policy in self._all if policy.spec.proposed or not proposed]
        objections, expiries, schemas = self._by_name(tool, proposed)
        now = time.time()
        expired = [(policy, _expired(policy.spec)) for policy, expiry in expiries if expiry <= now]
        return [*expired, *objections, *_argument_objections(caller, schemas, arguments)]

    def _judge_name(self, tool: str, proposed: bool) -> _ByName:
        def binds(policy: Policy[Tools | Arguments | Mission]) -> bool:
            return policy.spec.proposed or not proposed

        objections: list[_Objection] = [
            (policy, f'the tool "{{tool}}". {_INSTEAD}')
            for policy, lists in self._lists
            if binds(policy) and lists.refuses(tool)
        ]
        missions = [(policy, intents) for policy, intents in self._missions if binds(policy)]
        objections += [(policy, why) for policy, intents in missions if (why := intents.objection(tool))]
        return _ByName(
            objections,
            [(policy, end.timestamp()) for policy, _ in missions if (end := policy.spec.expires_at)],
            [(policy, schema) for policy, tools, schema in self._schemas if binds(policy) and tool in tools],
        )


class _Intents:
    def __init__(self, mission: Mission) -> None:
        self._allowed = Names(tool for intent in mission.allow for tool in mission.intents[intent])
        self._others = {
            intent: Names(tools, loose=True)
            for intent, tools in mission.intents.items()
            if intent not in mission.allow
        }

    def objection(self, tool: str) -> str | None:
        for intent, tools in self._others.items():
            if tool in tools:
                return f'the tool "{{tool}}": its intent, "{intent}", is not part of the mission. {_INSTEAD}'
        if tool not in self._allowed:
            return f'the tool "{{tool}}": it serves none of the mission\'s intents. {_INSTEAD}'
        return None


def _expired(mission: Mission) -> str:
    return (
        f'the tool "{{tool}}": the mission expired at {mission.expires_at:%Y-%m-%d %H:%M %Z}. '
        "Stop, or ask an administrator to extend it."
    )


def _argument_objections(
    caller: Caller, schemas: list[tuple[Policy[Arguments], ArgumentSchema]], arguments: Any
) -> list[_Objection]:
    if not schemas:
        return []
    # Some models call a tool that takes no arguments with no text at all.
    if arguments is None or arguments == "":
        arguments = {}
    sizes, objections = measure(arguments), list[_Objection]()
    # Counted by mode, so that a policy that only observes cannot cause a refusal.
    steps = {True: 0, False: 0}
    for policy, schema in schemas:
        fault: str | None = "its arguments are not a JSON object"
        if sizes is not None:
            steps[policy.enforces] += sum(schema.steps(sizes))
            if steps[policy.enforces] > MAX_STEPS:
                fault = "its arguments are too large to check against the schema"
            else:
                fault = schema.fault(arguments, sizes, partial(shown_name, caller))
        if fault:
            why = f'this call to "{{tool}}": {fault}. Correct the arguments, or do without the call.'
            objections.append((policy, why))
    return objections
