from django.urls import URLPattern, URLResolver, include, path

from controlplane.accounts import members
from controlplane.dashboard import (
    approvals,
    consent,
    content_log,
    receipts,
    sessions,
    start,
    tenant_settings,
    tools,
    views,
    webhooks,
)
from controlplane.dashboard.configuration import urls as configuration_urls
from controlplane.dashboard.policies import views as policies
from controlplane.usage import pages as usage

session_pages = [
    path("", sessions.SessionDetail.as_view(), name="session"),
    path("close/", sessions.CloseSession.as_view(), name="close_session"),
    path("stop/", sessions.StopSession.as_view(), name="stop_session"),
    path("receipt/", sessions.ReceiptFile.as_view(), name="receipt"),
    path("bundle/", sessions.BundleFile.as_view(), name="bundle"),
    path("content/<str:digest>/", sessions.PieceFile.as_view(), name="piece"),
]
tenant_pages: list[URLPattern | URLResolver] = [
    path("", views.TenantHome.as_view(), name="tenant"),
    path("", include(usage.pages)),
    path("start/", start.StartPage.as_view(), name="start"),
    path("sessions/", sessions.SessionList.as_view(), name="sessions"),
    path("sessions/<uuid:id>/", include(session_pages)),
    path("approvals/", include(approvals.pages)),
    path("", include(configuration_urls.pages)),
    path("backends/<str:backend>/consent/", include(consent.pages)),
    path("members/", include(members.pages)),
    path("tools/", include(tools.pages)),
    path("webhooks/", include(webhooks.pages)),
    path("policies/", include(policies.pages)),
    path("settings/", include(tenant_settings.pages)),
    path("receipts/", include(receipts.pages)),
    path("content-reads/", content_log.ContentLog.as_view(), name="content_reads"),
    path("receipt-keys/", receipts.KeysFile.as_view(), name="receipt_keys"),
]
urlpatterns = [
    path("", views.home, name="home"),
    path("tenants/<slug:tenant>/", include(tenant_pages)),
]
