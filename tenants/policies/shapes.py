"""What a spec's annotations say about its fields, for the code that reads, shows and documents them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from tenants.policies.base import Spec
from tenants.policies.looks import Look

SEQUENCES = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)


@dataclass(frozen=True, slots=True)
class Shape:
    type: inspect.Type
    nullable: bool = False
    description: str = ""
    look: Look = Look()  # noqa: RUF009 (frozen)


@dataclass(frozen=True, slots=True)
class Field:
    attribute: str
    shape: Shape
    required: bool
    default: Any


def shape_of(annotated: inspect.Type) -> Shape:
    """The type that is left once its description and any `| None` are taken off."""
    if isinstance(annotated, inspect.Metadata):
        inner = shape_of(annotated.type)
        description = (annotated.extra_json_schema or {}).get("description", inner.description)
        return Shape(inner.type, inner.nullable, description, (annotated.extra or {}).get("look", inner.look))
    if isinstance(annotated, inspect.UnionType) and annotated.includes_none:
        rest = tuple(each for each in annotated.types if not isinstance(each, inspect.NoneType))
        inner = shape_of(rest[0] if len(rest) == 1 else inspect.UnionType(rest))
        return Shape(inner.type, True, inner.description, inner.look)
    return Shape(annotated)


@cache
def fields_of(spec: type[Spec]) -> dict[str, Field]:
    """A spec's fields in order, by the names that people write."""
    described = inspect.type_info(spec)
    assert isinstance(described, inspect.StructType)
    return {
        field.encode_name: Field(field.name, shape_of(field.type), field.required, _default(field))
        for field in described.fields
    }


def choices_of(literal: inspect.LiteralType) -> list[str]:
    return [str(value) for value in literal.values]


def _default(field: inspect.Field) -> Any:
    if field.default_factory is not msgspec.NODEFAULT:
        return field.default_factory()
    return None if field.required else field.default


def given_fields(spec: Spec, *, with_defaults: bool = False) -> dict[str, Any]:
    """A spec as lists and dicts, less the fields at their default. Money and times keep their type."""
    return {
        name: _plain(getattr(spec, field.attribute))
        for name, field in fields_of(type(spec)).items()
        if with_defaults or field.required or getattr(spec, field.attribute) != field.default
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Spec):
        return given_fields(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value
