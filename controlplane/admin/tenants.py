"""Tenants, and what only operators see or set for them."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.options import Action, ActionLocation
from django.core.exceptions import ValidationError
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import Http404, HttpRequest
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.html import format_html

from controlplane.accounts.actors import operator_actor
from controlplane.admin.base import BaseAdmin, ConfigAdmin, Form
from controlplane.admin.endless import EndlessAdmin
from tenants.actions.editing import Edit, editing, refuse_if_taken
from tenants.actions.suspensions import resume, suspend
from tenants.actions.tenants import (
    allow_address,
    create_tenant,
    delete_tenant,
    remove_allowance,
    rename_tenant,
)
from tenants.models import AddressAllowance, Change, Tenant
from tenants.suspensions import WHOLE_TENANT, Suspension


class TenantAdmin(BaseAdmin):
    can_add = can_change = True
    identity = ("slug",)
    removal = "The tenant and all of its evidence are erased."
    fields = ("slug", "name", "suspension", "config_version", "created_at")
    add_fieldsets = [(None, {"fields": ("slug", "name")})]
    readonly_fields = ("suspension", "config_version", "created_at")
    list_display = ("slug", "name", "status", "config_version", "created_at")
    search_fields = ("slug", "name")
    actions = ("suspend_selected", "resume_selected")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tenant]:
        whole = Suspension.unscoped.filter(tenant=OuterRef("pk"), agent=WHOLE_TENANT)
        tenants: QuerySet[Tenant] = super().get_queryset(request)
        return tenants.annotate(suspension_id=Subquery(whole.values("pk")))

    def get_actions(
        self, request: HttpRequest, action_location: ActionLocation = ActionLocation.CHANGE_LIST
    ) -> dict[str, Action]:
        actions = super().get_actions(request, action_location)
        # Each deletion takes its tenant's slug.
        actions.pop("delete_selected", None)
        return actions

    def status(self, tenant: Any) -> str:
        return "Suspended" if tenant.suspension_id else "Active"

    def suspension(self, tenant: Any) -> str:
        if tenant.suspension_id:
            url, verb = reverse("admin:tenants_suspension_delete", args=[tenant.suspension_id]), "Resume"
        else:
            url, verb = f"{reverse('admin:tenants_suspension_add')}?tenant={tenant.pk}", "Suspend"
        return format_html('{}. <a class="underline" href="{}">{} it</a>', self.status(tenant), url, verb)

    @admin.action(description="Suspend the selected tenants", permissions=["change"])
    def suspend_selected(self, request: HttpRequest, tenants: QuerySet[Tenant]) -> None:
        _switch(request, tenants, suspend, "suspended")

    @admin.action(description="Resume the selected tenants", permissions=["change"])
    def resume_selected(self, request: HttpRequest, tenants: QuerySet[Tenant]) -> None:
        _switch(request, tenants, resume, "resumed")

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        if (tenant := self.get_object(request, object_id)) is None:
            raise Http404
        context = {"title": f"Delete {tenant}", "opts": self.opts, "object": tenant}
        if request.method == "POST":
            try:
                typed = request.POST.get("slug", "").strip()
                delete_tenant(operator_actor(request), tenant, confirmation=typed)
            except ValidationError as error:
                context["problem"] = " ".join(error.messages)
            else:
                messages.success(request, f'The tenant "{tenant}" was deleted. Its rows are being removed.')
                return redirect("admin:tenants_tenantdeletion_changelist")
        context |= self.admin_site.each_context(request)
        return TemplateResponse(request, "admin/delete_tenant.html", context)

    def view_on_site(self, tenant: Tenant) -> str:
        return reverse("sessions", args=[tenant.slug])

    def write(self, request: HttpRequest, form: Form, formsets: list[Any]) -> Tenant:
        tenant: Tenant = form.instance
        if tenant.pk is None:
            return create_tenant(operator_actor(request), slug=tenant.slug, name=tenant.name)
        with editing(operator_actor(request), tenant) as edit:
            rename_tenant(edit, name=tenant.name)
        return tenant


def _switch(
    request: HttpRequest, tenants: QuerySet[Tenant], action: Callable[..., object], done: str
) -> None:
    # Tenants are locked in the order of their ids.
    chosen = list(tenants.order_by("pk"))
    for tenant in chosen:
        with editing(operator_actor(request), tenant) as edit:
            action(edit, agent=WHOLE_TENANT)
    messages.success(request, f"{len(chosen)} {'tenant was' if len(chosen) == 1 else 'tenants were'} {done}.")


class AllowanceAdmin(ConfigAdmin):
    can_change = False
    removal = "The tenant's backends can no longer reach this host and port, if its address is private."
    fields = ("tenant", "host", "port")
    list_display = ("host", "port", "tenant", "created_at")
    search_fields = ("host",)

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> AddressAllowance:
        allowance = allow_address(edit, host=form.instance.host, port=form.instance.port)
        if not edit.changes:
            # Another spelling of a host that is already allowed.
            refuse_if_taken(AddressAllowance.of(edit.tenant).filter(pk=allowance.pk), "host")
        return allowance

    def remove(self, edit: Edit, obj: AddressAllowance) -> None:
        remove_allowance(edit, obj)


class SigningKeyAdmin(BaseAdmin):
    fields = ("kid", "tenant", "purpose", "public_key", "created_at", "retired_at")
    readonly_fields = fields
    list_display = ("kid", "tenant", "purpose", "created_at", "retired_at")
    list_filter = ("tenant", "purpose")
    search_fields = ("kid",)


class ChangeAdmin(EndlessAdmin):
    fields = ("time", "tenant", "version", "actor", "kind", "name", "before", "after", "secret_changed")
    list_display = ("summary", "tenant", "version", "actor", "time")
    list_filter = ("tenant",)
    search_fields = ("kind", "name", "actor")

    @admin.display(description="change")
    def summary(self, change: Change) -> str:
        return str(change)
