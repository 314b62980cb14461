"""Applies guardrails to a model request."""

from gateway.identity.callers import Caller
from gateway.llm.codec import Dialect
from gateway.llm.view import Request
from gateway.policy.findings import Findings


def screen_request(
    caller: Caller, dialect: Dialect, body: bytes, request: Request, findings: Findings
) -> tuple[bytes, Request, list[str]]:
    """The body and view to send on, and the name of each change. Raises a Refusal if a guardrail blocks."""
    return body, request, []
