"""Backends. Their credential can be entered and removed, and never read."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminPasswordWidget, UnfoldBooleanSwitchWidget

from controlplane.admin.base import ConfigAdmin, Form
from controlplane.admin.spec_fields import by_form_field, form_fields
from tenants.actions.backends import SETTINGS, read_settings, retire_backend, save_backend
from tenants.actions.editing import Edit
from tenants.models import TOOL_KINDS, Backend
from tenants.policies.reading import InvalidSpec, read_written
from tenants.policies.shapes import given_fields
from tenants.tool_settings import ToolSettings


class _BackendForm(Form):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=UnfoldAdminPasswordWidget(attrs={"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Empty keeps a stored key.",
    )
    remove_api_key = forms.BooleanField(
        label="Remove the stored key", required=False, widget=UnfoldBooleanSwitchWidget
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.update({"auth": None} | given_fields(self.instance.tool_settings()))


BackendForm = type("BackendForm", (_BackendForm,), dict(form_fields(ToolSettings)))


class BackendAdmin(ConfigAdmin):
    removal = "The backend is retired and its key is erased. Receipts that name it stay valid."
    identity = ("tenant", "name")
    form = BackendForm
    readonly_fields = ("key_stored",)
    list_display = ("name", "tenant", "kind", "url", "key_stored")
    list_filter = ("tenant", "kind")
    search_fields = ("name", "url")

    @admin.display(boolean=True)
    def key_stored(self, backend: Backend) -> bool:
        return backend.has_api_key

    def get_fieldsets(self, request: HttpRequest, obj: Backend | None = None) -> list[Any]:
        key = ("key_stored", "api_key", "remove_api_key") if obj else ("api_key",)
        common = (None, {"fields": ("tenant", "name", "kind", "url", *key)})
        if obj and obj.kind not in TOOL_KINDS:
            return [common]
        return [common, ("For a tool backend", {"fields": SETTINGS})]

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Backend:
        draft: Backend = form.instance
        api_key = form.cleaned_data["api_key"] or None
        if form.cleaned_data["remove_api_key"]:
            if api_key:
                raise ValidationError({"api_key": "Enter a new key or remove the stored one, not both."})
            api_key = ""
        try:
            entered = read_written(ToolSettings, {name: form.cleaned_data[name] for name in SETTINGS})
            # The form holds the defaults whatever the kind, so only other values can be out of place.
            settings = read_settings(draft.kind, given_fields(entered))
        except InvalidSpec as error:
            raise by_form_field(error) from None
        return save_backend(
            edit, name=draft.name, kind=draft.kind, url=draft.url, api_key=api_key, settings=settings
        )

    def remove(self, edit: Edit, obj: Backend) -> None:
        retire_backend(edit, obj)
