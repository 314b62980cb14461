"""Tool backends and the versions of their tools, as pages and REST show them."""

from django.db.models import (
    Case,
    Exists,
    F,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    TextChoices,
    TextField,
    Value,
    When,
)

from gateway.mcp.tables import ToolList, ToolVersion
from tenants.actions.editing import editing
from tenants.actions.pins import accept_tool, withdraw_tool
from tenants.models import TOOL_KINDS, Backend, Tenant
from tenants.pins import AcceptedTool
from tenants.roles import Actor


class Status(TextChoices):
    BASELINE = "baseline"
    NEW = "new"
    CHANGED = "changed"
    ACCEPTED = "accepted"


UNACCEPTED = (Status.NEW, Status.CHANGED)


def tool_backends(tenant: Tenant) -> QuerySet[Backend]:
    """With `listed_at`, which is None until some agent has listed its tools."""
    listed_at = ToolList.unscoped.filter(backend=OuterRef("pk")).values("listed_at")
    backends = Backend.active(tenant).filter(kind__in=TOOL_KINDS).select_related("health")
    return backends.annotate(listed_at=Subquery(listed_at))


def tool_versions(tenant: Tenant) -> QuerySet[ToolVersion]:
    """With `status`, and with `is_listed` for those in their backend's latest list."""
    accepted = AcceptedTool.unscoped.filter(backend=OuterRef("backend"), digest=OuterRef("digest"))
    listed = ToolList.unscoped.filter(backend=OuterRef("backend"), listed_at__lte=OuterRef("last_seen"))
    versions = ToolVersion.of(tenant).filter(backend__retired_at=None, backend__kind__in=TOOL_KINDS)
    return versions.annotate(
        status=Case(
            When(Exists(accepted), then=Value(Status.ACCEPTED.value)),
            default=F("origin"),
            output_field=TextField(),
        ),
        is_listed=Exists(listed),
    )


def to_review(tenant: Tenant) -> QuerySet[ToolVersion]:
    """What is in a latest list and needs an admin: changed tools, and new ones where tools are pinned."""
    accepted = AcceptedTool.unscoped.filter(backend=OuterRef("backend"), digest=OuterRef("digest"))
    # Reached from each backend, so that no baseline and no past version is read.
    return ToolVersion.unscoped.filter(
        Q(origin=Status.CHANGED) | Q(backend__settings__pin_tools=True),
        ~Exists(accepted),
        backend__tenant=tenant,
        backend__retired_at=None,
        backend__kind__in=TOOL_KINDS,
        origin__in=UNACCEPTED,
        last_seen__gte=F("backend__tool_list__listed_at"),
    )


def accept(actor: Actor, tenant: Tenant, versions: QuerySet[ToolVersion]) -> int:
    """Accept those of them that need it, and count them."""
    with editing(actor, tenant) as edit:
        waiting = versions.exclude(origin=ToolVersion.Origin.BASELINE).defer("definition")
        for version in waiting.select_related("backend").order_by("pk"):
            accept_tool(edit, version.backend, version.name, version.digest)
        return len(edit.changes)


def withdraw(actor: Actor, tenant: Tenant, versions: QuerySet[ToolVersion]) -> int:
    """Take back the acceptance of those that have one, and count them."""
    with editing(actor, tenant) as edit:
        for version in versions.defer("definition").select_related("backend").order_by("pk"):
            withdraw_tool(edit, version.backend, version.name, version.digest)
        return len(edit.changes)
