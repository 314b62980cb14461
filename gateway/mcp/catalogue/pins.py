"""Which listed tools are flagged, and which are withheld. No I/O."""

from gateway.mcp.catalogue.listings import Listing
from gateway.refusals import Code, Refusal
from tenants.snapshot import Backend


def require_recorded(backend: Backend, listing: Listing) -> None:
    if listing.novelties is None and backend.settings.pin_tools:
        raise Refusal(
            Code.JOURNAL_UNAVAILABLE,
            f'The tools of "{backend.name}" are pinned, and could not be checked against their pins. '
            "Try again.",
        )


def unaccepted_origin(backend: Backend, listing: Listing, name: str) -> str | None:
    """Whether a tool is "new" or "changed". None if it is as in the baseline, or an admin accepted it."""
    origin = listing.novelties.get(name) if listing.novelties else None
    return None if origin is None or listing.entries.by_key[name].digest in backend.accepted_tools else origin


def withheld(backend: Backend, listing: Listing) -> frozenset[str]:
    if not backend.settings.pin_tools:
        return frozenset()
    return frozenset(name for name in listing.novelties or () if unaccepted_origin(backend, listing, name))
