import re

from django.urls import URLPattern, URLResolver, include, path, register_converter
from django.urls.converters import PathConverter

from controlplane.dashboard import pickers
from controlplane.dashboard.configuration import (
    agents,
    backends,
    changes,
    issuers,
    issuing,
    keys,
    revocations,
    routes,
)


class ModelName(PathConverter):
    """A browser would resolve the dots in a/../b, so they become a character that no name can hold."""

    def to_url(self, value: str) -> str:
        return re.sub(r"(?<![^/])\.\.?(?![^/])", lambda dots: "·" * len(dots[0]), value)

    def to_python(self, value: str) -> str:
        return value.replace("·", ".")


register_converter(ModelName, "model_name")

# The name comes first, as in a backend's consent pages, which edit/consent/ would otherwise be taken for.
backend_pages = [
    path("", backends.BackendList.as_view(), name="backends"),
    path("new/", backends.BackendEditor.as_view(), name="new_backend"),
    path("<str:name>/edit/", backends.BackendEditor.as_view(), name="backend"),
    path("<str:name>/test/", backends.BackendTrial.as_view(), name="test_backend"),
    path("<str:name>/remove/", backends.BackendRemoval.as_view(), name="remove_backend"),
]
model_pages = [
    path("", routes.RouteList.as_view(), name="models"),
    path("new/", routes.RouteEditor.as_view(), name="new_model"),
    path("prices/", routes.CataloguePrices.as_view(), name="catalogue_prices"),
    path("edit/<model_name:name>/", routes.RouteEditor.as_view(), name="model"),
    path("remove/<model_name:name>/", routes.RouteRemoval.as_view(), name="remove_model"),
]
agent_pages = [
    path("", agents.AgentList.as_view(), name="agents"),
    path("new/", agents.AgentEditor.as_view(), name="new_agent"),
    path("edit/<str:name>/", agents.AgentEditor.as_view(), name="agent"),
    path("remove/<str:name>/", agents.AgentRemoval.as_view(), name="remove_agent"),
]
key_pages = [
    path("", keys.AgentKeyList.as_view(), name="keys"),
    path("new/", issuing.NewAgentKey.as_view(), name="new_key"),
    path("rotate/<int:name>/", issuing.Rotation.as_view(), name="rotate_key"),
    path("remove/<int:name>/", keys.AgentKeyRemoval.as_view(), name="remove_key"),
    path("rest/", keys.RestKeyList.as_view(), name="rest_keys"),
    path("rest/new/", issuing.NewRestKey.as_view(), name="new_rest_key"),
    path("rest/remove/<int:name>/", keys.RestKeyRemoval.as_view(), name="remove_rest_key"),
    path("mine/", keys.MyKeyList.as_view(), name="my_keys"),
    path("mine/new/", issuing.NewPersonalKey.as_view(), name="new_my_key"),
    path("mine/remove/<int:name>/", keys.MyKeyRemoval.as_view(), name="remove_my_key"),
]
issuer_pages = [
    path("", issuers.IssuerList.as_view(), name="issuers"),
    path("new/", issuers.IssuerEditor.as_view(), name="new_issuer"),
    path("edit/<str:name>/", issuers.IssuerEditor.as_view(), name="issuer"),
    path("remove/<str:name>/", issuers.IssuerRemoval.as_view(), name="remove_issuer"),
]
revocation_pages = [
    path("", revocations.RevocationList.as_view(), name="revocations"),
    path("new/", revocations.NewRevocation.as_view(), name="new_revocation"),
    path("receipt/<int:name>/", revocations.RevocationReceipt.as_view(), name="revocation_receipt"),
]
pages: list[URLPattern | URLResolver] = [
    path("backends/", include(backend_pages)),
    path("models/", include(model_pages)),
    path("agents/", include(agent_pages)),
    path("keys/", include(key_pages)),
    path("issuers/", include(issuer_pages)),
    path("revocations/", include(revocation_pages)),
    path("changes/", changes.ChangeList.as_view(), name="changes"),
    path("changes/<int:id>/", changes.ChangePage.as_view(), name="change"),
    path("suggestions/", pickers.Suggestions.as_view(), name="suggestions"),
]
