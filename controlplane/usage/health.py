"""Whether backends answer: a model's by its last attempts, a tool server's also by when it was last asked."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db import models
from django.db.models import OuterRef, QuerySet, Subquery

from controlplane.usage.tables import RecentOutcomes
from gateway.feed.items import AttemptFinished, Item
from gateway.receipts.events import Outcome
from gateway.refusals import Code
from tenants.models import Backend, BackendKind, Tenant

REMEMBERED = 30
ANSWER, FAULT = "+", "-"
# Down after this many faults in a row. Degraded with this many among those remembered, or one just now.
_FAULTS = 3
# Any other 4xx says that the request was wrong, which takes a working backend.
_BACKENDS_4XX = (401, 402, 403, 408, 429)
_PROBLEMS = {
    Code.ADDRESS_NOT_ALLOWED.value: "Its address is not allowed.",
    Code.UPSTREAM_ERROR.value: "It answered with an error.",
    Code.UPSTREAM_UNREACHABLE.value: "It could not be reached.",
    Code.UPSTREAM_UNAUTHORIZED.value: "It refused the credentials.",
    Code.UPSTREAM_REDIRECT.value: "It answered with a redirect.",
    Code.UPSTREAM_CUT.value: "It broke off its reply.",
    Code.UPSTREAM_INVALID_REPLY.value: "Its reply was not valid.",
    Code.UPSTREAM_TIMEOUT.value: "It was silent for too long.",
}
# A caller that left, a lost worker or a budget that cut a stream says nothing of the backend.
_ANSWERED = (Outcome.COMPLETED, Outcome.FAILED)


class Status(models.TextChoices):
    DOWN = "down"
    DEGRADED = "degraded"
    UP = "up"
    UNUSED = "unused", "Not used yet"


class Health(NamedTuple):
    name: str
    kind: str
    status: Status
    problem: str
    marks: str
    last_call_at: datetime | None

    @property
    def recent_attempts(self) -> int:
        return len(self.marks)

    @property
    def recent_faults(self) -> int:
        return self.marks.count(FAULT)


def watched_backends(tenant: Tenant) -> QuerySet[Backend]:
    """Model and tool backends, with what `health_of` reads."""
    # A backend starts afresh under a name that a removed one had.
    recent = RecentOutcomes.of(tenant).filter(backend=OuterRef("name"), last_at__gte=OuterRef("created_at"))
    backends = Backend.active(tenant).exclude(kind=BackendKind.AUTHZEN).select_related("health")
    return backends.annotate(
        **{name: Subquery(recent.values(name)) for name in ("marks", "last_at", "problem")}
    )


def health_of(backend: Any) -> Health:
    marks, asked = backend.marks or "", getattr(backend, "health", None)
    if (asked and asked.problem) or (not asked and marks and ANSWER not in marks[-_FAULTS:]):
        status = Status.DOWN
    elif marks.endswith(FAULT) or marks.count(FAULT) >= _FAULTS:
        status = Status.DEGRADED
    else:
        status = Status.UP if marks or asked else Status.UNUSED
    problem = (asked and asked.problem) or backend.problem if status in (Status.DOWN, Status.DEGRADED) else ""
    return Health(backend.name, backend.kind, status, problem, marks, backend.last_at)


def with_outcomes(items: Sequence[Item]) -> list[RecentOutcomes]:
    """The rows that these items change, not yet saved."""
    attempts: dict[tuple[int, str], list[AttemptFinished]] = defaultdict(list)
    for item in items:
        if type(item) is AttemptFinished and (item.outcome in _ANSWERED or item.error_code in _PROBLEMS):
            attempts[item.tenant_id, item.target.backend].append(item)
    tenants, names = {tenant for tenant, _ in attempts}, {name for _, name in attempts}
    stored = RecentOutcomes.unscoped.filter(tenant__in=tenants, backend__in=names)
    known = {(row.tenant_id, row.backend): row for row in stored}
    rows = []
    for backend in Backend.unscoped.filter(retired_at=None, tenant__in=tenants, name__in=names):
        key = backend.tenant_id, backend.name
        if key not in attempts:
            continue
        row = RecentOutcomes(tenant_id=backend.tenant_id, backend=backend.name)
        if key in known and known[key].last_at >= backend.created_at:
            row.marks, row.problem = known[key].marks, known[key].problem
        for attempt in attempts[key][-REMEMBERED:]:
            problem = _problem(attempt)
            row.marks = (row.marks + (FAULT if problem else ANSWER))[-REMEMBERED:]
            row.problem = problem or row.problem
        row.last_at = max(datetime.fromtimestamp(attempts[key][-1].at, UTC), backend.created_at)
        rows.append(row)
    return rows


def save_outcomes(rows: Sequence[RecentOutcomes]) -> None:
    RecentOutcomes.unscoped.bulk_create(
        rows,
        update_conflicts=True,
        unique_fields=["tenant", "backend"],
        update_fields=["marks", "last_at", "problem"],
    )


def _problem(attempt: AttemptFinished) -> str:
    if attempt.outcome is Outcome.COMPLETED:
        return ""
    if (status := attempt.status or 0) >= 400:
        return f"It answered with status {status}." if status >= 500 or status in _BACKENDS_4XX else ""
    return _PROBLEMS.get(attempt.error_code, _PROBLEMS[Code.UPSTREAM_ERROR.value])
