"""Tool definitions made ready for reading, each against the last one that was trusted."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import Case, OuterRef, QuerySet, Subquery, When
from django.db.models.functions import Left

from controlplane.dashboard.differences import Block, difference, gist, laid_out
from controlplane.tool_versions import Status, tool_versions
from tenants.models import Tenant

# The inbox is fetched again and again, so it compares only definitions up to this size.
_MAX_PREVIEWED = 16 * 1024


class Review(NamedTuple):
    version: Any
    # The version that the blocks compare it with.
    earlier: Any
    blocks: list[Block]
    description: str = ""


def reviews(tenant: Tenant, ids: Sequence[int]) -> list[Review]:
    """Whole, and in the order of the ids."""
    return [_review(version, earlier) for version, earlier in _pairs(tool_versions(tenant), ids)]


def previews(tenant: Tenant, ids: Sequence[int]) -> list[Review]:
    """Only the start of what differs. A long definition gets no blocks."""
    versions = tool_versions(tenant).defer("definition").annotate(start=Left("definition", _MAX_PREVIEWED))
    found = []
    for version, earlier in _pairs(versions, ids):
        both = [version, earlier] if earlier else [version]
        if any(each.size > _MAX_PREVIEWED for each in both):
            found.append(Review(version, earlier, []))
            continue
        for each in both:
            each.definition = each.start
        whole = _review(version, earlier)
        found.append(whole._replace(blocks=gist(whole.blocks)))
    return found


def _pairs(versions: QuerySet[Any], ids: Sequence[int]) -> list[tuple[Any, Any]]:
    trusted = versions.filter(backend=OuterRef("backend"), name=OuterRef("name")).exclude(
        status=Status.CHANGED
    )
    latest = Subquery(trusted.order_by("-last_seen", "-pk").values("pk")[:1])
    compared = versions.annotate(earlier_id=Case(When(status=Status.CHANGED, then=latest)))
    found = compared.select_related("backend").in_bulk(ids)
    earlier = versions.in_bulk({version.earlier_id for version in found.values()} - {None})
    return [(found[pk], earlier.get(found[pk].earlier_id)) for pk in ids if pk in found]


def _review(version: Any, earlier: Any) -> Review:
    if earlier:
        blocks = difference(earlier.definition, version.definition)
    else:
        blocks = [Block("same", laid_out(version.definition))]
    return Review(version, earlier, blocks, (json.loads(version.definition).get("description") or "")[:200])
