"""RFC 7662 introspection, for the backend that a token is addressed to."""

import hmac
from base64 import b64decode
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from gateway import halts
from gateway.consumers.oauth import OAuthConsumer
from gateway.http.exchange import Exchange
from gateway.http.oauth import Form, OAuthError, required
from gateway.identity.jwts import read_jwt
from gateway.identity.tokens import public_claims
from gateway.refusals import Code
from tenants.snapshot import Backend, Snapshot

# A shorter key could be guessed here.
MIN_KEY_LENGTH = 16


class IntrospectionConsumer(OAuthConsumer):
    def challenge(self, exchange: Exchange) -> bytes:
        return b'Basic realm="introspection", Bearer'

    async def answer(self, exchange: Exchange, snapshot: Snapshot | None, form: Form) -> dict[str, Any]:
        asking = _backends_asking(snapshot, exchange, form) if snapshot else {}
        if not asking:
            raise OAuthError(
                "invalid_client",
                "Send the backend's name and the key that it has here.",
                Code.INVALID_API_KEY,
            )
        token = required(form, "token").encode()
        credential = await self.snapshots.verifier.in_force(snapshot, token)
        backend = asking.get(credential.backend or "") if credential else None
        if not (credential and backend and backend.serves(credential.principal)):
            return {"active": False}
        if snapshot and halts.suspension_of(credential.principal.agent, credential.token, snapshot.suspended):
            return {"active": False}
        claims = public_claims(read_jwt(token)) | {"exp": int(credential.principal.expires_at)}
        return {"active": True, "token_type": "Bearer", **claims}


def _backends_asking(snapshot: Snapshot, exchange: Exchange, form: Form) -> dict[str, Backend]:
    """A backend proves itself with the key that the gateway presents to it."""
    scheme, _, value = exchange.headers.get(b"authorization", b"").partition(b" ")
    name, secrets = form.get("client_id", "").encode(), [form.get("client_secret", "").encode()]
    if scheme.lower() == b"bearer":
        secrets = [value.strip()]
    elif scheme.lower() == b"basic":
        with suppress(ValueError):
            name, _, secret = b64decode(value).partition(b":")
            # RFC 6749 has it form-encoded first, which many clients leave out.
            secrets = [secret, unquote_to_bytes(secret)]
    return {
        backend.name: backend
        for backend in snapshot.backends.values()
        if name in (b"", backend.name.encode())
        and len(backend.api_key) >= MIN_KEY_LENGTH
        and any(hmac.compare_digest(secret, backend.api_key.encode()) for secret in secrets)
    }
