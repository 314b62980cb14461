"""Agents."""

from typing import Any

from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget

from controlplane.admin import choices
from controlplane.admin.base import ConfigAdmin, Form
from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.editing import Edit, refuse_if_taken
from tenants.models import TOOL_KINDS, Agent, Backend


class AgentForm(Form):
    backends = choices.MultipleChoice(
        choices.active(Backend, kind__in=TOOL_KINDS),
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="The tool backends that it may use. Models need no grant.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field = self.fields["backends"]
        if self.instance.pk and isinstance(field, choices.MultipleChoice):
            field.queryset = choices.active(Backend, kind__in=TOOL_KINDS, tenant=self.instance.tenant_id)


class AgentAdmin(ConfigAdmin):
    removal = "The agent is retired and its keys are revoked. Its sessions and receipts stay."
    identity = ("tenant", "name")
    form = AgentForm
    fields = ("tenant", "name", "team", "backends", "allow_unsigned", "allow_personal_keys")
    list_display = ("name", "tenant", "team", "allow_unsigned", "created_at")
    search_fields = ("name", "team")

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Agent:
        draft: Agent = form.instance
        if draft.pk is None:
            refuse_if_taken(Agent.active(edit.tenant).filter(name=draft.name), "name")
        granted = [
            choices.backend_name(edit, backend, "backends") for backend in form.cleaned_data["backends"]
        ]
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
