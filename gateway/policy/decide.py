"""Decides where a model call may go, from its neutral view and a snapshot. No I/O."""

from functools import lru_cache
from typing import NamedTuple

from gateway.identity.callers import Caller
from gateway.llm.view import Request
from gateway.policy.findings import Findings
from gateway.policy.names import REMEMBERED_NAMES, NameLists, observers_first, shown_name
from gateway.policy.other_models import other_models
from gateway.receipts.events import Action
from gateway.refusals import Code, Refusal
from tenants.keys import Scope
from tenants.policies.rules import Models
from tenants.policies.selection import Policy, Rules
from tenants.snapshot import Route, Target


def choose_route(caller: Caller, request: Request) -> Route:
    caller.require(Scope.CHAT)
    route = caller.snapshot.route_for(request.model)
    if route is None:
        raise Refusal(
            Code.MODEL_NOT_FOUND,
            f'There is no model "{request.model}" here. GET /v1/models lists the ones that there are.',
            parameter="model",
        )
    return route


def allowed_targets(caller: Caller, model: str, route: Route, findings: Findings) -> tuple[Target, ...]:
    """The targets that `models` policies leave the caller. Raises a Refusal if there are none."""
    targets = route.targets
    if (rules := caller.rules.compiled(_model_rules)) is None:
        return targets
    upstream = tuple([target.model or model for target in targets])
    for policy, refuses_name, denied in rules.objections(model, upstream):
        left = tuple(target for target in targets if (target.model or model) not in denied)
        shown = shown_name(caller, model)
        if refuses_name or not left:
            cause = "" if refuses_name else ", which leads only to models that are denied"
            findings.refuse(
                policy, f'does not allow the model "{shown}"{cause}. Ask for one that GET /v1/models lists.'
            )
        elif findings.note(policy, Action.CORRECTED, f'skips the targets of "{shown}" that it denies.'):
            targets = left
    return targets


def judge_other_models(caller: Caller, request: Request, findings: Findings) -> None:
    """Holds a request's own fallbacks to the `models` policies. Raises a Refusal."""
    if (rules := caller.rules.compiled(_model_rules)) is None:
        return
    for name in other_models(request):
        for objection in rules.objections(name, ()):
            findings.refuse(
                objection.policy,
                f'does not allow the model "{shown_name(caller, name)}", which the request names as an '
                "alternative. Leave it out.",
            )


def may_use(caller: Caller, model: str, route: Route) -> bool:
    try:
        return bool(allowed_targets(caller, model, route, Findings()))
    except Refusal:
        return False


class _Objection(NamedTuple):
    policy: Policy[Models]
    refuses_name: bool
    denied_upstream: frozenset[str]


class _ModelRules:
    """`allow` is about the name that is asked for. `deny` also follows it upstream, so no alias evades it."""

    def __init__(self, policies: list[Policy[Models]]) -> None:
        self._lists = [(policy, NameLists(policy.spec)) for policy in observers_first(policies)]
        self.objections = lru_cache(REMEMBERED_NAMES)(self._judge)

    def _judge(self, model: str, upstream: tuple[str, ...]) -> list[_Objection]:
        verdicts = (
            _Objection(policy, lists.refuses(model), frozenset(filter(lists.denied.__contains__, upstream)))
            for policy, lists in self._lists
        )
        return [verdict for verdict in verdicts if verdict.refuses_name or verdict.denied_upstream]


def _model_rules(rules: Rules) -> _ModelRules | None:
    policies = rules.of(Models)
    return _ModelRules(policies) if policies else None
