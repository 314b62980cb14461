"""From what someone presents to the credential that it is."""

import time

from gateway import threads
from gateway.identity.admission import revoked_now
from gateway.identity.credentials import Credential
from gateway.identity.issuer_keys import IssuerKeys
from gateway.identity.issuers import verify_issued
from gateway.identity.jwts import BadToken, read_jwt
from gateway.identity.tokens import is_own, verify_own
from tenants.keys import key_hash
from tenants.models import Issuer
from tenants.snapshot import Snapshot

MAX_REMEMBERED = 10_000
# A token is verified again this often, so that it ends soon after its issuer withdraws a key.
REMEMBER_SECONDS = 60


class Verifier:
    def __init__(self) -> None:
        self._issuer_keys = IssuerKeys()
        self._revoked = threads.SharedRead(revoked_now)
        # By tenant, hash and resource: the config version, until when it is remembered, and the token.
        self._remembered: dict[tuple[int, str, str], tuple[int, float, Credential]] = {}

    def known(self, snapshot: Snapshot, presented: bytes, resource: str = "") -> Credential | None:
        """A key, or a token that was good a moment ago. It may have been revoked since."""
        digest, now = key_hash(presented), time.time()
        if principal := snapshot.principals.get(digest):
            return Credential.of_key(principal) if now < principal.expires_at else None
        version, until, credential = self._remembered.get(
            (snapshot.keys.tenant_id, digest, resource), (0, 0, None)
        )
        return credential if version == snapshot.version and now < until else None

    async def verify(
        self, snapshot: Snapshot, presented: bytes, use: str = Issuer.Use.TOKENS, resource: str = ""
    ) -> Credential:
        """A credential that is genuine and in date, though it may be revoked. Raises BadToken."""
        is_bearer = use == Issuer.Use.TOKENS
        if is_bearer and (credential := self.known(snapshot, presented, resource)):
            return credential
        jwt = read_jwt(presented)
        jwt.check_dates(time.time())
        if is_bearer and is_own(snapshot, jwt):
            credential = verify_own(snapshot, jwt)
        else:
            credential = await verify_issued(self._issuer_keys, snapshot, jwt, use, resource)
        if credential.principal.expires_at <= time.time():
            raise BadToken
        return credential

    async def in_force(
        self, snapshot: Snapshot | None, presented: bytes, use: str = Issuer.Use.TOKENS, resource: str = ""
    ) -> Credential | None:
        """The credential, if it is good at this moment. `resource` is the MCP endpoint that it came to."""
        if snapshot is None:
            return None
        try:
            credential = await self.verify(snapshot, presented, use, resource)
        except BadToken:
            return None
        if credential.token is None:
            return credential
        name = (snapshot.keys.tenant_id, key_hash(presented), resource)
        if not (await self._revoked.including(credential.revocable)).isdisjoint(credential.revocable):
            self._remembered.pop(name, None)
            return None
        if use == Issuer.Use.TOKENS and not self.known(snapshot, presented, resource):
            if len(self._remembered) >= MAX_REMEMBERED:
                self._remembered.clear()
            until = min(credential.principal.expires_at, time.time() + REMEMBER_SECONDS)
            self._remembered[name] = (snapshot.version, until, credential)
        return credential
