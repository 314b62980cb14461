"""Agents."""

from typing import Any

from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from controlplane.admin import choices
from controlplane.admin.base import ConfigAdmin, Form
from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.editing import Edit
from tenants.models import TOOL_KINDS, Agent, Backend


class AgentForm(choices.WithinTenant):
    backends = choices.MultipleChoice(
        choices.active(Backend, kind__in=TOOL_KINDS),
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="The tool backends that it may use. Models need no grant.",
    )


class AgentAdmin(ConfigAdmin):
    removal = "The agent is retired and its keys are revoked. Its sessions and receipts stay."
    identity = ("tenant", "name")
    form = AgentForm
    fields = ("tenant", "name", "team", "backends", "allow_unsigned", "allow_personal_keys")
    list_display = ("name", "tenant", "team", "allow_unsigned", "created_at")
    search_fields = ("name", "team")

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Agent:
        draft: Agent = form.instance
        granted = [choices.name_of(edit, backend, "backends") for backend in form.cleaned_data["backends"]]
        return save_agent(
            edit,
            name=draft.name,
            backends=granted,
            allow_unsigned=draft.allow_unsigned,
            allow_personal_keys=draft.allow_personal_keys,
            team=draft.team,
        )

    def remove(self, edit: Edit, obj: Agent) -> None:
        retire_agent(edit, obj)
