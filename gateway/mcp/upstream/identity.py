"""What a backend is told of a client, and which clients it cannot tell apart. No I/O."""

import hashlib

import msgspec

from gateway.mcp.views import Client, View
from gateway.mcp.wire import Json
from tenants.snapshot import Backend

# A client's own mistake must not spoil a handshake, so only these pass, and in a form that is valid.
_FEATURES = {"elicitation": ("form", "url"), "roots": (), "sampling": ("context", "tools")}
_MAX_TEXT = 256
_NAMELESS = {"name": "countersign", "version": "1"}


def capabilities_of(client: Client) -> Json:
    declared: Json = {}
    for name, features in _FEATURES.items():
        if isinstance(own := client.capabilities.get(name), dict):
            declared[name] = {feature: {} for feature in features if own.get(feature) is not None}
            if name == "roots" and own.get("listChanged") is True:
                declared[name]["listChanged"] = True
    return declared


def info_of(client: Client) -> Json:
    texts = {name: client.info.get(name) for name in ("name", "version", "title")}
    return _NAMELESS | {name: text[:_MAX_TEXT] for name, text in texts.items() if isinstance(text, str)}


def link_key(view: View, backend: Backend, session: str | None) -> str:
    """Without a session, one principal's clients share a key if they can do the same."""
    principal = view.caller.principal
    parts = (
        *(view.caller.snapshot.keys.tenant_id, backend.id, backend.kind, backend.url),
        *(principal.agent_id, principal.subject_key, session or capabilities_of(view.client)),
    )
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
