"""The signed token by which a backend can check that a call passed the gateway."""

import hashlib
import time

from gateway.identity.callers import Caller
from gateway.identity.jwts import INTENT_TYPE
from gateway.identity.tokens import sign
from gateway.mcp.credentials.canonical import canonical_json
from gateway.mcp.wire import Json
from tenants.snapshot import Backend

INTENT_SECONDS = 60


def intent_headers(
    caller: Caller, backend: Backend, tool: str, arguments: Json, *, call: str, session: str
) -> dict[str, str]:
    """`tool` is the backend's own name for it, and `arguments` are those that it gets. No I/O."""
    now, principal = int(time.time()), caller.principal
    claims = {
        "iss": caller.gateway,
        "aud": backend.name,
        "iat": now,
        "exp": now + INTENT_SECONDS,
        "jti": call,
        "session": session,
        "agent": principal.agent,
        "tool": tool,
        "arguments_sha256": hashlib.sha256(canonical_json(arguments)).hexdigest(),
    }
    if principal.subject:
        claims["sub"] = principal.subject
    return {"X-Countersign-Intent": sign(caller.snapshot, INTENT_TYPE, claims)}
