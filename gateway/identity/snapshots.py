"""A worker's snapshots of tenants' configuration, and what it keeps beside them to know its callers."""

import threading

import msgspec

from gateway import threads
from gateway.http.exchange import Exchange
from gateway.identity.credentials import Credential
from gateway.identity.last_use import LastUse
from gateway.identity.verifying import Verifier
from gateway.llm.pricing import load_catalogue
from tenants.models import Tenant
from tenants.snapshot import Snapshot, load_snapshot

MAX_TENANTS = 4096


class Running(msgspec.Struct, gc=False):
    """What the watch knows of a request."""

    credential: Credential
    tenant_id: int
    # Closing a session, or fetching its evidence.
    outlasts_suspension: bool = False
    # A call's session: its id once the call is admitted, and its name's key while the call waits at a gate.
    session_id: str = ""
    name_key: str = ""


class Snapshots:
    def __init__(self) -> None:
        self._by_slug: dict[str, Snapshot] = {}
        self._loading = threading.Lock()
        self._tenants: threads.SharedRead[str, dict[str, Tenant]] = threads.SharedRead(
            lambda slugs: Tenant.objects.in_bulk(slugs, field_name="slug")
        )
        self.verifier = Verifier()
        self.last_use = LastUse()
        # The requests in hand, from authentication to their end, for the watch to stop.
        self.running: dict[Exchange, Running] = {}

    def cached(self, slug: str) -> Snapshot | None:
        """Possibly stale. Admission finds that out, so a call costs no query of its own."""
        return self._by_slug.get(slug)

    async def current(self, slug: str) -> Snapshot | None:
        """The configuration as saved before this was called, or None if there is no such tenant."""
        tenant = (await self._tenants.including([slug])).get(slug)
        if tenant is None:
            self._by_slug.pop(slug, None)
            return None
        return self._matching(tenant) or await threads.read(self._load_once, tenant)

    def _load_once(self, tenant: Tenant) -> Snapshot:
        with self._loading:
            return self._matching(tenant) or self._load(tenant)

    def _matching(self, tenant: Tenant) -> Snapshot | None:
        snapshot = self._by_slug.get(tenant.slug)
        if snapshot and (snapshot.keys.tenant_id, snapshot.version) == (tenant.pk, tenant.config_version):
            return snapshot
        return None

    def _load(self, tenant: Tenant) -> Snapshot:
        snapshot = load_snapshot(tenant)
        if not all(route.price for route in snapshot.all_routes()):
            load_catalogue()  # here, where it stalls no stream
        if tenant.slug not in self._by_slug and len(self._by_slug) >= MAX_TENANTS:
            self._by_slug.pop(next(iter(self._by_slug.copy())), None)
        self._by_slug[tenant.slug] = snapshot
        return snapshot
