from django.urls import include, path, re_path
from rest_framework.routers import SimpleRouter

from controlplane.api import (
    approvals,
    archives,
    changes,
    config,
    content_reads,
    errors,
    evidence,
    identity,
    keys,
    ledgers,
    members,
    policies,
    tenant,
    tools,
    usage,
    webhooks,
)
from controlplane.api.config_file import ConfigFile
from controlplane.api.document import SchemaView
from controlplane.api.policy_trials import PolicyTemplates, PolicyTrials
from controlplane.api.reference.page import reference

router = SimpleRouter(use_regex_path=False)
for prefix, viewset in {
    "backends": config.Backends,
    "models": config.Routes,
    "agents": config.Agents,
    "members": members.Members,
    "invitations": members.Invitations,
    "agent-keys": keys.AgentKeys,
    "rest-keys": keys.RestKeys,
    "signing-keys": keys.SigningKeys,
    "issuers": identity.Issuers,
    "revocations": identity.Revocations,
    "suspensions": tenant.Suspensions,
    "policies": policies.Policies,
    "ledgers": ledgers.Ledgers,
    "alerts": ledgers.Alerts,
    "usage": usage.Usage,
    "backend-health": usage.BackendHealths,
    "approvals": approvals.Approvals,
    "tool-backends": tools.ToolBackends,
    "tool-versions": tools.ToolVersions,
    "webhooks": webhooks.Webhooks,
    "webhook-deliveries": webhooks.Deliveries,
    "changes": changes.Changes,
    "sessions": evidence.Sessions,
    "receipts": evidence.Receipts,
    "archives": archives.Archives,
    "content-reads": content_reads.ContentReads,
}.items():
    router.register(prefix, viewset, basename=f"api-{prefix}")

urlpatterns = [
    path("v1/schema/", SchemaView.as_view(), name="api-schema"),
    path("v1/docs/", reference, name="api-docs"),
    path("v1/tenants/<str:tenant>/config/", ConfigFile.as_view({"get": "export"}), name="api-config"),
    path(
        "v1/tenants/<str:tenant>/config/apply/",
        ConfigFile.as_view({"post": "apply"}),
        name="api-config-apply",
    ),
    path(
        "v1/tenants/<str:tenant>/",
        tenant.TheTenant.as_view({"get": "retrieve", "patch": "partial_update"}),
        name="api-tenant",
    ),
    path(
        "v1/tenants/<str:tenant>/policy-trials/",
        PolicyTrials.as_view({"post": "run"}),
        name="api-policy-trials",
    ),
    path(
        "v1/tenants/<str:tenant>/policy-templates/",
        PolicyTemplates.as_view({"get": "read"}),
        name="api-policy-templates",
    ),
    path("v1/tenants/<str:tenant>/", include(router.urls)),
    re_path("", errors.unknown_path, name="api-unknown"),
]
