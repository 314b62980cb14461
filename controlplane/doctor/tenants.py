"""Checks each tenant's keys, backends and prices."""

from base64 import urlsafe_b64decode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nacl import signing
from nacl.exceptions import CryptoError

from controlplane.doctor.results import Result, Status
from controlplane.model_listing import ListingFailed, ServerDown, list_models
from gateway.llm.pricing import rates_for
from tenants.models import SERVED_MODEL_KINDS, SigningKey, Tenant
from tenants.snapshot import Backend, Route, Snapshot, load_snapshot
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
            yield from pool.map(partial(_check_backend, tenant.slug), snapshot.backends.values())
        yield from _check_prices(tenant.slug, snapshot)


def _signs(tenant: Tenant, purpose: str) -> bool:
    key = SigningKey.active(tenant).filter(purpose=purpose).first()
    if key is None:
        return False
    signed = signing.SigningKey(key.seed()).sign(b"countersign doctor")
    try:
        signing.VerifyKey(urlsafe_b64decode(key.public_key + "=")).verify(signed)
    except (CryptoError, ValueError):
        return False
    return True


def _check_backend(slug: str, backend: Backend) -> Result:
    subject = f"{slug} backend {backend.name}"
    if backend.kind not in SERVED_MODEL_KINDS:
        return Result(Status.WARN, subject, f"Not checked: this release serves no {backend.kind} calls.")
    try:
        models = list_models(backend.url, backend.api_key, address_allowed=backend.address_allowed)
    except ServerDown as error:
        return Result(Status.FAIL, subject, f"{error} Check {backend.url}")
    except ListingFailed as error:
        return Result(Status.FAIL, subject, str(error))
    return Result(Status.OK, subject, f"answers; models listed: {len(models)}")


def _check_prices(slug: str, snapshot: Snapshot) -> Iterator[Result]:
    routes = snapshot.all_routes()
    if not routes:
        yield Result(
            Status.WARN, f"{slug} models", "There are none, so every call is refused. Apply a route."
        )
        return
    unpriced = {route.name: names for route in routes if (names := _unpriced_targets(route))}
    for name, targets in unpriced.items():
        yield Result(
            Status.WARN,
            f"{slug} model {name}",
            f"No known price for {', '.join(targets)}, so receipts say unpriced. Give the model a price.",
        )
    if not unpriced:
        yield Result(Status.OK, f"{slug} prices", "known for every model that a route names")


def _unpriced_targets(route: Route) -> list[str]:
    # Where a pattern keeps the caller's model, there is no name to look up until a call comes.
    named = [(target.backend, target.model or route.name) for target in route.targets]
    return [
        f"{model} at {backend.name}"
        for backend, model in named
        if "*" not in model and rates_for(route.price, backend.url, model) is None
    ]
