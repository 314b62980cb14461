"""Decides a tool call by its name and arguments. No I/O."""

from typing import Any

from gateway.identity.callers import Caller
from gateway.policy.findings import Findings
from tenants.policies.selection import Rules


def binds_proposals(rules: Rules) -> bool:
    """Whether any policy judges the tool calls that a model proposes."""
    return False


def judge_tool(caller: Caller, tool: str, arguments: Any, findings: Findings, *, proposed: bool) -> None:
    """Raises a Refusal. `arguments` is parsed JSON, or the text itself where that is not JSON."""
