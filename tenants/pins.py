"""The tool definitions that a tenant's admins have accepted. Write them only through tenants.actions."""

from collections import defaultdict

from django.db import models
from django.utils import timezone

from tenants.scoping import TenantScoped


class AcceptedTool(TenantScoped):
    """One exact definition of one tool."""

    tenant = models.ForeignKey("tenants.Tenant", models.PROTECT, related_name="+")
    backend = models.ForeignKey("tenants.Backend", models.PROTECT, related_name="+", db_index=False)
    name = models.CharField(max_length=256)
    digest = models.CharField(max_length=64, help_text="Of the whole definition, its name included.")
    by = models.CharField(max_length=300)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["backend", "digest"], name="tool_accepted_once")]

    def __str__(self) -> str:
        return self.name


def accepted_digests(tenant_id: int) -> defaultdict[int, set[str]]:
    """By the id of their backend."""
    digests: defaultdict[int, set[str]] = defaultdict(set)
    for backend_id, digest in AcceptedTool.of(tenant_id).values_list("backend", "digest"):
        digests[backend_id].add(digest)
    return digests
