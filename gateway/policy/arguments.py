"""Says how a tool's arguments break a schema, without quoting a value."""

import json
import re
from collections.abc import Callable
from typing import Any

from jsonschema_rs import ValidationError

from tenants.policies.schemas import compile_schema

_ARGUMENT_NAME = re.compile(r"[A-Za-z_$][\w$-]{0,63}", re.ASCII)
_MAX_SHOWN_STEPS = 8


def is_json_object(arguments: Any) -> bool:
    if not isinstance(arguments, dict):
        return False
    try:
        # An infinity, which 1e999 parses to, would pass every bound. Half a surrogate pair is no text.
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return False
    return True


class ArgumentSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._validator = compile_schema(schema)

    def fault(self, arguments: dict[str, Any], redact: Callable[[str], str]) -> str | None:
        """The first thing that is wrong with them, as a clause."""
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
