"""Backends. Their credential can be entered and removed, and never read."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from unfold.widgets import UnfoldAdminPasswordWidget, UnfoldBooleanSwitchWidget

from controlplane.admin.base import ConfigAdmin, Form
from tenants.actions.backends import retire_backend, save_backend
from tenants.actions.editing import Edit, refuse_if_taken
from tenants.models import Backend


class BackendForm(Form):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=UnfoldAdminPasswordWidget(attrs={"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Empty keeps a stored key.",
    )
    remove_api_key = forms.BooleanField(
        label="Remove the stored key", required=False, widget=UnfoldBooleanSwitchWidget
    )


class BackendAdmin(ConfigAdmin):
    removal = "The backend is retired and its key is erased. Receipts that name it stay valid."
    identity = ("tenant", "name")
    form = BackendForm
    fields = ("tenant", "name", "kind", "url", "key_stored", "api_key", "remove_api_key")
    add_fieldsets = [(None, {"fields": ("tenant", "name", "kind", "url", "api_key")})]
    readonly_fields = ("key_stored",)
    list_display = ("name", "tenant", "kind", "url", "key_stored")
    list_filter = ("tenant", "kind")
    search_fields = ("name", "url")

    @admin.display(boolean=True)
    def key_stored(self, backend: Backend) -> bool:
        return backend.has_api_key

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Backend:
        draft: Backend = form.instance
        if draft.pk is None:
            refuse_if_taken(Backend.active(edit.tenant).filter(name=draft.name), "name")
        api_key = form.cleaned_data["api_key"] or None
        if form.cleaned_data["remove_api_key"]:
            if api_key:
                raise ValidationError({"api_key": "Enter a new key or remove the stored one, not both."})
            api_key = ""
        return save_backend(edit, name=draft.name, kind=draft.kind, url=draft.url, api_key=api_key)

    def remove(self, edit: Edit, obj: Backend) -> None:
        retire_backend(edit, obj)
