"""What the policies that judge a model or a tool by its name share."""

from gateway.identity.callers import Caller
from gateway.policy.detectors import redact_name
from gateway.policy.guardrails import storage_scanner
from tenants.patterns import Names
from tenants.policies.base import Spec
from tenants.policies.rules import Models
from tenants.policies.selection import Policy

MAX_NAME = 256
# For each set of policies. Callers choose the names, so the caches need a bound.
REMEMBERED_NAMES = 512


class NameLists:
    def __init__(self, spec: Models) -> None:
        self.denied = Names(spec.deny, loose=True)
        self._allowed = None if spec.allow is None else Names(spec.allow)

    def refuses(self, name: str) -> bool:
        return name in self.denied or (self._allowed is not None and name not in self._allowed)


def observers_first[S: Spec](policies: list[Policy[S]]) -> list[Policy[S]]:
    """A refusal ends the judging, and those that only observe should have had their say by then."""
    return sorted(policies, key=lambda policy: policy.enforces)


def shown_name(caller: Caller, name: str) -> str:
    """A name that an agent or a model chose, made fit for an event."""
    if len(name) > MAX_NAME:
        # Not cut short, since half a secret is no longer recognised.
        return "[a name that is too long]"
    if not name.isprintable():
        name = "".join(character if character.isprintable() else "\ufffd" for character in name)
    return redact_name(storage_scanner(caller), name)
