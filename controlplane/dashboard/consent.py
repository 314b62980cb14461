"""Connecting a tool backend by an admin's consent."""

from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import path, reverse
from django.views.decorators.http import require_safe

from controlplane.dashboard.addresses import public_url
from controlplane.dashboard.base import TenantView
from gateway.mcp.credentials import consent
from gateway.mcp.credentials.errors import NoCredential
from gateway.mcp.credentials.registration import client_metadata
from gateway.mcp.tables import BackendGrant
from tenants.roles import Permission
from tenants.snapshot import Backend, Snapshot, load_snapshot


class _ConsentView(TenantView):
    permission = Permission.WRITE_CONFIG

    snapshot: Snapshot
    backend: Backend

    def fetch(self) -> None:
        super().fetch()
        self.snapshot = load_snapshot(self.tenant)
        backend = self.snapshot.backends.get(self.kwargs["backend"])
        if backend is None or backend.settings.auth.kind != "consent":
            raise Http404
        self.backend = backend

    def url_of(self, page: str) -> str:
        return public_url(self.request, reverse(page, kwargs=self.kwargs))

    def show(self, **context: Any) -> HttpResponse:
        grants = BackendGrant.of(self.tenant).filter(auth_version=self.backend.auth_version)
        return self.page(
            "dashboard/consent.html",
            name=self.backend.name,
            grant=grants.filter(backend=self.backend.id).first(),
            redirect_uri=self.url_of("consent_callback"),
            **context,
        )

    def back(self) -> HttpResponse:
        return redirect(reverse("consent", kwargs=self.kwargs))

    def failed(self, failure: NoCredential) -> HttpResponse:
        messages.error(self.request, f"{self.backend.name} was not connected: {failure}.")
        return self.back()


class Consent(_ConsentView):
    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show()

    def post(self, request: HttpRequest) -> HttpResponse:
        urls = self.url_of("consent_callback"), self.url_of("consent_client")
        try:
            url = consent.begin(self.actor, self.snapshot, self.backend, *urls)
        except NoCredential as failure:
            return self.failed(failure)
        # A link, since the backend may have chosen this host, and a form may lead only to this site.
        return self.show(onward=url, host=urlsplit(url).netloc)


class Callback(_ConsentView):
    """Each backend has its own, so that one server's answer cannot pass for another's."""

    def get(self, request: HttpRequest) -> HttpResponse:
        answer = {name: request.GET.get(name, "") for name in request.GET}
        try:
            consent.finish(self.actor, self.tenant, self.snapshot, self.backend, answer)
        except NoCredential as failure:
            return self.failed(failure)
        messages.success(request, f"{self.backend.name} is connected.")
        return self.back()


class Disconnect(_ConsentView):
    def post(self, request: HttpRequest) -> HttpResponse:
        consent.disconnect(self.actor, self.tenant, self.backend.id)
        messages.success(request, f"{self.backend.name} is disconnected, and its tokens are erased.")
        return self.back()


@require_safe
def client_document(request: HttpRequest, **names: str) -> HttpResponse:
    """Public, so it answers alike for any names."""
    redirect_uri = public_url(request, reverse("consent_callback", kwargs=names))
    own_url = public_url(request, reverse("consent_client", kwargs=names))
    return JsonResponse({"client_id": own_url, **client_metadata(names["tenant"], redirect_uri)})


pages = [
    path("", Consent.as_view(), name="consent"),
    path("callback/", Callback.as_view(), name="consent_callback"),
    path("disconnect/", Disconnect.as_view(), name="consent_disconnect"),
    path("client.json", client_document, name="consent_client"),
]
