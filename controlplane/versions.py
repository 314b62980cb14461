"""Tells whether an object is still as someone saw it. Forms and ETags both carry its version."""

import hashlib

from tenants.actions.editing import as_json
from tenants.models import Change, Configured


def last_change(target: Configured) -> Change | None:
    return Change.of(target.tenant_id).filter(kind=target.noun, name=str(target)).order_by("-id").first()


def version_of(target: Configured) -> str:
    # The log covers what a description leaves out, such as a replaced secret.
    change = last_change(target)
    state = [change and change.version, target.describe()]
    return hashlib.sha256(as_json(state).encode()).hexdigest()[:32]
