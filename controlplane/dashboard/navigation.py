"""The sections of a tenant's dashboard, and who is shown each."""

from typing import NamedTuple

from tenants.models import Tenant
from tenants.roles import Actor, Permission


class Section(NamedTuple):
    label: str
    # Below the tenant's own address. Its icon has the same name.
    path: str
    permission: Permission = Permission.READ_CONFIG


class Link(NamedTuple):
    label: str
    name: str
    url: str
    is_current: bool


GROUPS = {
    "": [
        Section("Overview", "overview", Permission.SEE_OWN_USE),
        Section("Sessions", "sessions", Permission.SEE_OWN_USE),
        Section("Inbox", "approvals", Permission.SEE_OWN_USE),
        Section("Receipts", "receipts", Permission.READ_EVIDENCE),
        Section("Usage", "usage", Permission.SEE_OWN_USE),
        Section("Budgets", "budgets"),
    ],
    "Configure": [
        Section("Agents", "agents"),
        Section("Models", "models"),
        Section("Backends", "backends"),
        Section("Tools", "tools"),
        Section("Policies", "policies"),
        Section("Webhooks", "webhooks"),
    ],
    "Access": [
        Section("Keys", "keys", Permission.SEE_OWN_USE),
        Section("Members", "members"),
        Section("Issuers", "issuers"),
        Section("Revocations", "revocations"),
    ],
    "Tenant": [
        Section("Change log", "changes"),
        Section("Content log", "content-reads", Permission.READ_EVIDENCE),
        Section("Settings", "settings"),
    ],
}


def navigation(path: str, tenant: Tenant, actor: Actor) -> list[tuple[str, list[Link]]]:
    def link(section: Section) -> Link:
        url = f"/tenants/{tenant.slug}/{section.path}/"
        return Link(section.label, section.path, url, path.startswith(url))

    groups = [
        (title, [link(section) for section in sections if actor.may(section.permission, tenant.pk)])
        for title, sections in GROUPS.items()
    ]
    return [(title, links) for title, links in groups if links]
