from datetime import datetime
from typing import Annotated, Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from gateway.mcp.catalogue.inputs import Inputs


def fault(schema, arguments):
    return Inputs({"type": "object", **schema}).fault(arguments, str)


class Cat(BaseModel):
    kind: Literal["cat"]
    born: datetime


class Dog(BaseModel):
    kind: Literal["dog"]
    puppies: list[Dog] = []


class Visit(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    minutes: int = Field(gt=0)
    note: str | None = None


PYDANTIC = Visit.model_json_schema()
# In the shape that zod's converters write.
ZOD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "properties": {
        "to": {"type": "string", "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@[\w.]+$"},
        "copy": {"$ref": "#/properties/to", "description": "Another."},
        "at": {"type": "array", "items": [{"type": "number"}, {"type": "number"}], "maxItems": 2},
        "code": {"type": "string", "pattern": "^[A-Z]{3}$", "markdownDescription": "A code."},
        "maybe": {"anyOf": [{"not": {}}, {"type": "string"}]},
    },
    "required": ["to"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("schema", "arguments", "expected"),
    [
        (PYDANTIC, {"pet": {"kind": "cat", "born": "no date"}, "minutes": 1, "note": None}, None),
        (PYDANTIC, {"pet": {"kind": "dog", "puppies": [{"kind": "dog"}]}, "minutes": 1}, None),
        (PYDANTIC, {"pet": {"kind": "secret"}, "minutes": 1}, '"pet" breaks the rule "anyOf"'),
        (
            PYDANTIC,
            {"pet": {"kind": "dog"}, "minutes": 0},
            '"minutes" breaks the rule "exclusiveMinimum" (0)',
        ),
        (ZOD, {"to": "no address", "copy": "x", "at": [1, 2.5], "code": "EUR", "maybe": ""}, None),
        (ZOD, {}, '"to" is missing'),
        (ZOD, {"to": "", "copy": 1}, '"copy" breaks the rule "type" (string)'),
        (ZOD, {"to": "", "at": [1, "secret"]}, '"at.1" breaks the rule "type" (number)'),
        (ZOD, {"to": "", "code": "secret"}, '"code" breaks the rule "pattern"'),
        (ZOD, {"to": "", "extra": "secret"}, '"extra" is not allowed'),
        ({"properties": {"a": {"pattern": "^(a+)+$"}}}, {"a": "a" * 5000 + "!"}, '"a" breaks the rule'),
    ],
)
def test_real_schemas_are_checked_without_quoting_a_value(schema, arguments, expected):
    found = fault(schema, arguments)
    assert found is None if expected is None else expected in found
    assert "secret" not in (found or "")


def _doubling(levels):
    parts = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 9} for n in range(levels)}
    return {"$defs": parts | {f"n{levels}": False}, "$ref": "#/$defs/n0"}


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"properties": {"a": {"$ref": "elsewhere.json"}}}, {"a": 1}),
        ({"properties": {"a": {"type": "nonsense"}}}, {"a": 1}),
        ({"properties": {"a": {"type": "string", "nullable": True}}}, {"a": None}),
        ({"properties": {"a": {"multipleOf": 0.1}}}, {"a": 0.1 + 0.2}),
        ({"properties": {"a": {"pattern": r"^(a*)*\1b$"}}}, {"a": "a" * 100}),
        ({"properties": {"a": {"items": {"type": "string"}}}}, {"a": [1] * 500_000}),
        ({"properties": {"a": {"type": "number"}}}, {"a": float("inf")}),
        ({"properties": {"a": {"type": "string"}}}, {"a": "\ud800"}),
        ({"properties": {"a": {"pattern": r"^\w+$"}}}, {"a": "Zürich"}),
        ({"properties": {name: {"pattern": f"^[^a]{{1,1500}}{name}"} for name in "ba"}}, {"a": "a"}),
        ({"$ref": "#"}, {}),
        ({"allOf": 3, "not": [], "$ref": 7, "pattern": 1, "patternProperties": [], "$schema": 1}, {}),
        (_doubling(30), {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_checked_quickly_is_left_to_the_backend(schema, arguments):
    assert fault(schema, arguments) is None


_keys = st.sampled_from(["a", "b"])
_values = st.recursive(
    st.sampled_from([None, 1, 2, "a", "b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner),
    max_leaves=4,
)
_leaves = [
    {"pattern": "^(?!a)"},
    {"pattern": "a"},
    {"multipleOf": 2},
    {"type": "string"},
    {"required": ["a"]},
]
_leaves += [{"properties": {"b": {"$ref": "#"}}}, {"unevaluatedProperties": False}, True, False]
_schemas = st.recursive(
    st.sampled_from(_leaves),
    lambda inner: st.one_of(
        st.dictionaries(
            st.sampled_from(["not", "if", "then", "else", "items", "contains"]), inner, max_size=3
        ),
        st.dictionaries(
            st.sampled_from(["oneOf", "anyOf", "allOf"]), st.lists(inner, min_size=1, max_size=3)
        ),
        st.fixed_dictionaries(
            {"patternProperties": st.dictionaries(st.sampled_from(["a", "^(?!a)"]), inner)},
            optional={"additionalProperties": inner},
        ),
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(_schemas, st.lists(_values, min_size=5, max_size=5))
def test_nothing_that_the_whole_schema_takes_is_refused(part, values):
    schema = {"properties": {"a": part}}
    whole, inputs = jsonschema_rs.validator_for(schema), Inputs(schema)
    for value in values:
        assert not (whole.is_valid({"a": value}) and inputs.fault({"a": value}, str))


def test_mirrored_arguments_are_found_through_properties():
    inner = {"properties": {"zone": {"x-mcp-header": "Zone"}, "bad": {"x-mcp-header": "a\nb"}}}
    inputs = Inputs({"properties": {"region": {"x-mcp-header": "Region"}, "in": inner, "any": True}})
    assert inputs.mirrored({"region": "eu", "in": {"zone": 2, "bad": 1}}) == {"Region": "eu", "Zone": 2}
    assert inputs.mirrored({"in": 3}) == {"Region": None, "Zone": None}
