"""Compiles a tenant's JSON Schema so that it reads nothing from outside, and checks in linear time."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema_rs

from tenants.policies.keywords import check_keywords

MAX_SCHEMA_BYTES = 64 * 1024
# With each reference replaced by its target, since the check walks every one of those.
MAX_SCHEMA_VALUES = 10_000
MAX_SCHEMA_DEPTH = 40
# One can take milliseconds to compile.
MAX_SCHEMA_PATTERNS = 50

_LINEAR_PATTERNS = jsonschema_rs.RegexOptions(size_limit=2 * 1024**2)
# These change where a reference leads.
_UNSUPPORTED = ("$id", "$dynamicRef", "$recursiveRef")
# These check everything beside them a second time.
_REPEATING = {"unevaluatedProperties", "unevaluatedItems"}
_PATTERN_TOKEN = re.compile(r"\{([\d\s,]{1,20})\}|\[(?:\\.|[^\]\\]){1,200}\]|\\.|.", re.DOTALL)


class Weight(NamedTuple):
    """The most steps that part of a schema takes."""

    per_value: int
    per_character: int


def weigh(schema: dict[str, Any]) -> tuple[Weight, dict[str, Weight]]:
    """What may apply to every argument, and what applies to each named one alone."""

    def weight(part: Any) -> Weight:
        expansion = _Expansion(schema)
        expansion.visit(part, ())
        return Weight(expansion.values, expansion.positions)

    apart = ("properties", "$defs", "definitions")
    common = weight({keyword: value for keyword, value in schema.items() if keyword not in apart})
    return common, {name: weight(part) for name, part in schema.get("properties", {}).items()}


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    """Raises ValueError with the cause."""
    _Expansion(schema).visit(schema, ())
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False).encode()
    except TypeError, ValueError:
        raise ValueError("the schema holds something that is not JSON, such as a date or NaN") from None
    if len(text) > MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema is over {MAX_SCHEMA_BYTES // 1024} KiB")
    check_keywords(schema)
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
        self.values = self.positions = 0
        self._patterns: set[str] = set()

    def visit(self, value: Any, ancestors: tuple[int, ...]) -> None:
        self.values += 1
        if self.values > MAX_SCHEMA_VALUES:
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
        patterns = [pattern] if isinstance(pattern := value.get("pattern"), str) else []
        if isinstance(by_pattern := value.get("patternProperties"), dict):
            patterns += by_pattern
        self._patterns.update(patterns)
        if len(self._patterns) > MAX_SCHEMA_PATTERNS:
            raise ValueError(f"the schema has over {MAX_SCHEMA_PATTERNS} patterns; join some with |")
        self.positions += sum(map(_positions, patterns))
        members = [*value.values()]
        if isinstance(reference := value.get("$ref"), str):
            members.append(reference_target(self._root, reference))
        return members if _REPEATING.isdisjoint(value) else members * 2


def reference_target(root: dict[str, Any], reference: str) -> Any:
    """Raises ValueError with the cause."""
    start, *steps = unquote(reference).split("/")
    if start != "#" or not reference.startswith("#"):
        raise ValueError('a $ref must point inside the schema, such as "#/$defs/name"')
    target: Any = root
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except LookupError, TypeError, ValueError:
        raise ValueError(f'the $ref "{reference[:100]}" points at nothing') from None
    return target


@lru_cache(maxsize=MAX_SCHEMA_PATTERNS)
def _positions(pattern: str) -> int:
    """About its length with counted repeats written out. A match may try each of them at each character."""
    total, last = 0, 0
    group_starts: list[int] = []
    for token in _PATTERN_TOKEN.finditer(pattern[:MAX_SCHEMA_BYTES]):
        if token[0] == "(":
            group_starts.append(total)
        elif token[0] == ")":
            last = total - (group_starts.pop() if group_starts else 0)
        elif token[1]:
            count = max([1, *map(int, re.findall(r"\d+", token[1]))])
            total, last = min(total + last * (count - 1), 2**32), min(last * count, 2**32)
        else:
            total, last = total + 1, 1
    return total
