"""The forms of keys, and the scopes that issuers share with them."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, time, timedelta
from typing import Any

from django import forms
from django.utils import timezone

from controlplane.dashboard.forms import Form, Lines, shown_when
from controlplane.dashboard.pickers import Choices, OneName
from tenants.keys import DEFAULT_SCOPES, Scope
from tenants.models import Tenant
from tenants.roles import Actor, Permission, Role

_SCOPES = {
    Scope.CHAT: "Call models",
    Scope.TOOLS: "Call every tool granted to the agent",
    Scope.CLOSE: "Close its sessions",
    Scope.PROMOTE: "Reserved, with no effect",
    Scope.CONTENT: "Read prompts and replies in its bundles",
}


class ScopeFields(Form):
    named_scopes = forms.MultipleChoiceField(
        label="Scopes",
        required=False,
        choices=[(scope.value, f"{meaning} ({scope})") for scope, meaning in _SCOPES.items()],
        widget=forms.CheckboxSelectMultiple,
    )
    scopes = Lines(
        label="Other scopes",
        required=False,
        help_text="One on each line. For only some tools, untick tool:* and add one like tool:github__get_*.",
    )

    def all_scopes(self) -> list[str]:
        return [*self.cleaned_data["named_scopes"], *self.cleaned_data["scopes"]]


def initial_scopes(scopes: Collection[str] = DEFAULT_SCOPES) -> dict[str, list[str]]:
    return {
        "named_scopes": [str(scope) for scope in scopes if scope in _SCOPES],
        "scopes": [scope for scope in scopes if scope not in _SCOPES],
    }


class _KeyFields(Form):
    agent = forms.CharField(max_length=64)
    life = forms.ChoiceField(
        label="Expires",
        required=False,
        choices=[
            ("", "Never"),
            *((str(days), f"In {days} days") for days in (7, 30, 90, 365)),
            ("day", "On a day…"),
        ],
    )
    expires_at = forms.DateField(
        label="Last day",
        required=False,
        widget=forms.DateInput(attrs={"type": "date", "max": "9998-12-31", **shown_when(life="day")}),
        help_text="It works until that day ends, in UTC.",
    )

    def clean(self) -> None:
        if self.cleaned_data.get("life") == "day" and self.cleaned_data.get("expires_at", "") is None:
            self.add_error("expires_at", "Choose the day.")

    def end(self) -> datetime | None:
        if (life := self.cleaned_data["life"]) == "day":
            return datetime.combine(self.cleaned_data["expires_at"], time(23, 59, 59), UTC)
        return timezone.now() + timedelta(days=int(life)) if life else None


class PersonalKeyForm(_KeyFields):
    def __init__(self, data: Mapping[str, Any] | None, agents: Choices) -> None:
        super().__init__(
            data, initial={"agent": agents.names[0] if len(agents.names) == 1 else "", "life": "90"}
        )
        self.fields["agent"].widget = OneName(agents)


class AgentKeyForm(ScopeFields, _KeyFields):
    subject = forms.CharField(
        required=False,
        max_length=256,
        help_text="Optional: the person or customer that its calls are made for.",
    )
    member = forms.CharField(
        required=False,
        max_length=254,
        help_text="Makes it a personal key: the member is its subject, and it ends with the membership.",
    )
    team = forms.CharField(required=False, max_length=64, help_text="Empty for the agent's team.")

    field_order = ["agent", "subject", "member", "team", "life", "expires_at"]

    def __init__(self, data: Mapping[str, Any] | None, tenant: Tenant, agent: str) -> None:
        super().__init__(data, initial={"agent": agent, **initial_scopes()})
        self.fields["agent"].widget = OneName(Choices(tenant, "agents"))
        self.fields["member"].widget = OneName(Choices(tenant, "members"), blank="Nobody")


class RotationForm(Form):
    overlap = forms.TypedChoiceField(
        label="The old key stops working",
        coerce=lambda hours: timedelta(hours=int(hours)),
        initial="24",
        choices=[
            ("0", "Now"),
            ("1", "In an hour"),
            ("24", "In a day"),
            ("168", "In a week"),
            ("720", "In 30 days"),
        ],
        help_text="Or when it expires, if that is sooner. Leave time to put the new key in its place.",
    )


class RestKeyForm(Form):
    role = forms.ChoiceField(
        initial=Role.AUDITOR,
        widget=forms.RadioSelect,
        help_text="It is revoked if your own role falls below it.",
    )
    read_content = forms.BooleanField(
        label="It may read prompts and replies", required=False, help_text="Each reading is logged."
    )

    def __init__(self, data: Mapping[str, Any] | None, actor: Actor, tenant: Tenant) -> None:
        super().__init__(data)
        roles = {Role.AUDITOR: "reads, and changes nothing", Role.ADMIN: "also changes the configuration"}
        if actor.may(Permission.MANAGE_OWNERS, tenant.pk):
            roles[Role.OWNER] = "also adds and removes owners"
        field = self.fields["role"]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [(role.value, f"{role.label}: {meaning}") for role, meaning in roles.items()]
