"""Who is calling, and under which session name."""

import re
from functools import lru_cache

import msgspec
from msgspec.structs import force_setattr

from gateway import halts
from gateway.http.exchange import Exchange
from gateway.identity.credentials import Credential
from gateway.identity.resources import origin_of, resource_asked
from gateway.identity.snapshots import Running, Snapshots
from gateway.journal.ids import NO_SESSION
from gateway.receipts.events import Token
from gateway.refusals import Code, Refusal
from tenants.keys import grants
from tenants.policies.selection import Rules
from tenants.snapshot import Principal, Snapshot

_SESSION_HEADERS = (b"x-countersign-session", b"x-pv-session")
_SESSION_NAME = re.compile(r"[!-.0-~]{1,128}")

_NO_RULES = Rules(())
_grants = lru_cache(4096)(grants)


class Caller(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    principal: Principal
    key: bytes
    # What events say of the token, if the credential is one.
    token: Token | None = None
    # Admission finds the caller stale if any of these has been revoked.
    revocable: tuple[str, ...] = ()
    credential: Credential | None = None
    host: bytes = b""
    # The policies that bind it. They are always looked up, and never given.
    rules: Rules = _NO_RULES

    def __repr__(self) -> str:
        return f"Caller({self.principal.agent})"

    def __post_init__(self) -> None:
        force_setattr(self, "rules", self.snapshot.policies.for_agent(self.principal.agent))

    @property
    def gateway(self) -> str:
        """The tenant's base URL, which is the issuer of its tokens."""
        return f"{origin_of(self.host)}/t/{self.snapshot.keys.tenant}"

    @property
    def bound_session(self) -> str | None:
        """The only session that this caller may use, if its token says so."""
        return self.credential.session if self.credential else None

    def suspension(self) -> Refusal | None:
        suspended = self.snapshot.suspended
        return halts.suspension_of(self.principal.agent, self.token, suspended) if suspended else None

    def may(self, scope: str) -> bool:
        return _grants(self.principal.scopes, scope)

    def require(self, scope: str) -> None:
        if not self.may(scope):
            credential = "token" if self.token else "key"
            raise Refusal(Code.INSUFFICIENT_SCOPE, f"This {credential} lacks the {scope} scope.")


async def authenticate(
    snapshots: Snapshots, tenant: str, exchange: Exchange, *, may_be_stale: bool
) -> Caller:
    """Find the caller by their key or token. Every failure, a missing tenant too, answers alike.

    From here on, a revocation or suspension makes `exchange.until_client_leaves()` raise a Refusal.
    """
    presented = _presented(exchange.headers)
    if not presented:
        raise Refusal(
            Code.INVALID_API_KEY, "Send an agent key or a token, as Authorization: Bearer or in x-api-key."
        )
    verifier, resource = snapshots.verifier, resource_asked(exchange)
    if may_be_stale and (snapshot := snapshots.cached(tenant)):
        for text in presented:
            if (credential := verifier.known(snapshot, text, resource)) and not credential.backend:
                return _caller(snapshots, snapshot, exchange, text, credential)
    if snapshot := await snapshots.current(tenant):
        for text in presented:
            credential = await verifier.in_force(snapshot, text, resource=resource)
            if credential and not credential.backend:
                return _caller(snapshots, snapshot, exchange, text, credential)
    raise Refusal(Code.INVALID_API_KEY, "This is not a valid agent key or token for this URL.")


def session_name(exchange: Exchange, caller: Caller) -> str | None:
    if caller.bound_session:
        return caller.bound_session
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


def bearer(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
    return value.strip() if scheme.lower() == b"bearer" else b""


def _presented(headers: dict[bytes, bytes]) -> list[bytes]:
    return list(filter(None, (bearer(headers), headers.get(b"x-api-key"), headers.get(b"x-goog-api-key"))))


def _caller(
    snapshots: Snapshots, snapshot: Snapshot, exchange: Exchange, text: bytes, credential: Credential
) -> Caller:
    snapshots.last_use.used.update(credential.keys)
    snapshots.running[exchange] = Running(credential, snapshot.keys.tenant_id)
    exchange.on_close = snapshots.running.pop
    exchange.authenticated(until=credential.principal.expires_at)
    host = exchange.headers.get(b"host", b"")
    return Caller(
        snapshot, credential.principal, text, credential.token, credential.revocable, credential, host
    )
