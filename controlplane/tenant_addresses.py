"""Where a tenant is reached, for its settings page and REST."""

from django.http import HttpRequest

from controlplane.dashboard.addresses import public_url
from tenants.models import Tenant

_PATHS = {
    "models": "/t/{}/v1",
    "mcp": "/t/{}/mcp",
    "token": "/t/{}/v1/token",
    "rest": "/api/v1/tenants/{}/",
    "receipt_keys": "/t/{}/.well-known/receipt-keys.json",
    "token_keys": "/t/{}/.well-known/jwks.json",
}


def addresses_of(request: HttpRequest, tenant: Tenant) -> dict[str, str]:
    return {name: public_url(request, path.format(tenant.slug)) for name, path in _PATHS.items()}
