"""The tenant's own page: its name, addresses and public keys, and the switches that suspend."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import path
from django.utils.http import url_has_allowed_host_and_scheme

from controlplane.config_files.local import export_file
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.downloads import attach
from controlplane.dashboard.forms import Form
from controlplane.dashboard.paging import read_page
from controlplane.tenant_addresses import addresses_of
from tenants.actions.editing import editing
from tenants.actions.suspensions import resume, suspend
from tenants.actions.tenants import rename_tenant
from tenants.models import Agent, SigningKey
from tenants.roles import Permission
from tenants.suspensions import WHOLE_TENANT, Suspension


class NameForm(Form):
    name = forms.CharField(required=False, help_text="Shown to members. Empty shows the slug.")


class Settings(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show(NameForm(initial={"name": self.tenant.name}), self.tenant.name)

    def post(self, request: HttpRequest) -> HttpResponse:
        self.require(Permission.WRITE_CONFIG)
        form, seen, status = NameForm(request.POST), request.POST.get("seen", ""), 400
        if form.is_valid():
            try:
                with editing(self.actor, self.tenant) as edit:
                    if edit.tenant.name != seen:
                        seen, status = edit.tenant.name, 409
                        raise ValidationError(
                            f'Someone has just named it "{edit.tenant}". Save again to replace that.'
                        )
                    rename_tenant(edit, name=form.cleaned_data["name"])
                messages.success(request, "The name was saved.")
                return redirect("settings", self.tenant.slug)
            except ValidationError as error:
                form.show(error)
        return self.show(form, seen, status=status)

    def show(self, form: Form, seen: str, **context: Any) -> HttpResponse:
        page = read_page(self.request, Suspension.of(self.tenant).exclude(agent=WHOLE_TENANT))
        return self.page(
            "dashboard/settings.html",
            form=form,
            seen=seen,
            addresses=addresses_of(self.request, self.tenant),
            signing_keys=SigningKey.of(self.tenant).order_by("purpose", "-id"),
            page=page,
            **context,
        )


class ConfigFile(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        response = HttpResponse(export_file(self.actor, self.tenant).file, content_type="application/yaml")
        return attach(response, f"{self.tenant.slug}.yaml")


class Switch(TenantView):
    """Acts on the agent that the URL names, or else on the tenant, and leads back to where it was pressed."""

    permission = Permission.WRITE_CONFIG

    agent: str

    def fetch(self) -> None:
        super().fetch()
        self.require(self.permission)
        self.agent = self.kwargs.get("name", WHOLE_TENANT)
        # A suspension outlives its agent, and can still be lifted.
        if self.agent and not Suspension.of(self.tenant).filter(agent=self.agent).exists():
            get_object_or_404(Agent.active(self.tenant), name=self.agent)

    @property
    def subject(self) -> str:
        return f'The agent "{self.agent}"' if self.agent else "The tenant"

    def back(self) -> HttpResponse:
        origin = self.request.POST.get("next", "")
        if origin.startswith("/") and origin.isprintable() and url_has_allowed_host_and_scheme(origin, None):
            return redirect(origin)
        return redirect("settings", self.tenant.slug)


class Suspend(Switch):
    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            with editing(self.actor, self.tenant) as edit:
                suspend(edit, agent=self.agent, reason=request.POST.get("reason", "").strip())
        except ValidationError as error:
            messages.error(request, f"Nothing was suspended. {' '.join(error.messages)}")
        else:
            messages.success(request, f"{self.subject} was suspended. Its running calls are being cut.")
        return self.back()


class Resume(Switch):
    def post(self, request: HttpRequest) -> HttpResponse:
        with editing(self.actor, self.tenant) as edit:
            resume(edit, agent=self.agent)
        messages.success(request, f"{self.subject} was resumed.")
        return self.back()


pages = [
    path("", Settings.as_view(), name="settings"),
    path("export/", ConfigFile.as_view(), name="export_config"),
    path("suspend/", Suspend.as_view(), name="suspend_tenant"),
    path("resume/", Resume.as_view(), name="resume_tenant"),
    path("suspend/<str:name>/", Suspend.as_view(), name="suspend_agent"),
    path("resume/<str:name>/", Resume.as_view(), name="resume_agent"),
]
