from datetime import date
from functools import reduce

import msgspec
import pytest

from tenants.policies.kinds import read_spec

DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 4} for n in range(10)} | {"d10": {}}
RECHECKING = reduce(lambda inner, _: {"allOf": [inner], "unevaluatedProperties": False}, range(14), {})


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        ("models", {}, "set allow, deny or both"),
        ("tools", {"proposed": True}, "set allow, deny or both"),
        ("arguments", {"tools": [], "schema": {}}, "at least one tool"),
        ("loop", {"message": "Stop."}, "only the action correct"),
        ("loop", {"action": "correct", "message": "a\0"}, "not text"),
        ("authzen", {"backend": "b", "calls": "models", "send_arguments": True}, "only tool calls"),
        ("mission", {"intents": {}, "allow": []}, "at least one intent"),
        ("mission", {"intents": {"read": []}, "allow": []}, '"read" has no tools'),
        ("mission", {"intents": {"read": ["a"]}, "allow": ["raed"]}, '"raed", which is not one of'),
    ],
)
def test_a_spec_that_cannot_mean_what_was_meant_is_refused(kind, spec, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        read_spec(kind, spec)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "strin"}, "not valid at type"),
        ({"amount": {"maximum": 100}}, '"amount", which is no keyword.*under "properties"'),
        ({"properties": {"a": {"max": 100}}}, '"max" at properties/a, .*Did you mean "maximum"'),
        ({"anyOf": [{"items": {"requried": []}}]}, 'at anyOf/0/items, .*Did you mean "required"'),
        ({"format": "emial"}, "Unknown format"),
        ({"properties": {"a": {"pattern": "(?=a)"}}}, "at properties/a/pattern.*cannot look around"),
        ({"patternProperties": {r"(a)\1": {}}}, "refer back"),
        ({"$ref": "other.json"}, "must point inside the schema"),
        ({"$ref": "#/$defs/gone"}, "points at nothing"),
        ({"items": {"$ref": "#"}}, "refers to itself"),
        ({"$dynamicRef": "#a"}, "uses .dynamicRef"),
        ({"items": {"$id": "urn:other"}}, "uses .id"),
        ({"$schema": "urn:other"}, "Unknown meta-schema"),
        ({"$defs": DOUBLING}, "over 10,000 values"),
        (RECHECKING, "over 10,000 values"),
        ({"anyOf": [{"pattern": str(n)} for n in range(51)]}, "over 50 patterns"),
        ({"description": "x" * 70_000}, "over 64 KiB"),
        ({"const": date(2030, 1, 1)}, "not JSON"),
        ({"maximum": float("nan")}, "not JSON"),
    ],
)
def test_a_schema_that_is_wrong_or_unsafe_is_refused(schema, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        read_spec("arguments", {"tools": ["*"], "schema": schema})


def test_a_schema_may_name_its_draft_and_refer_to_its_own_parts():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "urn:refund",
        "x-owner": {"team": "billing"},
        "default": {"amount": 1},
        "definitions": {"a/b": {"type": "string"}},
        "properties": {"$id": {"$ref": "#/definitions/a~1b"}, "$ref": {"$ref": "#/properties/%24id"}},
    }
    assert read_spec("arguments", {"tools": ["*"], "schema": schema}).schema == schema
