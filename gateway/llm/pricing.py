"""What a call costs: by its route's own price, or else by the genai-prices catalogue."""

import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

lazy from genai_prices.data_snapshot import DataSnapshot, get_snapshot
lazy from genai_prices.types import TieredPrices

from gateway.llm.view import Tokens
from gateway.receipts.events import Rates, Usage

PER = 1_000_000
# Rates by the input size above which they apply, smallest first.
_Tiers = tuple[tuple[int, Rates], ...]


def rates_for(
    route_price: Mapping[str, Decimal] | None,
    backend_url: str,
    model: str,
    input_tokens: int = 0,
    service_tier: str | None = None,
) -> Rates | None:
    if route_price:
        get = route_price.get
        return _rates(
            route_price["input"], get("cached_input"), get("cache_write"), route_price["output"], "route"
        )
    found = None
    # Catalogue prices change by date and by time of day, always on a whole minute.
    for above, rates in _catalogue_tiers(backend_url, model, service_tier, int(time.time() // 60)):
        if input_tokens > above:
            found = rates
    return found


def charge(tokens: Tokens, rates: Rates | None, *, estimated: bool) -> Usage:
    """Price tokens, to the nearest nanodollar."""
    if rates is None:
        return Usage(*tokens, 0, estimated, True)
    scaled = (
        tokens.input * rates.input
        + tokens.cached_input * rates.cached_input
        + tokens.cache_write * rates.cache_write
        + tokens.output * rates.output
    )
    return Usage(*tokens, (scaled + PER // 2) // PER, estimated, False)


def load_catalogue() -> DataSnapshot:
    """Slow the first time, and never needed by a tenant that prices all its routes."""
    return get_snapshot()


@lru_cache(maxsize=1024)
def _rates(
    uncached: Decimal, cached: Decimal | None, written: Decimal | None, output: Decimal, source: str
) -> Rates:
    usd = (uncached, uncached if cached is None else cached, uncached if written is None else written, output)
    first, second, third, fourth = (round(price.scaleb(9)) for price in usd)
    return Rates(first, second, third, fourth, source)


@lru_cache(maxsize=4096)
def _catalogue_tiers(backend_url: str, model: str, service_tier: str | None, minute: int) -> _Tiers:
    # A copy with empty caches, since the library's own would keep every model name that agents ever send.
    catalogue = replace(load_catalogue(), _lookup_cache={})
    catalogued_url = backend_url.replace("//api.together.ai", "//api.together.xyz")
    try:
        provider, source = catalogue.find_provider(None, None, catalogued_url), "catalogue"
    except LookupError:
        # A proxy or a self-hosted server: the model's maker's list price is the best that is known.
        provider, source = None, "catalogue by model name"
    try:
        provider, listed = catalogue.find_provider_model(model, provider, None, None)
    except LookupError:
        return ()
    price = listed.get_prices(
        datetime.fromtimestamp(minute * 60, UTC), {"service_tier": service_tier} if service_tier else None
    )
    parts = (price.input_mtok, price.cache_read_mtok, price.cache_write_mtok, price.output_mtok)
    if parts[0] is None and any(value is not None for value in vars(price).values()):
        return ()  # billed by something other than tokens

    def tier(above: int) -> tuple[int, Rates]:
        uncached, cached, written, output = (
            next((step.price for step in reversed(part.tiers) if step.start <= above), part.base)
            if isinstance(part, TieredPrices)
            else part
            for part in parts
        )
        free = Decimal(0)
        return above, _rates(
            uncached or free, cached, written, output or free, f"{source}: {provider.id}/{listed.id}"
        )

    starts = {step.start for part in parts if isinstance(part, TieredPrices) for step in part.tiers}
    return tuple(tier(above) for above in sorted({-1, *starts}))
