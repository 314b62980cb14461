"""All that people use. Agents' routes, under /t/, never reach Django's views."""

from django.urls import include, path

from controlplane.admin.site import site
from controlplane.dashboard import errors

urlpatterns = [
    path("", include("controlplane.accounts.urls")),
    path("", include("controlplane.dashboard.urls")),
    path("admin/", site.urls),
    path("api/", include("controlplane.api.urls")),
]

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler429 = errors.too_many_requests
handler500 = errors.server_error
