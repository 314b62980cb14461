"""What a key or a verified token amounts to, and what it rests on."""

import msgspec

from gateway.receipts.events import Token
from tenants.snapshot import Principal


class Credential(msgspec.Struct, frozen=True):
    principal: Principal
    token: Token | None = None
    # It falls with any of these: marks as `admission.revocable` makes them, agent keys by id, and issuers
    # by id and revision.
    revocable: tuple[str, ...] = ()
    keys: tuple[int, ...] = ()
    issuers: tuple[tuple[int, int], ...] = ()
    # The only session that it may use.
    session: str | None = None
    # The backend that it is for. The gateway takes no such token.
    backend: str | None = None
    # The `aud` of an issuer's own JWT. Empty for any other credential.
    audiences: tuple[str, ...] = ()

    @classmethod
    def of_key(cls, principal: Principal) -> Credential:
        assert principal.key_id is not None
        return cls(principal, keys=(principal.key_id,))
