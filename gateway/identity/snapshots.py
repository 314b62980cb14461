"""A worker's snapshots of tenants' configuration, and what it keeps beside them to know its callers."""

import threading

from gateway import threads
from gateway.identity.last_use import LastUse
from gateway.identity.verifying import Verifier
from gateway.llm.pricing import load_catalogue
from tenants.models import Tenant
from tenants.snapshot import Snapshot, load_snapshot

MAX_TENANTS = 4096


class Snapshots:
    def __init__(self) -> None:
        self._by_slug: dict[str, Snapshot] = {}
        self._loading = threading.Lock()
        self.verifier = Verifier()
        self.last_use = LastUse()

    def cached(self, slug: str) -> Snapshot | None:
        """Possibly stale. Admission finds that out, so a call costs no query of its own."""
        return self._by_slug.get(slug)

    async def current(self, slug: str) -> Snapshot | None:
        """The configuration as saved before this was called, or None if there is no such tenant."""
        return await threads.read(self._read, slug)

    def _read(self, slug: str) -> Snapshot | None:
        tenant = Tenant.objects.filter(slug=slug).first()
        if tenant is None:
            self._by_slug.pop(slug, None)
            return None
        snapshot = self._matching(tenant)
        if snapshot is None:
            with self._loading:
                snapshot = self._matching(tenant) or self._load(tenant)
        return snapshot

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
