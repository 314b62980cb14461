"""The schema as pages: an overview, and one for each resource. Like the schema, they need no sign-in."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from controlplane.api.reference.operations import resources
from controlplane.dashboard.addresses import public_url


@require_safe
def reference(request: HttpRequest) -> HttpResponse:
    name, origin = request.GET.get("resource", ""), public_url(request, "/").rstrip("/")
    resource = resources().get(name)
    is_missing = bool(name and not resource)
    context = {
        "resources": resources().values(),
        "resource": resource,
        "is_missing": is_missing,
        "origin": origin,
        "first_call": resources()["agents"].operations[0].curl(origin),
        "operations": resource and [(operation, operation.curl(origin)) for operation in resource.operations],
    }
    page = "api/resource.html" if resource else "api/overview.html"
    return render(request, page, context, status=404 if is_missing else 200)
