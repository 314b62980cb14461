"""What clients insist on in a list's entries. They refuse a whole list for one that is amiss. No I/O."""

from typing import Annotated, Any, Literal

import msgspec

from gateway.mcp.wire import Json


class _Part(msgspec.Struct, kw_only=True, gc=False, rename="camel"):
    pass


class _Icon(_Part):
    src: str
    mime_type: str | None = None
    sizes: list[str] | None = None
    theme: Literal["light", "dark"] | None = None


class _Annotations(_Part):
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None
    audience: list[Literal["user", "assistant"]] | None = None
    priority: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    last_modified: str | None = None


class _Execution(_Part):
    task_support: Literal["forbidden", "optional", "required"] | None = None


class _ObjectSchema(_Part):
    type: Literal["object"]
    properties: dict[str, Json | bool] | None = None
    required: list[str] | None = None


class _Named(_Part, kw_only=True):
    name: str
    title: str | None = None
    description: str | None = None


class _Argument(_Named):
    required: bool | None = None


class Described(_Named, kw_only=True):
    annotations: _Annotations | None = None
    icons: list[_Icon] | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


class Tool(Described):
    input_schema: _ObjectSchema
    output_schema: Json | None = None
    execution: _Execution | None = None


class Prompt(Described):
    arguments: list[_Argument] | None = None


class Resource(Described):
    uri: str
    mime_type: str | None = None
    size: int | None = None


class Template(Described):
    uri_template: str
    mime_type: str | None = None


def tidied(definition: Json, read: _Part) -> Json:
    """The same, without a null for an absent field, or a property whose schema is `true` or `false`."""
    tidy = dict(definition)
    for field, name in zip(read.__struct_fields__, read.__struct_encode_fields__, strict=True):
        if name not in definition:
            continue
        if (part := getattr(read, field)) is None:
            del tidy[name]
        elif isinstance(part, _Part):
            tidy[name] = tidied(definition[name], part)
        elif name in ("icons", "arguments"):
            tidy[name] = list(map(tidied, definition[name], part, strict=False))
        elif name == "properties":
            tidy[name] = {key: _as_object(schema) for key, schema in part.items()}
        elif name == "outputSchema" and (schema := _object_schema(part)):
            tidy[name] = tidied(part, schema)
    return tidy


def for_legacy(definition: Json) -> Json:
    """The legacy revisions have structured results only in the form of an object."""
    if "outputSchema" not in definition or _object_schema(definition["outputSchema"]):
        return definition
    return {name: value for name, value in definition.items() if name != "outputSchema"}


def _object_schema(schema: Any) -> _ObjectSchema | None:
    try:
        return msgspec.convert(schema, _ObjectSchema)
    except msgspec.ValidationError:
        return None


def _as_object(schema: Json | bool) -> Json:
    if isinstance(schema, dict):
        return schema
    return {} if schema else {"not": {}}
