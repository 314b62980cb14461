"""What operators use most. The first page has every table."""

from typing import Any

from django.apps import apps
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import capfirst

_GROUPS = {
    "Platform": ("tenants", "Tenant User Member Suspension AddressAllowance TenantDeletion"),
    "Evidence": ("gateway", "Session Receipt Ledger Alert"),
    "Configuration": ("tenants", "Backend ModelRoute Agent Policy AgentKey RestKey Issuer Revocation Change"),
}


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    def item(app: str, name: str) -> dict[str, Any]:
        options = apps.get_model(app, name)._meta
        link = reverse(f"admin:{app}_{options.model_name}_changelist")
        title = capfirst(str(options.verbose_name_plural))
        return {"title": title, "link": link, "active": request.path.startswith(link)}

    index = reverse("admin:index")
    return [
        {"items": [{"title": "All tables", "link": index, "active": request.path == index}]},
        *(
            {"title": title, "items": [item(app, name) for name in names.split()]}
            for title, (app, names) in _GROUPS.items()
        ),
    ]
