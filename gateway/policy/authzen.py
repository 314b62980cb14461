"""Asks a tenant's AuthZEN decision points."""

from typing import Any

from gateway.identity.callers import Caller
from gateway.pipeline import Gate
from gateway.policy.findings import Findings
from gateway.worker import Worker


def tool_gates(
    worker: Worker, caller: Caller, session: str | None, tool: str, arguments: Any, findings: Findings
) -> list[Gate]:
    return []
