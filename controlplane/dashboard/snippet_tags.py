"""The snippets, for every page that tells someone how to call."""

from typing import Any

from django import template
from django.template import RequestContext

from controlplane.dashboard.addresses import public_url
from controlplane.snippets import CLIENTS, KEY_VARIABLE, Target
from tenants.models import ModelRoute

register = template.Library()


@register.inclusion_tag("dashboard/start/snippets.html", takes_context=True)
def snippets(context: RequestContext) -> dict[str, Any]:
    tenant = context["tenant"]
    model = ModelRoute.active(tenant).exclude(name__contains="*").order_by("id").first()
    target = Target(public_url(context.request, f"/t/{tenant.slug}"), model.name if model else "MODEL")
    return {
        "snippets": [(name, client, client.write(target)) for name, client in CLIENTS.items()],
        "key_variable": KEY_VARIABLE,
    }
