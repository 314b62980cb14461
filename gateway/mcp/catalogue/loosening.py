"""Reduces a tool's input schema to what the gateway can check quickly. No I/O.

The result takes all that the original takes. What it no longer tests is left to the backend.
"""

import re
from typing import Any

from gateway.mcp.wire import Json
from tenants.policies.schemas import (
    MAX_SCHEMA_PATTERNS,
    MAX_SCHEMA_VALUES,
    compile_schema,
    reference_target,
    weigh,
)

_MAX_DEPTH = 12
# Of all its patterns, with counted repeats written out. Compiling takes up to about 20 µs for each.
_MAX_PATTERN_LENGTH = 2000
# To Python and Rust "ü" is a letter of a word, and to JSON Schema it is not.
_WORD_CLASS = re.compile(r"\\[wWbB]")
_PLAIN = {
    *("type", "enum", "const", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
}
# A looser member makes each of these looser too.
_NESTED = {
    *("allOf", "anyOf", "then", "else", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "additionalProperties"),
}
_NAMED = {"properties", "dependentSchemas", "dependencies"}
# Validators disagree about these, or they cost too much.
_LEFT = {
    *("format", "multipleOf", "contains", "contentEncoding", "contentMediaType"),
    *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
}
_OLD_DRAFT = re.compile(r"https?://json-schema\.org/draft-0([467])/schema#?")
_DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


def loosened(schema: Json) -> Json:
    """Raises ValueError if nothing of it can be relied on."""
    declared = schema.get("$schema")
    old = _OLD_DRAFT.fullmatch(declared) if isinstance(declared, str) else None
    result: Json = _Loosener(schema, is_old_draft=bool(old)).copy(schema, ())
    if old:
        result["$schema"] = f"http://json-schema.org/draft-0{old[1]}/schema#"
    elif declared == _DRAFT_2019:
        result["$schema"] = declared
    return result


class _Loosener:
    def __init__(self, root: Json, *, is_old_draft: bool) -> None:
        self._root = root
        self._is_old_draft = is_old_draft
        self._visits = 0
        self._losses = 0
        self._patterns: dict[str, bool] = {}
        self._pattern_room = _MAX_PATTERN_LENGTH

    def copy(self, schema: Any, ancestors: tuple[int, ...]) -> Any:
        self._visits += 1
        if self._visits > MAX_SCHEMA_VALUES:
            raise ValueError("the schema is too large")
        if isinstance(schema, list):
            return [self.copy(member, ancestors) for member in schema]
        if not isinstance(schema, dict):
            return schema
        # An inner $id changes where references lead, and `nullable` is OpenAPI's way to allow more.
        is_unclear = (ancestors and "$id" in schema) or schema.get("nullable") is True
        if id(schema) in ancestors or len(ancestors) >= _MAX_DEPTH or is_unclear:
            self._losses += 1
            return {}
        inner = (*ancestors, id(schema))
        if "$ref" not in schema:
            return self._keywords(schema, inner)
        target = self.copy(self._target(schema["$ref"]), inner)
        if self._is_old_draft and len(schema) > 1:
            # Those drafts ignore what stands beside a reference, and some validators do not.
            self._losses += 1
        beside = {} if self._is_old_draft else self._keywords(schema, inner)
        return {"allOf": [target, beside]} if beside or not isinstance(target, dict) else target

    def _keywords(self, schema: Json, inner: tuple[int, ...]) -> Json:
        kept: Json = {}
        for word, value in schema.items():
            if word in _PLAIN or (word == "pattern" and self._is_kept(value)):
                kept[word] = value
            elif word in _NESTED:
                kept[word] = self.copy(value, inner)
            elif word in _NAMED and isinstance(value, dict):
                kept[word] = {name: self.copy(member, inner) for name, member in value.items()}
            elif word in _LEFT or word == "pattern":
                self._losses += 1
        if isinstance(by_pattern := schema.get("patternProperties"), dict):
            if all(map(self._is_kept, by_pattern)):
                kept["patternProperties"] = {key: self.copy(each, inner) for key, each in by_pattern.items()}
            else:
                kept.pop("additionalProperties", None)
                self._losses += 1
        # A looser member would make these stricter.
        for word in schema.keys() & {"not", "if", "oneOf"}:
            losses = self._losses
            value = self.copy(schema[word], inner)
            if self._losses == losses:
                kept[word] = value
            elif word == "oneOf":
                kept.setdefault("anyOf", value)
        return kept

    def _target(self, reference: Any) -> Any:
        try:
            return reference_target(self._root, str(reference))
        except ValueError:
            self._losses += 1
            return {}

    def _is_kept(self, pattern: Any) -> bool:
        if not isinstance(pattern, str) or _WORD_CLASS.search(pattern):
            return False
        if pattern not in self._patterns and len(self._patterns) < MAX_SCHEMA_PATTERNS:
            self._patterns[pattern] = len(pattern) <= self._pattern_room and self._compiles(pattern)
        return self._patterns.get(pattern, False)

    def _compiles(self, pattern: str) -> bool:
        schema = {"pattern": pattern}
        if (length := max(weigh(schema)[0].per_character, len(pattern))) > self._pattern_room:
            return False
        self._pattern_room -= length
        try:
            compile_schema(schema)
        except ValueError:
            return False
        return True
