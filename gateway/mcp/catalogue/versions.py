"""Records each version of a tool's definition, and says which ones need an admin."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec
from django.db import connection, transaction

from gateway import metrics
from gateway.feed.items import ToolChanged
from gateway.feed.publishing import publish
from gateway.journal.leases import database_now
from gateway.mcp.catalogue.entries import TOOLS, Entries, canonical
from gateway.mcp.tables import ToolList, ToolVersion
from tenants.models import Backend
from tenants.pins import AcceptedTool

logger = logging.getLogger(__name__)

Origin = ToolVersion.Origin
# By name, the origin of each listed tool that is not as the baseline has it.
Novelties = Mapping[str, str]

# Of the versions that are neither listed now, nor accepted, nor the baseline.
MAX_PAST_CHANGES_OF_A_TOOL = 10
MAX_PAST_VERSIONS = 5000
MAX_PAST_BYTES = 32 * 1024**2
_BATCH = 500
_MAX_LOGGED = 10
_INSERT = """
    INSERT INTO gateway_toolversion
    (tenant_id, backend_id, first_seen, last_seen, name, digest, definition, size, origin)
    VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)
"""


class Recorded(NamedTuple):
    novelties: Novelties
    # The backend's revision, if this raised it.
    revision: int | None


def record(tenant_id: int, backend_id: int, backend: str, tools: Entries, replaces_another: bool) -> Recorded:
    versions = ToolVersion.unscoped.filter(backend=backend_id)
    listed = {entry.digest for entry in tools.by_key.values()}
    with transaction.atomic():
        # Locked, so that only one listing is the first.
        state = _locked(tenant_id, backend_id)
        state.listed_at = now = database_now()
        stored = list(versions.values_list("digest", "name", "origin", "pk"))
        for batch in _batches([pk for digest, _, _, pk in stored if digest in listed]):
            versions.filter(pk__in=batch).update(last_seen=now)

        origins = {digest: origin for digest, _, origin, _ in stored}
        names = {name for _, name, _, _ in stored}
        first_origin = Origin.NEW if state.digest else Origin.BASELINE
        added = {
            name: Origin.CHANGED if name in names else first_origin
            for name, entry in tools.by_key.items()
            if entry.digest not in origins
        }
        _insert(state, tools, added)
        if added and state.digest:
            _prune(backend_id, listed)
            _announce(state, added)

        is_news = state.digest not in ("", tools.digest) and (bool(added) or replaces_another)
        state.revision += is_news
        state.digest = tools.digest
        state.save()
    _report(tenant_id, backend, [name for name, origin in added.items() if origin == Origin.CHANGED])
    by_name = ((name, added.get(name) or origins[entry.digest]) for name, entry in tools.by_key.items())
    novelties = {name: origin for name, origin in by_name if origin != Origin.BASELINE}
    return Recorded(novelties, state.revision if is_news else None)


@transaction.atomic
def raise_revision(tenant_id: int, backend_id: int) -> int:
    state = _locked(tenant_id, backend_id)
    state.revision += 1
    state.save(update_fields=["revision"])
    return state.revision


def has_listed(backend_id: int) -> bool:
    return ToolList.unscoped.filter(pk=backend_id).exclude(digest="").exists()


def revisions(backend_ids: Collection[int]) -> dict[int, int]:
    found = dict.fromkeys(backend_ids, 0)
    for batch in _batches(list(backend_ids)):
        found.update(ToolList.unscoped.filter(pk__in=batch).values_list("pk", "revision"))
    return found


def _locked(tenant_id: int, backend_id: int) -> ToolList:
    rows = ToolList.unscoped.select_for_update()
    return rows.get_or_create(backend_id=backend_id, defaults={"tenant_id": tenant_id})[0]


def _insert(state: ToolList, tools: Entries, origins: Mapping[str, Origin]) -> None:
    """The ORM takes several times as long, and on SQLite every call waits meanwhile."""
    now, rows = connection.ops.adapt_datetimefield_value(state.listed_at), []
    for name, origin in origins.items():
        entry = tools.by_key[name]
        text = canonical(msgspec.json.decode(entry.text(TOOLS, name)))
        rows.append((name, entry.digest, text.decode(), len(text), origin.value))
    with connection.cursor() as cursor:
        cursor.executemany(_INSERT, [(state.tenant_id, state.backend_id, now, now, *row) for row in rows])


def _announce(state: ToolList, added: Mapping[str, Origin]) -> None:
    """A new tool waits for review only where tools are pinned."""
    is_pinned = Backend.unscoped.get(pk=state.backend_id).tool_settings().pin_tools
    publish(
        [
            ToolChanged(state.tenant_id, state.backend_id, name)
            for name, origin in added.items()
            if is_pinned or origin == Origin.CHANGED
        ]
    )


def _prune(backend_id: int, listed: Collection[str]) -> None:
    """Forget the past versions that were seen longest ago."""
    versions = ToolVersion.unscoped.filter(backend=backend_id)
    accepted = AcceptedTool.unscoped.filter(backend=backend_id).values("digest")
    past = versions.exclude(origin=Origin.BASELINE).exclude(digest__in=accepted).order_by("-last_seen", "-pk")
    changes: dict[str, int] = {}
    doomed: list[int] = []
    kept = kept_bytes = 0
    for pk, name, digest, origin, size in past.values_list("pk", "name", "digest", "origin", "size"):
        if digest in listed:
            continue
        changes[name] = changes.get(name, 0) + 1
        is_surplus = origin == Origin.CHANGED and changes[name] > MAX_PAST_CHANGES_OF_A_TOOL
        if is_surplus or kept >= MAX_PAST_VERSIONS or kept_bytes + size > MAX_PAST_BYTES:
            doomed.append(pk)
        else:
            kept, kept_bytes = kept + 1, kept_bytes + size
    for batch in _batches(doomed):
        versions.filter(pk__in=batch).delete()


def _report(tenant_id: int, backend: str, changed: list[str]) -> None:
    if changed:
        metrics.TOOL_CHANGES.inc(len(changed))
        logger.warning(
            'The backend "%s" of tenant %d changed %d of its tools: %s.',
            *(backend, tenant_id, len(changed), ", ".join(changed[:_MAX_LOGGED])),
        )


def _batches(ids: list[int]) -> Iterable[list[int]]:
    return (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
