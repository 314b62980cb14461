"""Checks each tenant's keys, backends and prices."""

from base64 import urlsafe_b64decode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nacl import signing
from nacl.exceptions import CryptoError

from controlplane.backend_trial import try_loaded
from controlplane.doctor.results import Result, Status
from controlplane.prices import unpriced_targets
from tenants.models import SigningKey, Tenant
from tenants.snapshot import Backend, Snapshot, load_snapshot
from tenants.vault import WrongMasterKey

PARALLEL_BACKENDS = 8


def check_tenants() -> Iterator[Result]:
    tenants = Tenant.objects.order_by("slug")
    if not tenants:
        yield Result(Status.WARN, "tenants", "There are none yet. Run: countersign init")
    for tenant in tenants:
        keys = f"{tenant.slug} keys"
        try:
            if broken := [purpose for purpose in SigningKey.Purpose.values if not _signs(tenant, purpose)]:
                detail = f"No {broken[0]} key signs as published. Restore the database from a backup."
                yield Result(Status.FAIL, keys, detail)
                continue
            snapshot = load_snapshot(tenant)
        except WrongMasterKey as error:
            yield Result(Status.FAIL, keys, str(error))
            continue
        yield Result(Status.OK, keys, "decrypt and sign")
        with ThreadPoolExecutor(PARALLEL_BACKENDS) as pool:
            yield from pool.map(partial(_check_backend, snapshot), snapshot.backends.values())
        yield from _check_prices(tenant.slug, snapshot)


def _signs(tenant: Tenant, purpose: str) -> bool:
    key = SigningKey.active(tenant).filter(purpose=purpose).first()
    if key is None:
        return False
    signed = signing.SigningKey(key.seed()).sign(b"countersign doctor")
    try:
        signing.VerifyKey(urlsafe_b64decode(key.public_key + "=")).verify(signed)
    except CryptoError, ValueError:
        return False
    return True


def _check_backend(snapshot: Snapshot, backend: Backend) -> Result:
    trial = try_loaded(snapshot, backend)
    return Result(trial.status, f"{snapshot.keys.tenant} backend {backend.name}", trial.detail)


def _check_prices(slug: str, snapshot: Snapshot) -> Iterator[Result]:
    routes = snapshot.all_routes()
    if not routes:
        yield Result(
            Status.WARN, f"{slug} models", "There are none, so every call is refused. Apply a route."
        )
        return
    unpriced = {
        route.name: names
        for route in routes
        if (names := unpriced_targets(route.name, route.price, route.targets))
    }
    for name, targets in unpriced.items():
        yield Result(
            Status.WARN,
            f"{slug} model {name}",
            f"No known price for {', '.join(targets)}, so receipts say unpriced. Give the model a price.",
        )
    if not unpriced:
        yield Result(Status.OK, f"{slug} prices", "known for every model that a route names")
