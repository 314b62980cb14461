"""Tells templates what is suspended, in one query for the whole page."""

from django import template
from django.template import RequestContext

from tenants.suspensions import WHOLE_TENANT, Suspension

register = template.Library()
_KEPT = "countersign.suspensions"


@register.simple_tag(takes_context=True)
def suspension_of(context: RequestContext, agent: str = WHOLE_TENANT) -> Suspension | None:
    """Of the agent with this name, or else of the page's tenant."""
    kept, tenant = context.request.META, context.get("tenant")
    if _KEPT not in kept:
        kept[_KEPT] = {each.agent: each for each in Suspension.of(tenant)} if tenant else {}
    found: Suspension | None = kept[_KEPT].get(agent)
    return found
