"""Tells whether an object is still as someone saw it. Forms and ETags both carry its version."""

import hashlib

from controlplane.change_log import changes_of
from tenants.actions.editing import as_json
from tenants.models import Configured


def version_of(target: Configured) -> str:
    # The log covers what a description leaves out, such as a replaced secret.
    state = [changes_of(target).values_list("version", flat=True).first(), target.describe()]
    return hashlib.sha256(as_json(state).encode()).hexdigest()[:32]
