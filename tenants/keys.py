"""The form of agent keys and REST keys, and what an agent key may do."""

import hashlib
import secrets
from collections.abc import Collection
from enum import StrEnum
from functools import lru_cache

from tenants.patterns import Wildcard

AGENT_KEY_PREFIX = "csa_"
REST_KEY_PREFIX = "csr_"


class Scope(StrEnum):
    CHAT = "chat:write"
    TOOLS = "tool:*"
    CLOSE = "session:close"
    PROMOTE = "session:promote"
    CONTENT = "session:content"


DEFAULT_SCOPES = (Scope.CHAT, Scope.TOOLS, Scope.CLOSE, Scope.PROMOTE)
MAX_SCOPES = 64
MAX_SCOPE_LENGTH = 256

_wildcard = lru_cache(maxsize=4096)(Wildcard)


def is_scope(text: str) -> bool:
    """A named scope, a tool's, or a pattern that matches some of those."""
    if len(text) > MAX_SCOPE_LENGTH or not all("!" <= character <= "~" for character in text):
        return False
    return (text.startswith("tool:") and text != "tool:") or any(grants([text], scope) for scope in Scope)


def grants(scopes: Collection[str], wanted: str) -> bool:
    """`wanted` may be a pattern: only a * matches its *, so whatever it would match is granted too."""
    return wanted in scopes or any("*" in scope and _wildcard(scope).matches(wanted) for scope in scopes)


def grants_any(scopes: Collection[str], prefix: str) -> bool:
    """Whether they grant some scope that starts like this."""
    starts = (scope.partition("*") for scope in scopes)
    return any(start.startswith(prefix) or (star and prefix.startswith(start)) for start, star, _ in starts)


def common_scopes(first: Collection[str], second: Collection[str]) -> frozenset[str]:
    """The scopes of each side that the other grants."""
    return frozenset(
        [scope for scope in first if grants(second, scope)]
        + [scope for scope in second if grants(first, scope)]
    )


def new_key(prefix: str) -> str:
    return prefix + secrets.token_hex(24)


def key_hash(key: bytes) -> str:
    # Keys are 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key).hexdigest()


def key_hint(key: str) -> str:
    """Enough of a key to tell it from its siblings."""
    return f"{key[:4]}…{key[-4:]}"
