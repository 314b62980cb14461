"""The kinds of policy. Forms, serializers and the config file all derive from these specs."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tenants.policies.approval import Approval
from tenants.policies.base import Spec
from tenants.policies.guardrail import Guardrail
from tenants.policies.limits import Budget, Rate
from tenants.policies.rules import Arguments, Authzen, Loop, Mission, Models, Tools
from tenants.policies.shapes import given_fields

KINDS: dict[str, type[Spec]] = {
    "budget": Budget,
    "rate": Rate,
    "models": Models,
    "tools": Tools,
    "arguments": Arguments,
    "guardrail": Guardrail,
    "loop": Loop,
    "mission": Mission,
    "authzen": Authzen,
    "approval": Approval,
}


def read_spec(kind: str, fields: Mapping[str, Any]) -> Spec:
    """A stored spec. What people send goes through `reading.read_written`."""
    return msgspec.convert(fields, KINDS[kind])


def spec_fields(spec: Spec) -> dict[str, Any]:
    """A spec as JSON, without the fields that have their default."""
    fields: dict[str, Any] = msgspec.to_builtins(given_fields(spec))
    return fields
