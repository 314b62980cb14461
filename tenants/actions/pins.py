"""Accepting a tool's new or changed definition, and taking that back."""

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
        label, described = _described(backend, name, digest)
        edit.record("tool pin", label, None, described)


def withdraw_tool(edit: Edit, backend: Backend, name: str, digest: str) -> None:
    """Withdrawing what is not accepted is no change."""
    removed, _ = AcceptedTool.of(edit.tenant).filter(backend=backend, digest=digest).delete()
    if removed:
        label, described = _described(backend, name, digest)
        edit.record("tool pin", label, described, None)


def _described(backend: Backend, name: str, digest: str) -> tuple[str, dict[str, str]]:
    label = f"{backend.name}__{name}"[:280] + f" {digest[:12]}"
    return label, {"backend": backend.name, "tool": name, "digest": digest}
