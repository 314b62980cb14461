from django.urls import include, path, re_path
from drf_spectacular.renderers import OpenApiJsonRenderer, OpenApiJsonRenderer2, OpenApiYamlRenderer
from drf_spectacular.views import SpectacularAPIView
from rest_framework.routers import SimpleRouter

from controlplane.api import (
    approvals,
    changes,
    config,
    errors,
    evidence,
    identity,
    keys,
    ledgers,
    members,
    policies,
    tools,
)

router = SimpleRouter(use_regex_path=False)
for prefix, viewset in {
    "backends": config.Backends,
    "models": config.Routes,
    "agents": config.Agents,
    "members": members.Members,
    "agent-keys": keys.AgentKeys,
    "rest-keys": keys.RestKeys,
    "signing-keys": keys.SigningKeys,
    "issuers": identity.Issuers,
    "revocations": identity.Revocations,
    "policies": policies.Policies,
    "ledgers": ledgers.Ledgers,
    "alerts": ledgers.Alerts,
    "approvals": approvals.Approvals,
    "tool-backends": tools.ToolBackends,
    "tool-versions": tools.ToolVersions,
    "changes": changes.Changes,
    "sessions": evidence.Sessions,
    "receipts": evidence.Receipts,
}.items():
    router.register(prefix, viewset, basename=f"api-{prefix}")

schema = SpectacularAPIView.as_view(
    renderer_classes=[OpenApiJsonRenderer2, OpenApiJsonRenderer, OpenApiYamlRenderer]
)

urlpatterns = [
    path("v1/schema/", schema),
    path("v1/tenants/<str:tenant>/", include(router.urls)),
    re_path("", errors.unknown_path),
]
