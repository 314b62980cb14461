"""Tenants, and what only operators see or set for them."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse

from controlplane.accounts.actors import operator_actor
from controlplane.admin.base import BaseAdmin, ConfigAdmin, Form
from tenants.actions.editing import Edit, editing, refuse_if_taken
from tenants.actions.tenants import allow_address, create_tenant, remove_allowance, rename_tenant
from tenants.models import AddressAllowance, Change, Tenant


class TenantAdmin(BaseAdmin):
    can_add = can_change = True
    identity = ("slug",)
    fields = ("slug", "name", "config_version", "created_at")
    add_fieldsets = [(None, {"fields": ("slug", "name")})]
    readonly_fields = ("config_version", "created_at")
    list_display = ("slug", "name", "config_version", "created_at")
    search_fields = ("slug", "name")

    def view_on_site(self, tenant: Tenant) -> str:
        return reverse("sessions", args=[tenant.slug])

    def write(self, request: HttpRequest, form: Form, formsets: list[Any]) -> Tenant:
        tenant: Tenant = form.instance
        if tenant.pk is None:
            return create_tenant(operator_actor(request), slug=tenant.slug, name=tenant.name)
        with editing(operator_actor(request), tenant) as edit:
            rename_tenant(edit, name=tenant.name)
        return tenant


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


class ChangeAdmin(BaseAdmin):
    fields = ("time", "tenant", "version", "actor", "kind", "name", "before", "after", "secret_changed")
    list_display = ("summary", "tenant", "version", "actor", "time")
    list_filter = ("tenant", "kind")
    search_fields = ("name", "actor")

    @admin.display(description="change")
    def summary(self, change: Change) -> str:
        return str(change)
