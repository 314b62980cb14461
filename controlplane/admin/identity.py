"""Issuers and revocations."""

import json
from typing import Any

from django import forms
from unfold.widgets import (
    UnfoldAdminCheckboxSelectMultipleWidget,
    UnfoldAdminSelectWidget,
    UnfoldAdminTextInputWidget,
)

from controlplane.admin import choices
from controlplane.admin.base import ConfigAdmin, Form
from controlplane.admin.endless import EndlessAdmin
from controlplane.admin.keys import ScopesField
from gateway.identity.revocations import receipt_of
from tenants.actions.editing import Edit
from tenants.actions.issuers import retire_issuer, save_issuer
from tenants.actions.revocations import TARGETS, revoke
from tenants.models import Agent, Issuer, Revocation


class IssuerForm(choices.WithinTenant):
    agents = choices.MultipleChoice(
        choices.active(Agent),
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="The agents that its JWTs may be.",
    )
    scopes = ScopesField()


class IssuerAdmin(ConfigAdmin):
    removal = "Its JWTs, and every token that came of them, are refused from the next call on."
    identity = ("tenant", "name")
    form = IssuerForm
    fieldsets = [
        (None, {"fields": ("tenant", "name", "issuer", "audience", "use", "jwks_url", "jwks")}),
        ("What it may grant", {"fields": ("agents", "scopes", "required_claims")}),
        (
            "Claims",
            {
                "fields": (
                    *(name for name in Issuer.SETTINGS if name.endswith("_claim")),
                    "qualify_subjects",
                ),
                "description": "A claim's name, or a JSON Pointer such as /kubernetes.io/pod/uid.",
            },
        ),
    ]
    list_display = ("name", "tenant", "issuer", "use", "created_at")
    search_fields = ("name", "issuer")

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Issuer:
        draft: Issuer = form.instance
        agents = [choices.name_of(edit, agent, "agents") for agent in form.cleaned_data["agents"]]
        settings = {name: getattr(draft, name) for name in Issuer.SETTINGS}
        return save_issuer(edit, agents=agents, **settings)

    def remove(self, edit: Edit, obj: Issuer) -> None:
        retire_issuer(edit, obj)


class RevocationForm(Form):
    kind = forms.ChoiceField(
        choices=[("", "Select value"), *((kind.value, kind.label) for kind in TARGETS)],
        widget=UnfoldAdminSelectWidget,
    )
    target = forms.CharField(
        widget=UnfoldAdminTextInputWidget,
        help_text="An agent key's id, a token's id, or the name of an instance, subject or agent.",
    )


class RevocationAdmin(EndlessAdmin, ConfigAdmin):
    can_change = False
    fields = ("tenant", "kind", "target", "key_ids", "by", "reason", "created_at", "signed_receipt")
    add_form = RevocationForm
    add_fieldsets = [
        (
            None,
            {
                "fields": ("tenant", "kind", "target", "reason"),
                "description": "This cannot be taken back. Running calls stop, and descendants fall too.",
            },
        )
    ]
    readonly_fields = ("key_ids", "by", "created_at", "signed_receipt")
    list_display = ("target", "kind", "tenant", "by", "created_at")
    list_filter = ("tenant", "kind")
    search_fields = ("target",)

    def signed_receipt(self, revocation: Revocation) -> str:
        return json.dumps(receipt_of(revocation))

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Revocation:
        draft: Revocation = form.instance
        return revoke(edit, reason=draft.reason, **{draft.kind: draft.target})
