"""A JSON Schema for a tool's arguments as simple rules, and whatever of it they cannot say."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta

from tenants.actions.editing import as_json
from tenants.policies.base import Objection, Spec
from tenants.policies.looks import look
from tenants.policies.scalars import read_json_scalar
from tenants.policies.schemas import compile_schema

Schema = dict[str, Any]

MAX_RULES = 25
TESTS = {
    "maximum": "is a number, at most",
    "minimum": "is a number, at least",
    "exclusiveMaximum": "is a number below",
    "exclusiveMinimum": "is a number above",
    "enum": "is one of",
    "not_enum": "is none of",
    "pattern": "is text that matches",
    "maxLength": "is text no longer than",
    "required": "is given",
    "absent": "is not given",
    "string": "is text",
    "number": "is a number",
    "integer": "is a whole number",
    "boolean": "is true or false",
}
_TYPES = ("string", "number", "integer", "boolean")
_BOUNDS = ("maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum")
# The field that holds each test's value.
_OPERANDS = dict.fromkeys((*_BOUNDS, "maxLength"), "number") | {
    "enum": "values",
    "not_enum": "values",
    "pattern": "pattern",
}
# JSON Schema skips a keyword for a value of another type, so "900" would pass any maximum.
_IMPLIED_TYPES = dict.fromkeys(_BOUNDS, "number") | dict.fromkeys(
    ("pattern", "maxLength", "not_enum"), "string"
)


def _for(operand: str) -> tuple[str, list[str]]:
    return "test", [test for test, name in _OPERANDS.items() if name == operand]


class Rule(Spec, frozen=True, kw_only=True):
    argument: Annotated[str, Meta(min_length=1, max_length=256), look("Argument", example="amount")]
    test: Annotated[Literal[tuple(TESTS)], look("Test", choices=TESTS)] = "maximum"  # type: ignore[valid-type]
    number: Annotated[Decimal | None, look("Value", when=_for("number"))] = None
    values: Annotated[list[str], look("Texts, one a line", when=_for("values"))] = []
    pattern: Annotated[str, look("Pattern", example="^ORD-[0-9]+$", code=True, when=_for("pattern"))] = ""

    def __post_init__(self) -> None:
        if not all(self.argument.split(".")):
            raise ValueError("argument needs a name on each side of every dot")
        operand = _OPERANDS.get(self.test, "argument")
        if getattr(self, operand) in (None, "", []):
            raise Objection("this is required", operand)
        try:
            # Only these can hold a value that a schema does not take.
            if self.test in ("pattern", "maxLength"):
                compile_schema(schema_of([self]))
        except ValueError as error:
            raise Objection(str(error), operand) from None

    @property
    def value(self) -> Any:
        return read_json_scalar(self.number) if self.number is not None else self.values or self.pattern


class RuleSet(Spec, frozen=True, kw_only=True):
    rules: Annotated[
        list[Rule],
        look(
            "Rules",
            help="A call must keep every rule. An argument that is left out breaks only “is given”. "
            "Name a nested argument as refund.amount.",
            row="rule",
        ),
    ] = []
    rest: Annotated[
        Schema,
        look("JSON Schema", help="For what rules cannot say. It is merged with them.", rare=True, code=True),
    ] = {}

    def __post_init__(self) -> None:
        schema_of(self.rules, self.rest)


def schema_of(rules: Sequence[Rule], rest: Schema | None = None) -> Schema:
    """Raises an Objection where two parts say different things."""
    schema: Schema = {}
    stated = {rule.argument for rule in rules if rule.test in _TYPES}
    for index, rule in enumerate(rules):
        try:
            schema = _merged(schema, _fragment(rule, is_typed=rule.argument in stated))
        except ValueError:
            raise Objection("this conflicts with an earlier rule for the argument", "rules", index) from None
    try:
        return _merged(schema, rest or {})
    except ValueError as error:
        raise Objection(f'a rule already sets "{error}" otherwise', "rest") from None


def rules_of(schema: Schema) -> RuleSet:
    """`schema_of` gives the very same schema back."""
    rules: list[Rule] = []
    for candidate in islice(_candidates(schema, ""), 4 * MAX_RULES):
        with suppress(ValueError):
            rule = Rule(**candidate)
            # Each is kept only if the schema says all that it would.
            _without(schema, schema_of([*rules, rule]))
            rules.append(rule)
        if len(rules) == MAX_RULES:
            break
    # A bound says by itself that its argument is a number.
    implied = {(rule.argument, _IMPLIED_TYPES.get(rule.test)) for rule in rules}
    rules = [rule for rule in rules if (rule.argument, rule.test) not in implied]
    with suppress(ValueError):
        rest = _without(schema, schema_of(rules))
        if as_json(schema_of(rules, rest)) == as_json(schema):
            return RuleSet(rules=rules, rest=rest)
    return RuleSet(rest=schema)


def _fragment(rule: Rule, *, is_typed: bool) -> Schema:
    *parents, name = rule.argument.split(".")
    test = rule.test
    if test == "required":
        part: Schema = {"required": [name]}
    elif test == "absent":
        part = {"properties": {name: False}}
    elif test in _TYPES:
        part = {"properties": {name: {"type": test}}}
    else:
        own = {"not": {"enum": rule.value}} if test == "not_enum" else {test: rule.value}
        implied = {"type": _IMPLIED_TYPES[test]} if test in _IMPLIED_TYPES and not is_typed else {}
        part = {"properties": {name: implied | own}}
    for parent in reversed(parents):
        part = {"properties": {parent: {"type": "object", **part}}}
        if test == "required":
            part["required"] = [parent]
    return part


def _merged(schema: Schema, more: Schema) -> Schema:
    """Raises ValueError with the keyword that they differ in."""
    merged = dict(schema)
    for key, value in more.items():
        present = merged.setdefault(key, value)
        if present is value:
            continue
        if isinstance(present, dict) and isinstance(value, dict):
            merged[key] = _merged(present, value)
        elif key == "required" and isinstance(present, list) and isinstance(value, list):
            merged[key] = present + [name for name in value if name not in present]
        elif as_json(present) != as_json(value):
            raise ValueError(key[:64])
    return merged


def _without(schema: Schema, part: Schema) -> Schema:
    """Raises ValueError unless the schema holds all of that part."""
    rest = dict(schema)
    for key, value in part.items():
        present, left = rest.pop(key, None), None
        if isinstance(present, dict) and isinstance(value, dict):
            left = _without(present, value)
        elif key == "required" and isinstance(present, list) and all(name in present for name in value):
            left = [name for name in present if name not in value]  # type: ignore[assignment]
        elif as_json(present) != as_json(value):
            raise ValueError(key)
        if left:
            rest[key] = left
    return rest


def _candidates(schema: Schema, prefix: str) -> Iterator[dict[str, Any]]:
    required, properties = schema.get("required"), schema.get("properties")
    for name in required[:MAX_RULES] if isinstance(required, list) else ():
        yield {"argument": f"{prefix}{name}", "test": "required"}
    for name, part in list(properties.items())[:MAX_RULES] if isinstance(properties, dict) else ():
        argument = prefix + name
        if part is False:
            yield {"argument": argument, "test": "absent"}
        if not isinstance(part, dict):
            continue
        if part.get("type") in _TYPES:
            yield {"argument": argument, "test": part["type"]}
        denied = part["not"].get("enum") if isinstance(part.get("not"), dict) else None
        for test, operand in _OPERANDS.items():
            value = denied if test == "not_enum" else part.get(test)
            if operand == "number" and type(value) in (int, float):
                yield {"argument": argument, "test": test, operand: Decimal(str(value))}
            elif (operand == "pattern" and isinstance(value, str)) or (
                operand == "values" and isinstance(value, list) and all(type(each) is str for each in value)
            ):
                yield {"argument": argument, "test": test, operand: value}
        yield from _candidates(part, f"{argument}.")
