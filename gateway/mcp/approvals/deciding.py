"""A person's decision on a request."""

import re
from datetime import timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from msgspec.structs import replace

from gateway.feed.items import ApprovalDecided
from gateway.feed.publishing import publish
from gateway.identity.callers import Caller
from gateway.journal.leases import database_now
from gateway.mcp.approvals.details import Details, open_details, seal_details
from gateway.mcp.approvals.requesters import is_requester
from gateway.mcp.approvals.requests import pending
from gateway.mcp.tables import Approval
from gateway.policy.detectors import BUILT_IN, CredentialScanner
from gateway.policy.guardrails import storage_scanner
from tenants.models import Change, Member, Tenant, User
from tenants.policies import approval
from tenants.policies.kinds import read_spec
from tenants.roles import Actor, Permission
from tenants.snapshot import Principal, load_snapshot

MAX_REASON = 500


class NotPending(Exception):
    def __init__(self) -> None:
        super().__init__("This request was already decided, or has ended. Nothing was changed.")


class NotWithdrawable(Exception):
    def __init__(self) -> None:
        super().__init__("Only an approval that is still unused can be withdrawn. Nothing was changed.")


def spec_of(row: Approval) -> approval.Approval:
    spec = read_spec(row.policy.kind, row.policy.spec)
    assert isinstance(spec, approval.Approval)
    return spec


def why_not(email: str, row: Approval, details: Details, *, is_member: bool) -> str | None:
    """What keeps a person from deciding."""
    if not (is_member and spec_of(row).names(email)):
        return "Only the members that the policy names can decide this request."
    if is_requester(email.lower(), details.requesters, row.tenant):
        return "This call was made for you or by you, so another approver must decide it."
    return None


def decide(user: User, tenant: Tenant, request_id: str, *, approve: bool, reason: str = "") -> Approval:
    """Raises Approval.DoesNotExist, PermissionDenied, NotPending, or a ValidationError for the reason."""
    # Read first, so that any change which the checks below miss is one that voids the approval.
    last_change = Change.of(tenant).order_by("id").values_list("id", flat=True).last()
    row = Approval.of(tenant).select_related("tenant", "policy", "agent").get(id=request_id)
    spec, details = spec_of(row), open_details(row)
    is_member = Member.of(tenant).filter(user=user, user__is_active=True).exists()
    if details is None:
        raise NotPending
    if objection := why_not(user.email, row, details, is_member=is_member):
        raise PermissionDenied(objection)
    reason, now = _fit_for_events(reason, tenant, row, details), database_now()
    undecided = Approval.unscoped.filter(id=row.id, state=Approval.State.PENDING)
    with transaction.atomic():
        # The state is tested on the row itself, so that of two who decide at once one changes nothing.
        if not undecided.filter(id__in=pending(tenant, now).values("id")).update(
            state=Approval.State.APPROVED if approve else Approval.State.DENIED,
            expires_at=now + timedelta(seconds=spec.approved_seconds if approve else spec.denied_seconds),
            decided_by=user,
            decided_at=now,
            decider_unconfirmed=not user.is_confirmed,
            reason=reason,
            sealed=seal_details(row, replace(details, to_decide=None)),
            last_change=last_change,
        ):
            raise NotPending
        publish([ApprovalDecided(tenant.pk, row.id)])
    row.refresh_from_db()
    return row


def may_withdraw(actor: Actor, row: Approval) -> bool:
    """It only takes a permission away, so those who could remove the policy's approvers may too."""
    return actor.may(Permission.WRITE_CONFIG, row.tenant_id) or (
        actor.tenant_id == row.tenant_id and spec_of(row).names(actor.name)
    )


def withdraw(actor: Actor, row: Approval) -> None:
    """The same call then asks again. Raises PermissionDenied or NotWithdrawable."""
    if not may_withdraw(actor, row):
        raise PermissionDenied("Only the policy's approvers, owners and admins can withdraw an approval.")
    now = database_now()
    # Admission spends it under the same test, so the call either runs or is withdrawn, never both.
    unused = Approval.unscoped.filter(id=row.id, state=Approval.State.APPROVED, expires_at__gt=now)
    with transaction.atomic():
        if not unused.update(state=Approval.State.WITHDRAWN, expires_at=now, withdrawn_by=actor.name):
            raise NotWithdrawable
        publish([ApprovalDecided(row.tenant_id, row.id)])


def _fit_for_events(reason: str, tenant: Tenant, row: Approval, details: Details) -> str:
    """Events are never erased, so it loses credentials, personal data and the subject's name."""
    reason = " ".join(reason.split())
    if len(reason) > MAX_REASON:
        raise ValidationError(f"Keep the reason to {MAX_REASON} characters.")
    if not (reason := "".join(filter(str.isprintable, reason))):
        return ""
    agent = Principal(row.agent_id, row.agent.name, "", "", None, frozenset())
    reason = storage_scanner(Caller(load_snapshot(tenant), agent, b"")).redact(reason)
    reason = CredentialScanner((), list(BUILT_IN.values())).redact(reason)
    for name in filter(None, (details.subject, details.subject.rpartition(":")[2])):
        reason = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "[redacted:subject]", reason, flags=re.IGNORECASE)
    return reason[:MAX_REASON]
