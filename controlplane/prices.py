"""Finds the models that would be called with no known price."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from gateway.llm.pricing import rates_for
from tenants.models import RouteTarget
from tenants.snapshot import Target


def unpriced_targets(
    route: str, price: Mapping[str, Decimal] | None, targets: Iterable[Target | RouteTarget]
) -> list[str]:
    # Where a pattern keeps the caller's model, there is no name to look up until a call comes.
    named = [(target.backend, target.model or route) for target in targets]
    return [
        f"{model} at {backend.name}"
        for backend, model in named
        if "*" not in model and rates_for(price, backend.url, model) is None
    ]
