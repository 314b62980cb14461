"""Who is calling, and under which session name."""

import re

import msgspec

from gateway.http.exchange import Exchange
from gateway.identity.snapshots import Snapshots
from gateway.journal.ids import NO_SESSION
from gateway.receipts.events import Token
from gateway.refusals import Code, Refusal
from tenants.keys import grants, key_hash
from tenants.policies.selection import Rules
from tenants.snapshot import Principal, Snapshot

_SESSION_HEADERS = (b"x-countersign-session", b"x-pv-session")
_SESSION_NAME = re.compile(r"[!-.0-~]{1,128}")


class Caller(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    principal: Principal
    key: bytes
    # What events say of the token, if the credential is one.
    token: Token | None = None
    # Admission finds the caller stale if any of these has been revoked.
    revocable: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Caller({self.principal.agent})"

    @property
    def rules(self) -> Rules:
        return self.snapshot.policies.for_agent(self.principal.agent)

    def may(self, scope: str) -> bool:
        return grants(self.principal.scopes, scope)

    def require(self, scope: str) -> None:
        if not self.may(scope):
            credential = "token" if self.token else "key"
            raise Refusal(Code.INSUFFICIENT_SCOPE, f"This {credential} lacks the {scope} scope.")


async def authenticate(
    snapshots: Snapshots, tenant: str, exchange: Exchange, *, may_be_stale: bool
) -> Caller:
    """Find the caller by their key. A missing tenant answers exactly as a wrong key does."""
    keys = _presented_keys(exchange.headers)
    if not keys:
        raise Refusal(Code.INVALID_API_KEY, "Send an agent key, as Authorization: Bearer or in x-api-key.")
    caller = _find(snapshots.cached(tenant), keys) if may_be_stale else None
    caller = caller or _find(await snapshots.current(tenant), keys)
    if caller is None:
        raise Refusal(Code.INVALID_API_KEY, "This is not a valid agent key for this URL.")
    return caller


def session_name(exchange: Exchange, caller: Caller) -> str | None:
    for header in _SESSION_HEADERS:
        if (value := exchange.headers.get(header)) is not None:
            if exchange.is_repeated(header):
                raise Refusal(
                    Code.INVALID_SESSION, f"The {header.decode()} header is repeated. Send it once."
                )
            return valid_session_name(value.decode("latin-1"))
    return None


def valid_session_name(name: str) -> str:
    if not _SESSION_NAME.fullmatch(name):
        raise Refusal(
            Code.INVALID_SESSION, "A session name is 1 to 128 visible ASCII characters, without a slash."
        )
    return name


def announce_session(exchange: Exchange, session_id: str = NO_SESSION, name: str | None = None) -> None:
    exchange.reply_headers = (
        (b"x-countersign-session", (name or session_id).encode()),
        (b"x-countersign-session-id", session_id.encode()),
    )


def _presented_keys(headers: dict[bytes, bytes]) -> list[bytes]:
    scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
    given = (
        bearer.strip() if scheme.lower() == b"bearer" else b"",
        headers.get(b"x-api-key"),
        headers.get(b"x-goog-api-key"),
    )
    return list(filter(None, given))


def _find(snapshot: Snapshot | None, keys: list[bytes]) -> Caller | None:
    for key in keys:
        if snapshot and (principal := snapshot.principals.get(key_hash(key))):
            return Caller(snapshot, principal, key)
    return None
