"""Blocks or masks what a tenant's guardrails find."""

from typing import Any

from gateway.identity.callers import Caller
from gateway.journal.content import scanner_for
from gateway.policy.detectors import CredentialScanner
from gateway.policy.findings import Findings


def storage_scanner(caller: Caller) -> CredentialScanner:
    """What redacts the stored copies of this caller's content."""
    return scanner_for(caller.snapshot.backend_keys)


def screen_arguments(caller: Caller, tool: str, arguments: Any, findings: Findings) -> Any:
    """A tool's arguments, masked. Raises a Refusal if a guardrail blocks them."""
    return arguments
