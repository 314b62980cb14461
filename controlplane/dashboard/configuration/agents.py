"""The pages of agents."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.db.models import Count, QuerySet

from controlplane.dashboard.configuration.keys import for_table
from controlplane.dashboard.editors import ConfigView, Editor, Listing, Removal
from controlplane.dashboard.forms import Form, NamedForm
from controlplane.dashboard.pickers import Choices, Names
from tenants import patterns
from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.editing import Edit
from tenants.models import Agent, AgentKey, Policy

SHOWN_KEYS = 10
SHOWN_POLICIES = 20


class AgentForm(NamedForm):
    name = forms.CharField(max_length=64, help_text="One for each program that calls, such as support-bot.")
    team = forms.CharField(
        required=False,
        max_length=64,
        help_text="Agents of one team share the budgets and rates that are per team.",
    )
    allow_personal_keys = forms.BooleanField(
        label="Members may make their own keys for it",
        required=False,
        help_text="For a tool that each person runs, such as a coding agent. "
        "Turning this off revokes no key: those that members have go on working.",
    )
    # Every session is signed, so this is not offered. What a config file said is kept.
    allow_unsigned = forms.BooleanField(required=False, widget=forms.HiddenInput)


class _Agents(ConfigView[Agent]):
    model = Agent
    listing = "agents"

    def rows(self) -> QuerySet[Agent]:
        return super().rows().prefetch_related("backends")


class AgentList(_Agents, Listing[Agent]):
    template = "dashboard/agents/list.html"
    search_in = ("name", "team")
    narrowed_by = {"backend": "backends__name"}

    def context(self, rows: list[Any]) -> dict[str, Any]:
        keys = AgentKey.in_force(self.tenant).filter(agent__in=rows)
        counts = dict(keys.values_list("agent").annotate(Count("pk")))
        return {"rows": [(agent, counts.get(agent.pk, 0)) for agent in rows]}


class AgentEditor(_Agents, Editor[Agent]):
    template = "dashboard/agents/editor.html"
    opens_new = "agent"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        form = AgentForm(data, self.target.describe() if self.target else {}, is_new=self.target is None)
        form.fields["backends"] = Names(
            Choices(self.tenant, "tool-backends"),
            label="Tool backends",
            help_text="It may use the tools of these. Models need no grant.",
        )
        form.order_fields(["name", "team", "backends"])
        return form

    def save(self, edit: Edit, form: Form) -> Agent:
        return save_agent(edit, **form.cleaned_data)

    def context(self) -> dict[str, Any]:
        if not (agent := self.target):
            return {}
        keys = for_table(AgentKey.active(self.tenant).filter(agent=agent))
        policies = [
            policy
            for policy in Policy.active(self.tenant).defer("spec").order_by("name")
            if not policy.agents or agent.name in patterns.Names(policy.agents)
        ]
        return {
            "keys": keys.order_by("-id")[:SHOWN_KEYS],
            "policies": policies[:SHOWN_POLICIES],
            "more_policies": len(policies[SHOWN_POLICIES:]),
        }


class AgentRemoval(_Agents, Removal[Agent]):
    consequence = (
        "Its keys and tokens are revoked for good, and its running calls stop. Sessions and receipts stay. "
        "To stop it for a while, suspend it on its page instead."
    )

    def remove(self, edit: Edit, target: Agent) -> None:
        retire_agent(edit, target)
