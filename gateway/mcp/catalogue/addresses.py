"""The stored map from resources' URIs to their backends."""

import hmac
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta

from django.db.models import Count
from django.utils import timezone

from gateway.mcp.tables import ResourceAddress
from tenants.patterns import Wildcard

KEPT_FOR = timedelta(days=7)
MAX_ADDRESSES_OF_A_BACKEND = 200_000
_MAX_TEMPLATES = 10_000
_BATCH = 1000
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def mark_of(key: bytes, uri: str) -> str:
    return hmac.digest(key, b"resource " + uri.encode(errors="replace"), "sha256")[:16].hex()


def store(key: bytes, backend_id: int, uris: Collection[str], are_templates: bool) -> None:
    now = timezone.now()
    # In one order, so that two workers never wait for each other.
    marked = sorted((mark_of(key, uri), uri if are_templates else "") for uri in uris)
    for start in range(0, len(marked), _BATCH):
        ResourceAddress.unscoped.bulk_create(
            [
                ResourceAddress(backend_id=backend_id, mark=mark, template=template, seen_at=now)
                for mark, template in marked[start : start + _BATCH]
            ],
            update_conflicts=True,
            unique_fields=["mark", "backend"],
            update_fields=["seen_at", "template"] if are_templates else ["seen_at"],
        )


def holders(key: bytes, backend_ids: Collection[int], uri: str) -> set[int]:
    """The backends that have named exactly this URI or template."""
    rows = ResourceAddress.unscoped.filter(mark=mark_of(key, uri), backend__in=backend_ids)
    return set(rows.values_list("backend", flat=True))


def claimants(key: bytes, backend_ids: Collection[int], uri: str) -> set[int]:
    """Its holders, or else the backends with a template that it fits."""
    return holders(key, backend_ids, uri) or {
        backend_id
        for backend_id, template in _templates(backend_ids)
        if Wildcard(_EXPRESSION.sub("*", template)).matches(uri)
    }


def contested_uris(key: bytes, backend_ids: Collection[int]) -> frozenset[str]:
    """The marks of the URIs that more than one of these backends has named."""
    marks = ResourceAddress.unscoped.filter(backend__in=backend_ids).values("mark")
    return frozenset(marks.annotate(count=Count("*")).filter(count__gt=1).values_list("mark", flat=True))


def contested_templates(key: bytes, backend_ids: Collection[int]) -> frozenset[str]:
    """The marks of the templates that may give the same URI as another backend's."""
    return frozenset(mark_of(key, template) for template in overlapping(_templates(backend_ids)))


def overlapping(templates: Iterable[tuple[int, str]]) -> Iterator[str]:
    """Templates overlap if the fixed start of one begins another's. Such a family is judged as a whole."""
    family: list[tuple[str, int, str]] = []
    for start, backend_id, template in sorted((text.partition("{")[0], id_, text) for id_, text in templates):
        if family and not start.startswith(family[0][0]):
            yield from _if_shared(family)
            family = []
        family.append((start, backend_id, template))
    yield from _if_shared(family)


def forget_old() -> None:
    rows, cutoff = ResourceAddress.unscoped, timezone.now() - KEPT_FOR
    for backend_id in list(rows.values_list("backend", flat=True).distinct()):
        own = rows.filter(backend=backend_id).order_by("seen_at").values_list("pk", flat=True)
        while batch := list(own.filter(seen_at__lt=cutoff)[:_BATCH]):
            rows.filter(pk__in=batch).delete()
        for surplus in range(own.count() - MAX_ADDRESSES_OF_A_BACKEND, 0, -_BATCH):
            rows.filter(pk__in=list(own[: min(surplus, _BATCH)])).delete()


def _if_shared(family: Sequence[tuple[str, int, str]]) -> list[str]:
    is_shared = len({backend_id for _, backend_id, _ in family}) > 1
    return [template for _, _, template in family] if is_shared else []


def _templates(backend_ids: Collection[int]) -> list[tuple[int, str]]:
    rows = ResourceAddress.unscoped.filter(backend__in=backend_ids).exclude(template="")
    return list(rows.order_by("-seen_at").values_list("backend", "template")[:_MAX_TEMPLATES])
