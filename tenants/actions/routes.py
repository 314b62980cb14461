"""Model routes: the names that agents ask for, and where those calls go."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from django.core.exceptions import ValidationError

from tenants.actions.backends import find_backend
from tenants.actions.editing import Edit, suggestion, validate
from tenants.models import PRICE_PARTS, SERVED_MODEL_KINDS, ModelRoute, RouteTarget

MAX_TARGETS = 16


def save_route(
    edit: Edit, *, name: str, targets: Sequence[tuple[str, str]], price: Mapping[str, Decimal] | None = None
) -> ModelRoute:
    """Create or replace the route of this name.

    `targets` are (backend name, model) pairs in fallback order; an empty model keeps the caller's.
    `price` is in USD per million tokens. Cached input and cache writes default to the input price.
    """
    route = ModelRoute.active(edit.tenant).filter(name=name).first()
    before = route.describe() if route else None
    if route is None:
        route = ModelRoute(tenant=edit.tenant, name=name)
    _set_price(route, price or {})
    validate(route)
    if not 1 <= len(targets) <= MAX_TARGETS:
        raise ValidationError({"targets": f"A model needs 1 to {MAX_TARGETS} targets."})
    rows = [_target(edit, route, backend, model) for backend, model in targets]
    route.save()
    route.targets.all().delete()
    RouteTarget.objects.bulk_create(rows)
    edit.saved(route, before)
    return route


def retire_route(edit: Edit, route: ModelRoute) -> None:
    edit.remove(route)


def _set_price(route: ModelRoute, price: Mapping[str, Decimal]) -> None:
    for part in price.keys() - set(PRICE_PARTS):
        raise ValidationError({"price": f'A price has no part "{part}". {suggestion(part, PRICE_PARTS)}'})
    for part in ("input", "output"):
        if price and part not in price:
            raise ValidationError({f"price_{part}": "A price needs both input and output. Use 0 for free."})
    for part in PRICE_PARTS:
        setattr(route, f"price_{part}", price.get(part))


def _target(edit: Edit, route: ModelRoute, backend_name: str, model: str) -> RouteTarget:
    backend = find_backend(edit, backend_name, "targets")
    if backend.kind not in SERVED_MODEL_KINDS:
        raise ValidationError(
            {
                "targets": f'The backend "{backend}" is of kind {backend.kind}. '
                f"Models can target only these kinds: {', '.join(SERVED_MODEL_KINDS)}."
            }
        )
    target = RouteTarget(route=route, backend=backend, model=model)
    try:
        validate(target)
    except ValidationError as error:
        raise ValidationError({"targets": f"The target's model is not valid. {error.messages[0]}"}) from None
    return target
