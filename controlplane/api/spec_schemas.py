"""The OpenAPI 3.0 schemas of policies and of tool backends' settings, drawn from their specs."""

from collections.abc import Sequence
from typing import Any

import msgspec
from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent
from drf_spectacular.utils import Direction
from msgspec import inspect

from controlplane.api.fields import AMOUNT_SCHEMA
from tenants.models import Policy
from tenants.policies.base import Spec
from tenants.policies.kinds import KINDS
from tenants.policies.limits import TopUp
from tenants.policies.shapes import SEQUENCES, Shape, fields_of, shape_of
from tenants.tool_settings import ToolSettings

Schema = dict[str, Any]


class PolicySchema(OpenApiSerializerExtension):  # type: ignore[no-untyped-call]
    target_class = "controlplane.api.policies.PolicySerializer"

    def map_serializer(self, auto_schema: AutoSchema, direction: Direction) -> Schema:
        declared = auto_schema._map_serializer(self.target, direction, bypass_extensions=True)  # type: ignore[no-untyped-call]
        common = declared["properties"]
        common["mode"] = _choice(Policy.Mode.values) | {"default": Policy.Mode.ENFORCE.value}
        kinds = {}
        for kind, spec in KINDS.items():
            own = _object(spec)
            kinds[kind] = own | {
                "properties": common | {"kind": _choice([kind])} | own["properties"],
                "required": ["name", "kind", *own.get("required", ())],
            }
        if self.target.partial:
            return {"anyOf": list(map(_as_patch, kinds.values()))}
        suffix = "PolicyRequest" if direction == "request" else "Policy"
        references = {
            kind: _register(auto_schema, kind.title() + suffix, schema) for kind, schema in kinds.items()
        }
        return {
            "oneOf": [{"$ref": reference} for reference in references.values()],
            "discriminator": {"propertyName": "kind", "mapping": references},
        }


class TopUpSchema(OpenApiSerializerExtension):  # type: ignore[no-untyped-call]
    target_class = "controlplane.api.policies.TopUpSerializer"

    def map_serializer(self, auto_schema: AutoSchema, direction: Direction) -> Schema:
        return _object(TopUp)


class BackendSchema(OpenApiSerializerExtension):  # type: ignore[no-untyped-call]
    target_class = "controlplane.api.config.BackendSerializer"

    def map_serializer(self, auto_schema: AutoSchema, direction: Direction) -> Schema:
        declared: Schema = auto_schema._map_serializer(self.target, direction, bypass_extensions=True)  # type: ignore[no-untyped-call]
        # With no defaults, since a backend of another kind neither has nor takes these.
        return declared | {
            "properties": declared["properties"] | _as_patch(_object(ToolSettings))["properties"]
        }


def _register(auto_schema: AutoSchema, name: str, schema: Schema) -> str:
    component = ResolvedComponent(name, ResolvedComponent.SCHEMA, schema, name)  # type: ignore[no-untyped-call]
    auto_schema.registry.register_on_missing(component)
    return str(component.ref["$ref"])


def _as_patch(schema: Schema) -> Schema:
    """With no defaults, which a generated client would send over the stored values."""
    properties = {name: _without(field, "default") for name, field in schema["properties"].items()}
    return _without(schema, "required") | {"properties": properties}


def _without(schema: Schema, key: str) -> Schema:
    return {name: value for name, value in schema.items() if name != key}


def _object(spec: type[Spec]) -> Schema:
    fields = fields_of(spec)
    properties = {
        name: _schema(field.shape) | _present(default=msgspec.to_builtins(field.default))
        for name, field in fields.items()
    }
    required = [name for name, field in fields.items() if field.required]
    whole = {"type": "object", "properties": properties, "additionalProperties": False}
    return whole | _present(description=spec.__doc__, required=required or None)


def _schema(shape: Shape) -> Schema:
    schema = _typed(shape.type)
    if shape.nullable:
        # `nullable` loosens only the `type` beside it.
        first, *others = schema.get("oneOf") or [schema]
        first = first | {"nullable": True}
        schema = {"oneOf": [first, *others]} if others else first
    return schema | _present(description=shape.description or None)


def _typed(wanted: inspect.Type) -> Schema:
    match wanted:
        case inspect.StructType():
            assert issubclass(wanted.cls, Spec)
            return _object(wanted.cls)
        case inspect.DictType():
            values = _schema(shape_of(wanted.value_type))
            return _present(type="object", additionalProperties=values, maxProperties=wanted.max_length)
        case inspect.StrType():
            pattern = wanted.pattern and wanted.pattern.replace(r"\A", "^").replace(r"\Z", "$")
            return _present(
                type="string", minLength=wanted.min_length, maxLength=wanted.max_length, pattern=pattern
            )
        case inspect.LiteralType():
            return _choice(wanted.values)
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.IntType() | inspect.FloatType():
            kind = "integer" if isinstance(wanted, inspect.IntType) else "number"
            return _present(type=kind, minimum=wanted.ge, maximum=wanted.le)
        case inspect.DecimalType():
            return AMOUNT_SCHEMA
        case inspect.DateTimeType():
            return {"type": "string", "format": "date-time"}
    if isinstance(wanted, SEQUENCES):
        items = _schema(shape_of(wanted.item_type))
        return _present(type="array", items=items, minItems=wanted.min_length, maxItems=wanted.max_length)
    return {}


def _choice(values: Sequence[Any]) -> Schema:
    # Wrapped, or drf-spectacular would name each enum after its field, and kinds share field names.
    return {"allOf": [{"type": "string" if isinstance(values[0], str) else "integer", "enum": list(values)}]}


def _present(**keywords: Any) -> Schema:
    return {name: value for name, value in keywords.items() if value is not None}
