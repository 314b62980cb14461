"""Callers bound by policies, made without a database."""

from types import SimpleNamespace

from gateway.identity.callers import Caller
from tenants.policies.kinds import read_spec
from tenants.policies.selection import Policies, Policy
from tenants.snapshot import Principal


def policy(kind, name="p", *, enforces=True, **spec):
    return Policy(0, name, kind, enforces, (), read_spec(kind, spec))


def caller_under(*policies):
    snapshot = SimpleNamespace(policies=Policies(policies), backend_keys=frozenset(), version=1)
    return Caller(snapshot, Principal(1, "bot", "", "", 1, frozenset()), b"key")
