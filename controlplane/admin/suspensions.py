"""Suspensions, and the record of deleted tenants."""

import json
from typing import Any

from django import forms
from django.contrib import admin
from unfold.widgets import UnfoldAdminTextInputWidget

from controlplane.admin.base import BaseAdmin, ConfigAdmin, Form
from tenants.actions.editing import Edit
from tenants.actions.suspensions import resume, suspend
from tenants.suspensions import Suspension, TenantDeletion


class SuspensionForm(Form):
    # Not the model's field, which would refuse to take over a suspension that the tenant made.
    agent_name = forms.CharField(
        label="Agent",
        required=False,
        widget=UnfoldAdminTextInputWidget,
        help_text="An agent's name. Empty for the whole tenant.",
    )


class SuspensionAdmin(ConfigAdmin):
    can_change = False
    removal = "Calls pass again at once, with the same keys."
    form = SuspensionForm
    fields = ("tenant", "agent", "reason", "by", "by_operator", "created_at")
    add_fieldsets = [
        (
            None,
            {
                "fields": ("tenant", "agent_name", "reason"),
                "description": "Running calls are cut and new ones refused. Only an operator can lift it.",
            },
        )
    ]
    readonly_fields = ("by", "by_operator", "created_at")
    list_display = ("__str__", "tenant", "reason", "by", "by_operator", "created_at")

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Suspension:
        return suspend(edit, agent=form.cleaned_data["agent_name"], reason=form.instance.reason)

    def remove(self, edit: Edit, obj: Suspension) -> None:
        resume(edit, agent=obj.agent)


class DeletionAdmin(BaseAdmin):
    list_display = ("slug", "name", "by", "requested_at", "finished_at", "rows_removed")
    fields = readonly_fields = (*list_display, "public_keys")
    search_fields = ("slug", "name")

    @admin.display(description="receipt keys")
    def public_keys(self, deletion: TenantDeletion) -> str:
        return json.dumps(deletion.receipt_keys)
