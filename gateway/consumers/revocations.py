"""Revocation by a credential's holder (RFC 7009), and by an operator with a REST key."""

from contextlib import suppress
from typing import Any

import msgspec
from django.core.exceptions import PermissionDenied, ValidationError

from gateway import threads
from gateway.consumers.oauth import OAuthConsumer
from gateway.http.body import decode_json
from gateway.http.consumer import GatewayConsumer
from gateway.http.exchange import Exchange
from gateway.http.oauth import Form, receive_small_body, required
from gateway.identity.admission import revoked_now
from gateway.identity.callers import bearer
from gateway.identity.credentials import Credential
from gateway.identity.jwts import BadToken, read_jwt
from gateway.identity.resources import resource_named
from gateway.identity.revocations import describe, receipt_of
from gateway.refusals import Code, Refusal
from tenants.actions.editing import editing
from tenants.actions.revocations import earlier_revocation, revoke, revoke_held_key, revoke_held_token
from tenants.keys import AGENT_KEY_PREFIX, key_hash
from tenants.models import AgentKey, RestKey, Revocation
from tenants.snapshot import Snapshot


class HolderRevocationConsumer(OAuthConsumer):
    """Holding a credential is all that it takes. Anything else is answered 200 too, as the RFC says."""

    async def answer(self, exchange: Exchange, snapshot: Snapshot | None, form: Form) -> dict[str, Any]:
        presented = required(form, "token")
        if snapshot is None:
            return {}
        if presented.startswith(AGENT_KEY_PREFIX):
            return await threads.run(_revoke_key, snapshot.keys.tenant_id, presented.encode())
        with suppress(BadToken):
            text = presented.encode()
            resource = resource_named(read_jwt(text), exchange.headers[b"host"], snapshot.keys.tenant)
            credential = await self.snapshots.verifier.verify(snapshot, text, resource=resource)
            return await threads.run(_revoke_token, snapshot.keys.tenant_id, credential)
        return {}


def _revoke_key(tenant_id: int, secret: bytes) -> dict[str, Any]:
    key = AgentKey.of(tenant_id).filter(hash=key_hash(secret)).first()
    return {"receipt": receipt_of(revoke_held_key(key))} if key else {}


def _revoke_token(tenant_id: int, credential: Credential) -> dict[str, Any]:
    token = credential.token
    assert token is not None
    revocation: Revocation | None
    if revoked_now(credential.revocable):
        # Whoever has been shut out writes nothing more.
        revocation = earlier_revocation(tenant_id, Revocation.Kind.TOKEN, token.id, token.issuer)
    else:
        revocation = revoke_held_token(tenant_id, token.id, token.issuer)
    return {"receipt": receipt_of(revocation)} if revocation else {}


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    key: int | None = None
    token: str = ""
    instance: str = ""
    subject: str = ""
    agent: str = ""
    reason: str = ""


class OperatorRevocationConsumer(GatewayConsumer):
    """REST's `revocations/`, on the gateway itself, so that it works where nothing else is served."""

    methods = ("POST",)

    async def handle(self, exchange: Exchange, **route: str) -> None:
        key = await threads.read(RestKey.find, bearer(exchange.headers))
        if key is None or key.tenant.slug != route["tenant"]:
            raise Refusal(Code.INVALID_API_KEY, "Send a REST key of this tenant, as Authorization: Bearer.")
        _, document, _ = decode_json(await receive_small_body(exchange), b"")
        try:
            request = msgspec.convert(document, _Request)
            revocation = await threads.run(_revoke_as, key, request)
        except msgspec.ValidationError as error:
            raise Refusal(Code.INVALID_REQUEST, f"{str(error)[:200]}.") from None
        except ValidationError as error:
            raise Refusal(Code.INVALID_REQUEST, " ".join(error.messages)) from None
        except PermissionDenied as error:
            raise Refusal(Code.INSUFFICIENT_SCOPE, str(error)) from None
        await exchange.reply(201, msgspec.json.encode(revocation))


def _revoke_as(key: RestKey, request: _Request) -> dict[str, Any]:
    with editing(key.as_actor(), key.tenant) as edit:
        return describe(revoke(edit, **msgspec.structs.asdict(request)))
