"""What a tool's input schema says of a call's arguments. No I/O."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from gateway.mcp.catalogue.entries import TOOLS, Entry
from gateway.mcp.catalogue.loosening import loosened
from gateway.mcp.wire import Json
from gateway.policy.arguments import ArgumentSchema, measure
from gateway.recent import Recent

# Less than a policy gets: the backend checks again, so a check that is skipped loses nothing.
MAX_STEPS = 500_000
_MAX_MIRRORED = 100
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}")


class Inputs:
    def __init__(self, schema: Json) -> None:
        self._schema: ArgumentSchema | None
        try:
            self._schema = ArgumentSchema(loosened(schema))
        except ValueError:
            self._schema = None
        self._headers = dict(list(_headers(schema, ()))[:_MAX_MIRRORED])

    def fault(self, arguments: Json, redact: Callable[[str], str]) -> str | None:
        """The first thing that is wrong with them, as a clause. None, too, if it cannot be told cheaply."""
        schema = self._schema
        try:
            if schema is None or schema.plainly_fits(arguments, MAX_STEPS):
                return None
            if (sizes := measure(arguments)) is None or sum(schema.steps(sizes)) > MAX_STEPS:
                return None
            return schema.fault(arguments, sizes, redact)
        except ValueError, RecursionError:
            return None

    def mirrored(self, arguments: Json) -> dict[str, Any]:
        return {header: _value_at(arguments, path) for header, path in self._headers.items()}


_compiled: Recent[str, Inputs] = Recent()


def inputs_of(entry: Entry) -> Inputs:
    if (inputs := _compiled.get(entry.digest)) is None:
        inputs = Inputs(msgspec.json.decode(entry.text(TOOLS, ""))["inputSchema"])
        _compiled.put(entry.digest, inputs, 10 * len(entry.rest) + 4096)
    return inputs


def _headers(schema: Json, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Only a property that is reached through `properties` alone can be mirrored."""
    header = schema.get("x-mcp-header")
    if path and isinstance(header, str) and _HEADER_NAME.fullmatch(header):
        yield header, path
    if isinstance(properties := schema.get("properties"), dict):
        for name, member in properties.items():
            if isinstance(member, dict):
                yield from _headers(member, (*path, name))


def _value_at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
