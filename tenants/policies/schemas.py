"""Compiles a tenant's JSON Schema so that it reads nothing from outside, and checks in linear time."""

import json
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

MAX_SCHEMA_BYTES = 64 * 1024
# With each reference replaced by its target, since the check walks every one of those.
MAX_SCHEMA_VALUES = 10_000
MAX_SCHEMA_DEPTH = 40
# One can take milliseconds to compile.
MAX_SCHEMA_PATTERNS = 50

_LINEAR_PATTERNS = jsonschema_rs.RegexOptions(size_limit=2 * 1024**2)
# These change where a reference leads.
_UNSUPPORTED = ("$id", "$dynamicRef", "$recursiveRef")


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Raises ValueError with the cause."""
    _Expansion(schema).visit(schema, ())
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise ValueError("the schema holds something that is not JSON, such as a date or NaN") from None
    if len(text) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is over {MAX_SCHEMA_BYTES // 1024} KiB")
    return _compile(text)


# Loading a snapshot checks each spec on a thread, so the call path finds its schemas here.
@lru_cache(maxsize=1024)
def _compile(text: bytes) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            json.loads(text),
            offline=True,
            pattern_options=_LINEAR_PATTERNS,
            validate_formats=True,
            ignore_unknown_formats=False,
        )
    except jsonschema_rs.ValidationError as error:
        place = "/".join(map(str, error.instance_path))
        cause = error.message[:300]
        if error.kind.name == "format" and error.kind.as_dict()["format"] == "regex":
            cause += ". A pattern cannot look around, refer back, or repeat many thousands of times"
        raise ValueError(f"the schema is not valid{place and f' at {place}'}: {cause}") from None


class _Expansion:
    """Walks a schema through its references, and stops at what would make checking slow or unsafe."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._values = 0
        self._patterns: set[str] = set()

    def visit(self, value: Any, ancestors: tuple[int, ...]) -> None:
        self._values += 1
        if self._values > MAX_SCHEMA_VALUES:
            raise ValueError(f"the schema has over {MAX_SCHEMA_VALUES:,} values, with its $refs written out")
        if not isinstance(value, dict | list):
            return
        if id(value) in ancestors:
            raise ValueError("the schema refers to itself; write out as many levels as you allow")
        if len(ancestors) >= MAX_SCHEMA_DEPTH:
            raise ValueError(f"the schema is nested over {MAX_SCHEMA_DEPTH} levels deep")
        for member in self._members(value) if isinstance(value, dict) else value:
            self.visit(member, (*ancestors, id(value)))

    def _members(self, value: dict[str, Any]) -> list[Any]:
        for keyword in _UNSUPPORTED:
            if isinstance(value.get(keyword), str) and not (keyword == "$id" and value is self._root):
                raise ValueError(f'the schema uses {keyword} inside it; refer to parts as "#/$defs/name"')
        if isinstance(pattern := value.get("pattern"), str):
            self._patterns.add(pattern)
        if isinstance(by_pattern := value.get("patternProperties"), dict):
            self._patterns.update(by_pattern)
        if len(self._patterns) > MAX_SCHEMA_PATTERNS:
            raise ValueError(f"the schema has over {MAX_SCHEMA_PATTERNS} patterns; join some with |")
        reference = value.get("$ref")
        return [*value.values(), self._target(reference)] if isinstance(reference, str) else [*value.values()]

    def _target(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        if start != "#" or not reference.startswith("#"):
            raise ValueError('a $ref must point inside the schema, such as "#/$defs/name"')
        target: Any = self._root
        try:
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f'the $ref "{reference[:100]}" points at nothing') from None
        return target
