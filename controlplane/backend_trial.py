"""Asks a backend whether it works, and says plainly what is wrong. It calls no model and no tool."""

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.doctor.results import Status
from controlplane.doctor.tool_backends import check_tool_backend
from controlplane.model_listing import ListingFailed, ServerDown, list_models
from gateway import outbound
from tenants import models, snapshot


@dataclass(frozen=True)
class Trial:
    status: Status
    # Where all is well it has no subject, and starts with a verb.
    detail: str
    models: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    @property
    def message(self) -> str:
        return f"It {self.detail}." if self.ok else self.detail


def try_backend(backend: models.Backend) -> Trial:
    """It waits up to 10 seconds, so call it outside `editing`. Only a tool backend must have been saved."""
    if backend.kind in models.TOOL_KINDS:
        loaded = snapshot.load_snapshot(backend.tenant)
        if backend.name not in loaded.backends:
            return Trial(Status.FAIL, "This backend has just been removed.")
        return try_loaded(loaded, loaded.backends[backend.name])
    is_allowed = models.AddressAllowance.covers(backend.tenant_id, backend.url)
    return _try_plain(backend.kind, backend.url, backend.api_key(), is_allowed)


def try_loaded(loaded: snapshot.Snapshot, backend: snapshot.Backend) -> Trial:
    if backend.kind in models.TOOL_KINDS:
        return Trial(*check_tool_backend(loaded, backend))
    return _try_plain(backend.kind, backend.url, backend.api_key, backend.address_allowed)


def _try_plain(kind: str, url: str, api_key: str, address_allowed: bool) -> Trial:
    if kind == models.BackendKind.AUTHZEN:
        return _try_decision_point(url, address_allowed)
    if kind not in models.SERVED_MODEL_KINDS:
        return Trial(Status.WARN, f"Not checked: this release serves no {kind} calls.")
    try:
        found = list_models(url, api_key, address_allowed=address_allowed)
    except ServerDown as error:
        return Trial(Status.FAIL, f"{error} Check {url}")
    except ListingFailed as error:
        return Trial(Status.FAIL, str(error))
    return Trial(Status.OK, f"answers; models listed: {len(found)}", found)


def _try_decision_point(url: str, address_allowed: bool) -> Trial:
    # Any answer will do. Asking for a decision would leave a made-up one in the point's own log.
    try:
        outbound.fetch("GET", url, address_allowed=address_allowed)
    except outbound.Unreachable as error:
        return Trial(Status.FAIL, f"The server cannot be reached: {error}. Check {url}")
    return Trial(Status.OK, "answers; no decision was asked for, so its key is not checked")
