"""Says how a tool's arguments break a schema, without quoting a value."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from jsonschema_rs import ValidationError

from tenants.policies.schemas import Weight, compile_schema, weigh

_ARGUMENT_NAME = re.compile(r"[A-Za-z_$][\w$-]{0,63}", re.ASCII)
_MAX_SHOWN_STEPS = 8
# A step takes up to about 20 ns, and nothing else runs in the worker meanwhile.
MAX_STEPS = 10_000_000
# Finding the first fault can collect all the others, at microseconds each.
_MAX_EXPLAINED_STEPS = 20_000
_MAX_MEASURED_APART = 100


class Size(NamedTuple):
    values: int
    characters: int


def measure(arguments: Any) -> dict[str | None, Size] | None:
    """Upper bounds for each argument, or under None for a great many. None if they are no JSON object."""
    if not isinstance(arguments, dict):
        return None
    try:
        if len(arguments) > _MAX_MEASURED_APART:
            return {None: _size(arguments)}
        return {name: _size({name: value}) for name, value in arguments.items()}
    except ValueError, RecursionError:
        return None


def _size(value: Any) -> Size:
    # An infinity, which 1e999 parses to, would pass every bound. Half a surrogate pair is no text.
    text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    return Size(sum(map(text.encode().count, b",[{")) + len(text) // 1000, len(text))


class ArgumentSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._validator = compile_schema(schema)
        self._common, named = weigh(schema)
        self._named: dict[str | None, Weight] = {
            None: Weight(*map(sum, zip((0, 0), *named.values(), strict=True)))
        }
        self._named.update(named.items())
        self._whole = Weight(*map(sum, zip(self._common, self._named[None], strict=True)))

    def plainly_fits(self, arguments: dict[str, Any], max_steps: int) -> bool:
        """A shortcut that measures them as a whole. False means that `fault` must tell."""
        text = msgspec.json.encode(arguments)
        values = text.count(b",") + text.count(b"[") + text.count(b"{") + len(text) // 1000
        steps = self._whole.per_value * values + self._whole.per_character * len(text)
        return steps <= max_steps and self._validator.is_valid(arguments)

    def steps(self, sizes: dict[str | None, Size]) -> tuple[int, int]:
        """The most that a check takes over their values, and over their characters."""
        over_values = over_characters = 0
        for name, size in sizes.items():
            for weight in (self._common, self._named.get(name, Weight(0, 0))):
                over_values += weight.per_value * size.values
                over_characters += weight.per_character * size.characters
        return over_values, over_characters

    def fault(
        self, arguments: dict[str, Any], sizes: dict[str | None, Size], redact: Callable[[str], str]
    ) -> str | None:
        """The first thing that is wrong with them, as a clause."""
        if self.steps(sizes)[0] > _MAX_EXPLAINED_STEPS:
            return None if self._validator.is_valid(arguments) else "its arguments do not fit the schema"
        try:
            self._validator.validate(arguments)
        except ValidationError as error:
            return _describe(error, redact)
        return None


def _describe(error: ValidationError, redact: Callable[[str], str]) -> str:
    rule, details, path = error.kind.name, error.kind.as_dict(), [*error.instance_path]
    declared = {*error.evaluation_path}
    if rule == "required":
        path.append(details["property"])
        declared.add(details["property"])
        complaint = 'is missing (rule "required")'
    elif rule in ("additionalProperties", "unevaluatedProperties"):
        path += details["unexpected"][:1]
        complaint = f'is not allowed (rule "{rule}")'
    elif rule == "falseSchema":
        complaint = "is not allowed"
    else:
        # Bounds and types tell the agent what to send. Patterns and lists of values may be confidential.
        bound = " or ".join(details["types"]) if rule == "type" else details.get("limit")
        complaint = f'breaks the rule "{rule}"' + ("" if bound is None else f" ({bound})")
    if not path:
        return f"the set of arguments {complaint}"
    # Below the top, a key that the schema does not name may be data, such as a customer's address.
    steps = [
        redact(str(step))
        if isinstance(step, int) or step in declared or (depth == 0 and _ARGUMENT_NAME.fullmatch(step))
        else "*"
        for depth, step in enumerate(path[:_MAX_SHOWN_STEPS])
    ]
    return f'the argument "{".".join(steps)}" {complaint}'
