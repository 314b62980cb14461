"""The form of agent keys and REST keys, and what an agent key may do."""

import hashlib
import secrets
from enum import StrEnum

AGENT_KEY_PREFIX = "csa_"
REST_KEY_PREFIX = "csr_"


class Scope(StrEnum):
    CHAT = "chat:write"
    TOOLS = "tool:*"
    CLOSE = "session:close"
    PROMOTE = "session:promote"
    CONTENT = "session:content"


DEFAULT_SCOPES = (Scope.CHAT, Scope.TOOLS, Scope.CLOSE, Scope.PROMOTE)


def new_key(prefix: str) -> str:
    return prefix + secrets.token_hex(24)


def key_hash(key: bytes) -> str:
    # Keys are 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key).hexdigest()


def key_hint(key: str) -> str:
    """Enough of a key to tell it from its siblings."""
    return f"{key[:4]}…{key[-4:]}"
