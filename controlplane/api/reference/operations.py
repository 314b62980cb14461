"""The schema's operations, as the reference page shows them."""

import json
import re
import shlex
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from typing import Any

from controlplane.api.base import OWN_TENANT
from controlplane.api.document import document
from controlplane.api.reference.fields import Field, Form, Schema, field_of, forms_of, resolved, variants

PREFIX = "/api/v1/tenants/{tenant}/"
_METHODS = ("get", "post", "put", "patch", "delete")
_JSON = "application/json"
_SAMPLES: dict[str, Any] = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


@dataclass(frozen=True)
class Operation:
    id: str
    method: str
    path: str
    summary: str
    description: str
    parameters: list[Field]
    body: list[Form]
    example: Any
    statuses: list[str]
    media_type: str
    is_list: bool
    answer: list[Form]

    @property
    def short_path(self) -> str:
        return self.path.removeprefix(PREFIX)

    def curl(self, origin: str) -> str:
        path = re.sub(r"{(\w+)}", lambda match: match[1].upper(), self.path.replace("{tenant}", OWN_TENANT))
        is_implied = self.method == ("GET" if self.example is None else "POST")
        lines = [
            f"curl {'' if is_implied else f'-X {self.method} '}{shlex.quote(origin + path)}",
            '-H "Authorization: Bearer $COUNTERSIGN_REST_KEY"',
        ]
        if self.example is not None:
            lines.append(f"--json {shlex.quote(json.dumps(self.example))}")
        return " \\\n  ".join(lines)


@dataclass(frozen=True)
class Resource:
    name: str
    description: str
    operations: list[Operation]

    @property
    def title(self) -> str:
        return self.name.replace("-", " ").capitalize().replace("Rest ", "REST ")


@cache
def resources() -> dict[str, Resource]:
    found = {tag["name"]: Resource(tag["name"], tag["description"], []) for tag in document()["tags"]}
    for path, operations in document()["paths"].items():
        for method in _METHODS:
            if operation := operations.get(method):
                resource = found[operation["tags"][0]]
                resource.operations.append(_operation(path, method, operation, resource))
    return found


def _operation(path: str, method: str, operation: Schema, resource: Resource) -> Operation:
    sent = operation.get("requestBody", {}).get("content", {}).get(_JSON)
    responses = {status: each for status, each in operation["responses"].items() if status.isdecimal()}
    media_type, content = next(iter(responses[min(responses)].get("content", {"": {}}).items()))
    answer = resolved(content.get("schema", {}))
    is_list = answer.get("properties", {}).keys() == {"results", "next"}
    description = operation.get("description", "")
    return Operation(
        id=operation["operationId"],
        method=method.upper(),
        path=path,
        summary=operation["summary"],
        description="" if description == resource.description else description,
        parameters=[_parameter(each) for each in operation.get("parameters", ()) if each["name"] != "tenant"],
        body=forms_of(sent["schema"], is_sent=True) if sent else [],
        example=sent and sent.get("example", _sample(sent["schema"], "")),
        statuses=[f"{status} {HTTPStatus(int(status)).phrase}" for status in sorted(responses)],
        media_type="" if media_type == _JSON else media_type,
        is_list=is_list,
        answer=forms_of(answer["properties"]["results"]["items"] if is_list else answer, is_sent=False),
    )


def _parameter(parameter: Schema) -> Field:
    schema = parameter["schema"] | {"description": parameter.get("description", "")}
    within = {"query": "?"}.get(parameter["in"], f"{parameter['in']} ")
    return field_of(parameter["name"], schema, required=parameter.get("required", False), within=within)


def _sample(schema: Schema, name: str) -> Any:
    """For an operation with no example: what is required, with placeholders in capitals."""
    shape = variants(schema)[0]
    if "properties" in shape:
        return {field: _sample(shape["properties"][field], field) for field in shape.get("required", ())}
    return shape["enum"][0] if "enum" in shape else _SAMPLES.get(shape.get("type", ""), name.upper())
