"""Which clients a backend cannot tell apart. No I/O."""

import hashlib

import msgspec

from gateway.mcp.views import View
from tenants.snapshot import Backend


def link_key(view: View, backend: Backend, session: str | None) -> str:
    """Without a session, one principal's clients share a key if they can do the same."""
    principal = view.caller.principal
    parts = (
        *(view.caller.snapshot.keys.tenant_id, backend.id, backend.kind, backend.url),
        *(principal.agent_id, principal.subject_key, session or view.client.capabilities),
    )
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
