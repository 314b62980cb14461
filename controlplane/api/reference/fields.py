"""A JSON Schema as rows for people to read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from controlplane.api.document import document

Schema = dict[str, Any]
MAX_DEPTH = 5


@dataclass(frozen=True)
class Field:
    # The objects that it lies within, such as "targets[].".
    within: str
    name: str
    type: str
    required: bool
    description: str
    choices: list[str]
    facts: list[str]


@dataclass(frozen=True)
class Form:
    """One of the shapes that a body can have. A lone one has no title."""

    title: str
    description: str
    fields: list[Field]


def resolved(schema: Schema) -> Schema:
    """With its reference followed, and its `allOf` merged."""
    parts = [*schema.get("allOf", ())]
    if "$ref" in schema:
        parts.append(document()["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    inherited = {key: value for part in parts for key, value in resolved(part).items()}
    return inherited | {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}


def variants(schema: Schema) -> list[Schema]:
    schema = resolved(schema)
    return [resolved(each) for each in schema.get("oneOf") or schema.get("anyOf") or [schema]]


def forms_of(schema: Schema, *, is_sent: bool) -> list[Form]:
    shapes = [shape for shape in variants(schema) if "properties" in shape]
    return [
        Form(
            _title(shape, number) if len(shapes) > 1 else "",
            shape.get("description", ""),
            list(_fields(shape, "", is_sent)),
        )
        for number, shape in enumerate(shapes, 1)
    ]


def field_of(name: str, schema: Schema, *, required: bool, within: str = "") -> Field:
    schema = resolved(schema)
    choices = [
        choice
        for shape in variants(schema.get("items", schema))
        for choice in shape.get("enum", ())
        if choice not in (None, "")
    ]
    return Field(
        within,
        name,
        _type(schema),
        required,
        schema.get("description", ""),
        list(map(str, choices)),
        list(_facts(schema)),
    )


def _title(shape: Schema, number: int) -> str:
    kinds = resolved(shape["properties"].get("kind", {})).get("enum")
    return f"kind: {kinds[0]}" if kinds else f"Form {number}"


def _fields(schema: Schema, within: str, is_sent: bool) -> Iterator[Field]:
    for name, value in schema.get("properties", {}).items():
        required = is_sent and name in schema.get("required", ())
        yield field_of(name, value, required=required, within=within)
        inner, path = resolved(value), within + name
        while True:
            if "items" in inner:
                inner, path = resolved(inner["items"]), f"{path}[]"
            elif _values(inner):
                inner, path = resolved(_values(inner)), f"{path}.*"
            else:
                break
        if path.count(".") < MAX_DEPTH:
            yield from _fields(inner, f"{path}.", is_sent)


def _values(schema: Schema) -> Schema:
    """What a map holds."""
    values = schema.get("additionalProperties")
    return values if isinstance(values, dict) else {}


def _type(schema: Schema) -> str:
    names = []
    for shape in variants(schema):
        if "items" in shape:
            names.append(f"list of {_type(shape['items'])}")
        elif _values(shape):
            names.append(f"map of {_type(_values(shape))}")
        elif shape.get("format") in ("date-time", "date", "uuid", "uri"):
            names.append(shape["format"])
        elif shape.get("enum") not in ([None], [""]):
            names.append(shape.get("type", "any"))
    if any(shape.get("nullable") for shape in (schema, *variants(schema))) and names != ["any"]:
        names.append("null")
    return " or ".join(dict.fromkeys(names))


def _facts(schema: Schema) -> Iterator[str]:
    if schema.get("default") not in (None, "", [], {}):
        yield f"Default {json.dumps(schema['default'])}."
    low, high = (f"{schema[key]:,}" if key in schema else "" for key in ("minimum", "maximum"))
    if low or high:
        yield f"From {low} to {high}." if low and high else f"At least {low}." if low else f"At most {high}."
    if "maxItems" in schema:
        yield f"At most {schema['maxItems']:,} items."
    if schema.get("writeOnly"):
        yield "Never sent back."
