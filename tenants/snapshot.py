"""One version of a tenant's configuration, in the immutable form that the call path reads."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from nacl.bindings import crypto_sign_seed_keypair

from tenants import models
from tenants.patterns import Wildcard
from tenants.pins import accepted_digests
from tenants.policies.selection import Policies, load_policies
from tenants.suspensions import Suspension
from tenants.tool_settings import ToolSettings
from tenants.validators import host_and_port


@dataclass(frozen=True, slots=True)
class Principal:
    """An agent, and the subject it acts for if there is one. Session names belong to a principal."""

    agent_id: int
    agent: str
    subject: str
    # Stands for the subject wherever its name could not be erased later. Empty without a subject.
    subject_key: str
    # None for a credential that no agent key stands behind.
    key_id: int | None
    scopes: frozenset[str]
    team: str = ""
    # When the key or token ends, in seconds since the epoch.
    expires_at: float = math.inf


@dataclass(frozen=True, slots=True)
class Issuer:
    """`settings` is shared by every call, so it is only read."""

    settings: models.Issuer
    agents: Mapping[str, models.Agent]
    required_claims: Mapping[str, tuple[Wildcard, ...]]
    # The inline JWKS as JSON, if there is one.
    jwks: bytes | None


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    kind: str
    url: str
    api_key: str = field(repr=False)
    # An operator allowed this host and port, whatever address it has.
    address_allowed: bool
    # The ids of the agents that it is granted to, if it is a tool backend.
    granted_to: frozenset[int] = frozenset()
    id: int = 0
    settings: ToolSettings = field(default_factory=ToolSettings, hash=False)
    auth_version: int = field(default=0, kw_only=True)
    # The digests of the tool definitions that an admin has accepted.
    accepted_tools: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False)

    def serves(self, principal: Principal) -> bool:
        if self.kind in models.TOOL_KINDS:
            return principal.agent_id in self.granted_to
        return self.kind != models.BackendKind.AUTHZEN


@dataclass(frozen=True, slots=True)
class Target:
    backend: Backend
    model: str


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    targets: tuple[Target, ...]
    price: Mapping[str, Decimal] | None
    created: int


@dataclass(frozen=True, slots=True)
class EvidenceKeys:
    """What the journal needs in order to append to a tenant's sessions and sign their receipts."""

    tenant_id: int
    tenant: str
    journal_key: bytes = field(repr=False)
    receipt_kid: str
    receipt_seed: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class TokenKey:
    kid: str
    # In libsodium's form, which signs at once.
    secret: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Snapshot:
    version: int
    keys: EvidenceKeys
    principals: Mapping[str, Principal]  # by key hash
    backends: Mapping[str, Backend]
    backend_keys: frozenset[str] = field(repr=False)
    routes: Mapping[str, Route]
    patterns: tuple[tuple[Wildcard, Route], ...]  # the most specific first
    policies: Policies
    token_key: TokenKey
    principals_by_key_id: Mapping[int, Principal] = field(default_factory=dict)
    issuers: Mapping[int, Issuer] = field(default_factory=dict)  # by id, in the order of their names
    # The public keys of the gateway's own tokens, as JSON.
    token_jwks: bytes = b""
    # The hosts and ports that an operator allowed, whatever address they have.
    allowances: frozenset[tuple[str, int]] = frozenset()
    # The names of suspended agents, and WHOLE_TENANT if the tenant is suspended.
    suspended: frozenset[str] = frozenset()

    def all_routes(self) -> list[Route]:
        return [*self.routes.values(), *(route for _, route in self.patterns)]

    def route_for(self, model: str) -> Route | None:
        return self.routes.get(model) or next(
            (route for pattern, route in self.patterns if pattern.matches(model)), None
        )


def load_evidence_keys(tenant: models.Tenant) -> EvidenceKeys:
    signer = models.SigningKey.active(tenant).get(purpose=models.SigningKey.Purpose.RECEIPT)
    return EvidenceKeys(tenant.pk, tenant.slug, tenant.journal_key(), signer.kid, signer.seed())


def load_snapshot(tenant: models.Tenant) -> Snapshot:
    """Read a tenant's configuration.

    The version was read first, with `tenant`. If an edit lands meanwhile, the snapshot carries the
    older version, so admission finds it stale and nothing is decided by a mixture of the two.
    """
    keys = load_evidence_keys(tenant)
    allowed = frozenset(models.AddressAllowance.of(tenant).values_list("host", "port"))

    granted: defaultdict[int, set[int]] = defaultdict(set)
    for agent_id, backend_id in models.Agent.active(tenant).values_list("pk", "backends"):
        granted[backend_id].add(agent_id)
    accepted = accepted_digests(tenant.pk)

    def backend_of(row: models.Backend) -> Backend:
        is_allowed = host_and_port(row.url) in allowed
        return Backend(
            row.name,
            row.kind,
            row.url,
            row.api_key(),
            is_allowed,
            frozenset(granted[row.pk]),
            row.pk,
            row.tool_settings(),
            auth_version=row.auth_version,
            accepted_tools=frozenset(accepted[row.pk]),
        )

    backends = {row.name: backend_of(row) for row in models.Backend.active(tenant)}
    routes = [
        Route(
            row.name,
            tuple(
                Target(backends.get(target.backend.name) or backend_of(target.backend), target.model)
                for target in row.targets.all()
            ),
            row.price,
            int(row.created_at.timestamp()),
        )
        for row in models.ModelRoute.active(tenant).prefetch_related("targets__backend").order_by("name")
    ]
    patterns = [(Wildcard(route.name), route) for route in routes if "*" in route.name]
    principals = {
        key.hash: _principal(key, keys.journal_key)
        for key in models.AgentKey.in_force(tenant).select_related("agent")
    }
    issuers = models.Issuer.active(tenant).prefetch_related("agents").order_by("name")
    return Snapshot(
        version=tenant.config_version,
        keys=keys,
        principals=principals,
        backends=backends,
        backend_keys=frozenset(backend.api_key for backend in backends.values()),
        routes={route.name: route for route in routes if "*" not in route.name},
        patterns=tuple(sorted(patterns, key=lambda pair: -pair[0].specificity)),
        policies=load_policies(tenant),
        token_key=_token_key(tenant),
        principals_by_key_id={each.key_id: each for each in principals.values() if each.key_id},
        issuers={row.pk: _issuer(row) for row in issuers},
        token_jwks=json.dumps(models.SigningKey.jwks(tenant, models.SigningKey.Purpose.TOKEN)).encode(),
        allowances=allowed,
        suspended=frozenset(Suspension.of(tenant).values_list("agent", flat=True)),
    )


def _token_key(tenant: models.Tenant) -> TokenKey:
    key = models.SigningKey.active(tenant).get(purpose=models.SigningKey.Purpose.TOKEN)
    return TokenKey(key.kid, crypto_sign_seed_keypair(key.seed())[1])


def _principal(key: models.AgentKey, journal_key: bytes) -> Principal:
    subject_key = models.subject_key(journal_key, key.subject)
    return Principal(
        key.agent_id,
        key.agent.name,
        key.subject,
        subject_key,
        key.pk,
        frozenset(key.scopes),
        key.team or key.agent.team,
        key.expires_at.timestamp() if key.expires_at else math.inf,
    )


def _issuer(row: models.Issuer) -> Issuer:
    return Issuer(
        row,
        {agent.name: agent for agent in row.active_agents()},
        {
            claim: tuple(map(Wildcard, [patterns] if isinstance(patterns, str) else patterns))
            for claim, patterns in row.required_claims.items()
        },
        json.dumps(row.jwks).encode() if row.jwks else None,
    )
