"""Says in a sentence what a policy does."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from gateway.ledgers import meters
from tenants.policies.approval import Approval, Condition
from tenants.policies.argument_rules import TESTS, rules_of
from tenants.policies.base import Spec
from tenants.policies.guardrail import DETECTORS, PLACES, Guardrail
from tenants.policies.limits import Budget, Rate
from tenants.policies.rules import Arguments, Authzen, Loop, Mission, Models, Tools
from tenants.policies.shapes import fields_of

_SHOWN = 5
_TITLES = {"authzen": "Decision point", "arguments": "Argument rules", "loop": "Loops"}
_PERIODS = {"hour": " an hour", "day": " a day", "week": " a week", "month": " a month", "total": " in all"}
_ON_A_LOOP = {"refuse": "Refuses the call", "correct": "Adds a corrective message", "end": "Ends the session"}


def title_of(kind: str) -> str:
    return _TITLES.get(kind, kind.capitalize())


def summary(spec: Spec) -> str:
    proposed = " Also judges proposed calls." if getattr(spec, "proposed", False) else ""
    return f"{_sentence(spec)}.{proposed}"


def listed(names: Iterable[object], word: str = "and") -> str:
    items = list(map(str, names))
    if len(items) > _SHOWN:
        items[_SHOWN - 1 :] = [f"{len(items) - _SHOWN + 1:,} more"]
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)


def _sentence(spec: Spec) -> str:
    match spec:
        case Budget():
            extras = [_counted(len(spec.overrides), "override"), _counted(len(spec.top_ups), "top-up")]
            adjusted = f", with {listed(filter(None, extras))}" if any(extras) else ""
            return f"Allows {listed(_caps(spec))}{_PERIODS[spec.period]}{_holder(spec)}{adjusted}"
        case Rate():
            window = {1: "a second", 60: "a minute", 3600: "an hour", 86_400: "a day"}.get(
                spec.window_seconds, f"in {spec.window_seconds:,} seconds"
            )
            flow = listed(
                filter(None, [_counted(spec.max_requests, "call"), _counted(spec.max_tokens, "token")])
            )
            at_once = spec.max_concurrent and meters.in_words(meters.CONCURRENT, spec.max_concurrent)
            return f"Allows {listed(filter(None, [flow and f'{flow} {window}', at_once]))}{_holder(spec)}"
        case Models():
            noun = "tool" if isinstance(spec, Tools) else "model"
            if spec.allow is None:
                return f"Refuses {noun}s named {listed(spec.deny, 'or')}"
            but = f", but not {listed(spec.deny, 'or')}" if spec.deny else ""
            return (
                f"Allows only {noun}s named {listed(spec.allow, 'or')}{but}"
                if spec.allow
                else f"Refuses every {noun}"
            )
        case Arguments():
            return f"Refuses a call to {listed(spec.tools, 'or')} unless {listed(_requirements(spec))}"
        case Mission():
            until = f", until {spec.expires_at:%Y-%m-%d %H:%M} UTC" if spec.expires_at else ""
            return (
                f"Allows only tools that serve to {listed(spec.allow, 'or')}{until}"
                if spec.allow
                else "Refuses every tool"
            )
        case Loop():
            return f"{_ON_A_LOOP[spec.action]} when an agent takes the same step {spec.repeats} times"
        case Authzen():
            calls = {"all": "call", "models": "model call", "tools": "tool call"}[spec.calls]
            return f"Asks {spec.backend} about every {calls}"
        case Approval():
            conditions = listed(map(_condition, spec.when), "or" if spec.match == "any" else "and")
            when = conditions and f" when {conditions}"
            return f"Asks {listed(spec.approvers, 'or')} before a call to {listed(spec.tools, 'or')}{when}"
        case Guardrail():
            found = [_in_a_sentence(DETECTORS[name]) for name in spec.detectors]
            found += [f"the pattern {name}" for name in spec.patterns]
            where = (
                f"in {listed(PLACES[place].lower() for place in spec.where)}" if spec.where else "everywhere"
            )
            return f"{spec.action.capitalize()}s {listed(found)} {where}"
    return (type(spec).__doc__ or "").removesuffix(".")


def _in_a_sentence(label: str) -> str:
    return label if label[:2].isupper() else label.lower()


def _counted(number: int | None, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if number else ""


def _holder(spec: Budget | Rate) -> str:
    return "" if spec.per == "tenant" else f" for each {spec.per}"


def _caps(budget: Budget) -> Iterator[str]:
    caps: dict[str, Decimal | int | None] = {
        meters.USD: budget.max_usd,
        meters.TOKENS: budget.max_tokens,
        meters.TURNS: budget.max_turns,
        meters.TOOL_CALLS: budget.max_tool_calls,
        **{meters.TOOL + pattern: count for pattern, count in budget.max_calls_per_tool.items()},
        **{meters.PAYOUT + name: payout.max for name, payout in budget.payouts.items()},
    }
    return (
        meters.in_words(meter, meters.from_units(meter, cap))
        for meter, cap in caps.items()
        if cap is not None
    )


def _requirements(spec: Arguments) -> Iterator[str]:
    rules = rules_of({key: value for key, value in spec.schema.items() if key != "type"})
    tests: dict[str, list[str]] = {}
    for rule in rules.rules:
        value = listed(rule.values, "or") if rule.values else rule.value
        said, test = tests.setdefault(rule.argument, []), TESTS[rule.test]
        said.append(f"{test.removeprefix('is ').replace('a number, ', '')} {value}".strip())
    yield from (f"{argument} is {listed(said)}" for argument, said in tests.items())
    if rules.rest or not tests:
        yield "its arguments fit a schema"


def _condition(condition: Condition) -> str:
    name, field = next(
        (name, field)
        for name, field in fields_of(Condition).items()
        if field.shape.look.either and getattr(condition, name) is not None
    )
    value = getattr(condition, name)
    shown = listed(value, "or") if isinstance(value, list) else f"{value:,f}"
    return f"{condition.argument} {field.shape.look.label} {shown}"
