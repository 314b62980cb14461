"""Accepting a tool's new or changed definition."""

from tenants.actions.editing import Edit
from tenants.models import Backend
from tenants.pins import AcceptedTool


def accept_tool(edit: Edit, backend: Backend, name: str, digest: str) -> None:
    """Accepting it again is no change."""
    if backend.tenant_id != edit.tenant.pk:
        raise ValueError("This backend belongs to another tenant.")
    _, is_new = AcceptedTool.unscoped.get_or_create(
        tenant=edit.tenant, backend=backend, digest=digest, defaults={"name": name, "by": edit.actor.name}
    )
    if is_new:
        described = {"backend": backend.name, "tool": name, "digest": digest}
        edit.record("tool pin", f"{backend.name}__{name}"[:280] + f" {digest[:12]}", None, described)
