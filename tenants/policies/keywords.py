"""Refuses the words of a JSON Schema that are no keywords. A validator skips them, and so allows too much."""

from difflib import get_close_matches
from typing import Any

# Of every draft, by what their value holds.
_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "contentSchema", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties"),
}
_NAMED_SCHEMAS = {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
}
_VALUES = {
    *("type", "enum", "const", "format", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("contentEncoding", "contentMediaType", "$schema", "$id", "$ref", "$anchor", "$comment"),
    # OpenAPI's notes, which generated schemas carry.
    *("example", "discriminator", "nullable"),
}
_KEYWORDS = _SCHEMAS | _NAMED_SCHEMAS | _VALUES


def check_keywords(schema: Any, path: tuple[str, ...] = ()) -> None:
    """Raises ValueError with the cause."""
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            check_keywords(item, (*path, str(index)))
    elif isinstance(schema, dict):
        for word, value in schema.items():
            if word in _SCHEMAS:
                check_keywords(value, (*path, word))
            elif word in _NAMED_SCHEMAS and isinstance(value, dict):
                for name, member in value.items():
                    check_keywords(member, (*path, word, name))
            elif word not in _KEYWORDS and not word.startswith("x-"):
                place = f" at {'/'.join(path)[:200]}" if path else ""
                raise ValueError(
                    f'the schema has "{word[:64]}"{place}, which is no keyword and would check nothing. '
                    + _advice(word[:64], value)
                )


def _advice(word: str, value: Any) -> str:
    if close := get_close_matches(word, _KEYWORDS, n=1, cutoff=0.8 if isinstance(value, dict) else 0.6):
        return f'Did you mean "{close[0]}"?'
    return 'Put an argument under "properties", and start a note of your own with "x-"'
