"""The token endpoint: RFC 8693 exchange, and RFC 7523 assertions."""

import math
import time
from typing import Any

from gateway import pipeline, threads
from gateway.consumers.oauth import OAuthConsumer
from gateway.http.exchange import Exchange
from gateway.http.oauth import Form, OAuthError, required
from gateway.identity.assertions import MAX_ASSERTION_SECONDS, spend
from gateway.identity.callers import Caller
from gateway.identity.credentials import Credential
from gateway.identity.jwts import MAX_JWT_BYTES
from gateway.identity.narrowing import delegated, may_address, narrowed
from gateway.identity.resources import origin_of
from gateway.identity.tokens import sign_token
from gateway.refusals import Code, Refusal
from gateway.worker import current_worker
from tenants.models import Issuer
from tenants.snapshot import Snapshot

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
CLIENT_CREDENTIALS = "client_credentials"
CLIENT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_BAD_ASSERTION = "This is not a valid assertion for this URL, or it was used before."
ACCESS_TOKEN, JWT, ID_TOKEN = (
    f"urn:ietf:params:oauth:token-type:{name}" for name in ("access_token", "jwt", "id_token")
)


class TokenConsumer(OAuthConsumer):
    async def answer(self, exchange: Exchange, snapshot: Snapshot | None, form: Form) -> dict[str, Any]:
        grant, token_type = required(form, "grant_type"), form.get("requested_token_type", ACCESS_TOKEN)
        if token_type not in (ACCESS_TOKEN, JWT):
            raise Refusal(Code.INVALID_REQUEST, f"The requested_token_type must be {ACCESS_TOKEN}.")
        if grant == EXCHANGE:
            subject = await self._presented(snapshot, form, "subject_token")
            actor = await self._presented(snapshot, form, "actor_token") if "actor_token" in form else None
            assert snapshot is not None
            for credential in filter(None, (subject, actor)):
                await _refuse_if_suspended(exchange, snapshot, credential)
            parent = delegated(subject, actor)
            reply = await self._issue(exchange, snapshot, form, parent, parent.principal.expires_at)
            self.snapshots.last_use.used.update(parent.keys)
            return reply | {"issued_token_type": token_type}
        if grant == JWT_BEARER:
            refusal = OAuthError("invalid_grant", _BAD_ASSERTION)
            return await self._trade(exchange, snapshot, form, required(form, "assertion"), refusal)
        if grant == CLIENT_CREDENTIALS:
            if form.get("client_assertion_type") != CLIENT_ASSERTION:
                raise Refusal(Code.INVALID_REQUEST, f"The client_assertion_type must be {CLIENT_ASSERTION}.")
            refusal = OAuthError("invalid_client", _BAD_ASSERTION)
            return await self._trade(exchange, snapshot, form, required(form, "client_assertion"), refusal)
        raise OAuthError(
            "unsupported_grant_type",
            f"The grant_type must be {EXCHANGE}, {JWT_BEARER} or {CLIENT_CREDENTIALS}.",
        )

    async def _presented(self, snapshot: Snapshot | None, form: Form, name: str) -> Credential:
        text = required(form, name)
        if required(form, f"{name}_type") not in (ACCESS_TOKEN, JWT, ID_TOKEN):
            raise Refusal(
                Code.INVALID_REQUEST, f"The {name}_type must be {ACCESS_TOKEN}, {JWT} or {ID_TOKEN}."
            )
        credential = await self.snapshots.verifier.in_force(snapshot, text.encode())
        if credential is None or credential.backend:
            raise Refusal(Code.INVALID_REQUEST, f"The {name} is not a valid agent key or token for this URL.")
        return credential

    async def _trade(
        self, exchange: Exchange, snapshot: Snapshot | None, form: Form, text: str, refusal: Refusal
    ) -> dict[str, Any]:
        assertion = await self.snapshots.verifier.in_force(snapshot, text.encode(), Issuer.Use.ASSERTIONS)
        if (
            not (snapshot and assertion)
            or assertion.principal.expires_at > time.time() + MAX_ASSERTION_SECONDS
        ):
            raise refusal
        await _refuse_if_suspended(exchange, snapshot, assertion)
        # An assertion lives only long enough to be traded, so its end does not bound the token's.
        reply = await self._issue(exchange, snapshot, form, assertion, math.inf)
        # Last, so that a request that fails neither spends its assertion nor writes a row.
        if not await threads.run(spend, snapshot.keys.tenant_id, assertion):
            raise refusal
        return reply

    async def _issue(
        self, exchange: Exchange, snapshot: Snapshot, form: Form, parent: Credential, latest: float
    ) -> dict[str, Any]:
        origin = origin_of(exchange.headers[b"host"])
        gateway, tenant_id = f"{origin}/t/{snapshot.keys.tenant}", snapshot.keys.tenant_id
        backend = _backend_addressed(snapshot, parent, form, gateway)
        child = narrowed(parent, form, tenant_id=tenant_id, issuer=gateway, backend=backend, latest=latest)
        token = sign_token(snapshot, child)
        if len(token) > MAX_JWT_BYTES:
            raise OAuthError("invalid_scope", "The token would be too long to use. Ask for fewer scopes.")
        return {
            "access_token": token,
            "token_type": "Bearer",
            "expires_in": max(int(child.principal.expires_at) - int(time.time()), 0),
            "scope": " ".join(sorted(child.principal.scopes)),
        }


async def _refuse_if_suspended(exchange: Exchange, snapshot: Snapshot, credential: Credential) -> None:
    caller = Caller(snapshot, credential.principal, b"", credential.token, credential.revocable, credential)
    try:
        await pipeline.refuse_if_suspended(
            await current_worker(), exchange, caller, "token", credential.session
        )
    except Refusal as refusal:
        raise OAuthError("unauthorized_client", refusal.message, refusal.code) from None


def _backend_addressed(snapshot: Snapshot, parent: Credential, form: Form, gateway: str) -> str | None:
    """None for the gateway. A backend that is out of its reach answers exactly as a missing one."""
    targets = {form[name].removesuffix("/") for name in ("audience", "resource") if name in form}
    if targets <= {gateway, f"{gateway}/v1"}:
        return None
    backend = snapshot.backends.get(targets.pop())
    if backend and not targets and may_address(parent.principal, backend):
        return backend.name
    raise OAuthError(
        "invalid_target", f"The audience must be {gateway}, or a backend that your grants and scopes reach."
    )
