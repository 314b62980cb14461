"""The gateway's routes, the busiest first."""

from typing import Any

from django.urls import path, re_path

from gateway.consumers import (
    agent,
    budgets,
    introspection,
    keys,
    mcp,
    models,
    operations,
    resource_metadata,
    revocations,
    sessions,
    tokens,
    tools,
)
from gateway.http.consumer import GatewayConsumer
from tenants.models import SigningKey


def _route(pattern: str, consumer: type[GatewayConsumer], **fixed: str) -> Any:
    application: Any = consumer.as_asgi()
    return path(pattern, application, fixed)


mcp_route: Any = mcp.McpConsumer.as_asgi()
unknown_route: Any = agent.UnknownRouteConsumer.as_asgi()

http_routes = [
    _route("t/<slug:tenant>/v1/chat/completions", models.ChatConsumer),
    re_path(r"^t/(?P<tenant>[-\w]+)(?:/v1)?/mcp(?:/(?P<backend>[^/]+))?/?\Z", mcp_route),
    _route("t/<slug:tenant>/v1/models", models.ModelListConsumer),
    _route("t/<slug:tenant>/v1/models/<path:model>", models.ModelConsumer),
    _route("t/<slug:tenant>/v1/tools/check", tools.CheckConsumer),
    _route("t/<slug:tenant>/v1/budgets", budgets.BudgetsConsumer),
    _route("t/<slug:tenant>/v1/sessions/<name>/close", sessions.CloseConsumer),
    _route("t/<slug:tenant>/v1/sessions/<name>/bundle", sessions.BundleConsumer),
    _route("t/<slug:tenant>/v1/token", tokens.TokenConsumer),
    _route("t/<slug:tenant>/v1/revoke", revocations.HolderRevocationConsumer),
    _route("t/<slug:tenant>/v1/introspect", introspection.IntrospectionConsumer),
    _route("t/<slug:tenant>/admin/v1/revocations", revocations.OperatorRevocationConsumer),
    _route(
        "t/<slug:tenant>/.well-known/receipt-keys.json",
        keys.PublicKeysConsumer,
        purpose=SigningKey.Purpose.RECEIPT,
    ),
    _route(
        "t/<slug:tenant>/.well-known/jwks.json", keys.PublicKeysConsumer, purpose=SigningKey.Purpose.TOKEN
    ),
    _route(
        ".well-known/oauth-protected-resource/<path:resource>", resource_metadata.ResourceMetadataConsumer
    ),
    _route("livez", operations.LivenessConsumer),
    _route("readyz", operations.ReadinessConsumer),
    _route("health", operations.ReadinessConsumer),
    _route("metrics", operations.MetricsConsumer),
    re_path(r"^(?:t|v1)/", unknown_route),
]
