"""What waits for a person: the approvals that they may see, and tool definitions."""

from django.db.models import QuerySet, Value
from django.utils import timezone

from controlplane.tool_versions import to_review
from gateway.mcp.approvals.requests import pending
from gateway.mcp.tables import Approval
from tenants.models import Policy, Tenant
from tenants.roles import Actor, Permission

MOST_COUNTED = 99


def visible(actor: Actor, tenant: Tenant, approvals: QuerySet[Approval]) -> QuerySet[Approval]:
    """Those who may not read the tenant's evidence see only what a policy names them for."""
    if actor.may(Permission.READ_EVIDENCE, tenant.pk):
        return approvals
    policies = Policy.active(tenant).filter(kind="approval").values_list("pk", "spec__approvers")
    return approvals.filter(policy__in=[pk for pk, named in policies if actor.name in map(str.lower, named)])


def waiting_count(actor: Actor, tenant: Tenant) -> int:
    """It stops counting just past MOST_COUNTED."""
    ones = visible(actor, tenant, pending(tenant, timezone.now())).values_list(Value(1))
    if actor.may(Permission.READ_CONFIG, tenant.pk):
        ones = ones.union(to_review(tenant).values_list(Value(1)), all=True)
    return len(ones[: MOST_COUNTED + 1])
