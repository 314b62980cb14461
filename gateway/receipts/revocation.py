"""The payload of a revocation's receipt, version 1. docs/identity.md describes each field."""

import msgspec

PAYLOAD_TYPE = "application/vnd.countersign.revocation+json"


class Revoked(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    id: int
    tenant: str
    kind: str
    target: str
    keys: list[int]
    by: str
    revoked_at: str
    issuer: str = ""
