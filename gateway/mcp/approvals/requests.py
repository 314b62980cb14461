"""Finds, makes and forgets requests for approval."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, TextField, Value, When
from django.db.models.fields.json import KT

from gateway.feed.items import ApprovalRequested
from gateway.feed.publishing import publish
from gateway.forgetting import delete_in_batches
from gateway.identity.callers import Caller
from gateway.journal.ids import new_id
from gateway.journal.leases import database_now
from gateway.mcp.approvals.details import details_of, seal_details
from gateway.mcp.tables import Approval
from gateway.mcp.wire import Json
from gateway.policy.guardrails import storage_scanner
from gateway.policy.names import shown_name
from gateway.refusals import Code, Refusal
from tenants import models
from tenants.policies import approval
from tenants.policies.selection import Policy

MAX_PENDING_PER_AGENT = 100
# So that one of an agent's subjects cannot take all of its places.
MAX_PENDING_PER_SUBJECT = 25
DETAILS_KEPT = timedelta(days=1)
ROWS_KEPT = timedelta(days=30)
_BATCH_ROWS = 500

State = Approval.State
# What a request may have come to besides its stored state.
EXPIRED, VOID = "expired", "void"
STATUSES = (*State.values, EXPIRED, VOID)
# An approval that was handed back may stand beside a later request. The last in this order counts.
_PRECEDENCE: list[str] = [State.USED, State.PENDING, State.APPROVED, State.DENIED]

Policies = Sequence[Policy[approval.Approval]]


def with_status(rows: QuerySet[Approval], now: datetime) -> QuerySet[Approval]:
    """Adds `status`. A request is void once what it rests on has gone, even if that came back later."""
    since = models.Change.unscoped.filter(tenant=OuterRef("tenant"), id__gt=OuterRef("last_change"))
    membership = since.filter(kind=models.Member.noun, name=OuterRef("decided_by__email"))
    approvers = (
        since.filter(kind=models.Policy.noun, name=OuterRef("policy__name"))
        .alias(old=KT("before__approvers"), new=KT("after__approvers"))
        .exclude(old=F("new"))
    )
    has_lost_its_approver = Q(decided_by__is_active=False) | Exists(membership) | Exists(approvers)
    status = Case(
        When(state__in=[State.DENIED, State.USED, State.WITHDRAWN], then=F("state")),
        When(expires_at__lte=now, then=Value(EXPIRED)),
        When(Q(policy__retired_at__isnull=False) | Q(agent__retired_at__isnull=False), then=Value(VOID)),
        When(state=State.PENDING, then=F("state")),
        When(has_lost_its_approver, then=Value(VOID)),
        default=F("state"),
        output_field=TextField(),
    )
    return rows.annotate(status=status)


def pending(tenant: models.Tenant | int, now: datetime) -> QuerySet[Approval]:
    return Approval.of(tenant).filter(
        state=State.PENDING, expires_at__gt=now, policy__retired_at=None, agent__retired_at=None
    )


def find(caller: Caller, policies: Policies, request: str) -> dict[int, Approval]:
    """By each policy's id: the request that stands, or else one that was used lately, if any."""
    now = database_now()
    rows = Approval.of(caller.snapshot.keys.tenant_id).filter(
        request=request, policy__in=[policy.id for policy in policies], expires_at__gt=now
    )
    found = with_status(rows.defer("sealed").select_related("decided_by"), now)
    found = found.exclude(Q(status__in=[VOID, State.WITHDRAWN]))
    return {
        row.policy_id: row for row in sorted(found, key=lambda row: (_PRECEDENCE.index(row.state), row.id))
    }


def unasked(policies: Policies, found: dict[int, Approval]) -> Policies:
    """Those that need a new request. Once one is denied, nobody else is asked."""
    if any(row.state == State.DENIED for row in found.values()):
        return ()
    return [policy for policy in policies if policy.id not in found or found[policy.id].state == State.USED]


def ask(
    caller: Caller, policies: Policies, request: str, tool: str, arguments: Json, session: str | None
) -> dict[int, Approval]:
    """What `find` gives, once each policy has the request that it needs. Raises a Refusal."""
    tenant_id, principal = caller.snapshot.keys.tenant_id, caller.principal
    details = details_of(caller, arguments)
    with transaction.atomic():
        # Under this lock, duplicates on other workers find the request, and the bounds are exact.
        models.Agent.unscoped.select_for_update(no_key=True).get(pk=principal.agent_id)
        found, now = find(caller, policies, request), database_now()
        if wanting := unasked(policies, found):
            _require_room(caller, now)
        for policy in wanting:
            row = found[policy.id] = Approval(
                id=new_id(),
                tenant_id=tenant_id,
                policy_id=policy.id,
                agent_id=principal.agent_id,
                request=request,
                subject_key=principal.subject_key,
                tool=shown_name(caller, tool),
                session_name=storage_scanner(caller).redact(session or ""),
                asked_at=now,
                expires_at=now + timedelta(seconds=policy.spec.pending_seconds),
            )
            row.sealed = seal_details(row, details)
            row.save(force_insert=True)
        publish([ApprovalRequested(tenant_id, found[policy.id].id) for policy in wanting])
    return found


def forget_ended() -> None:
    now = database_now()
    showing = Approval.unscoped.filter(sealed__isnull=False, expires_at__lt=now - DETAILS_KEPT)
    while ids := list(showing.values_list("id", flat=True)[:_BATCH_ROWS]):
        Approval.unscoped.filter(id__in=ids).update(sealed=None)
    delete_in_batches(Approval.unscoped.filter(expires_at__lt=now - ROWS_KEPT))


def _require_room(caller: Caller, now: datetime) -> None:
    principal = caller.principal
    rows = pending(caller.snapshot.keys.tenant_id, now).filter(agent=principal.agent_id)
    subjects = list(rows.values_list("subject_key", flat=True))
    if len(subjects) >= MAX_PENDING_PER_AGENT:
        waiting = f"{MAX_PENDING_PER_AGENT} of this agent's requests"
    elif principal.subject_key and subjects.count(principal.subject_key) >= MAX_PENDING_PER_SUBJECT:
        waiting = f"{MAX_PENDING_PER_SUBJECT} requests for this subject"
    else:
        return
    raise Refusal(
        Code.APPROVAL_REQUIRED,
        f"This call needs a person's approval, and {waiting} are undecided already, so nobody was asked. "
        "Try again once some have been decided.",
    )
