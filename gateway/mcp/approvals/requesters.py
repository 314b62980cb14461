"""Who a call is by or for, and so may not approve it. No I/O."""

from gateway.identity.callers import Caller
from gateway.identity.issuers import stated_actors
from gateway.identity.jwts import read_jwt
from tenants.models import Tenant, subject_key

# Where identity providers put a person's address, since `sub` is mostly an opaque id.
_ADDRESS_CLAIMS = ("email", "preferred_username", "upn")


def requesters_of(caller: Caller) -> frozenset[str]:
    """The subject, those who act for it, and the subject of any key that the credential came of."""
    by_key, credential = caller.snapshot.principals_by_key_id, caller.credential
    names = [caller.principal.subject, *(caller.token.actors if caller.token else ())]
    if credential:
        names += [by_key[key].subject for key in credential.keys if key in by_key]
    if credential and credential.audiences:
        jwt = read_jwt(caller.key)
        names += [name for name in map(jwt.claims.get, _ADDRESS_CLAIMS) if isinstance(name, str)]
        names += stated_actors(jwt)
    # An issuer's subjects are called ISSUER:SUBJECT.
    return frozenset(name.rpartition(":")[2].strip().lower() for name in names if name)


def is_requester(email: str, requesters: frozenset[str], tenant: Tenant) -> bool:
    """The gateway's own tokens hold an actor's address only as a digest."""
    return not requesters.isdisjoint((email, subject_key(tenant.journal_key(), email)))
