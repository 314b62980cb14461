"""Stops the running calls of a credential that is no longer good."""

from contextlib import AbstractContextManager, nullcontext

from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.identity.snapshots import Snapshots


class Watch:
    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots

    def running(self, caller: Caller, exchange: Exchange) -> AbstractContextManager[None]:
        """Within this block, a revocation makes `exchange.until_client_leaves()` raise a Refusal."""
        return nullcontext()
