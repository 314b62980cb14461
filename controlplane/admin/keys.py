"""Agent keys and REST keys."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminSelectWidget

from controlplane.admin import choices
from controlplane.admin.base import ConfigAdmin, Form
from tenants.actions.editing import Edit
from tenants.actions.keys import create_agent_key, create_rest_key, revoke_key
from tenants.keys import DEFAULT_SCOPES, Scope
from tenants.models import Agent, AgentKey, Key, RestKey, Tenant


class KeyAdmin(ConfigAdmin):
    can_change = False
    removal = "The key is revoked. The next request that presents it is refused."
    search_fields = ("hint",)

    def issue(self, edit: Edit, form: Form) -> tuple[Key, str]:
        raise NotImplementedError

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Key:
        key, form.instance.secret = self.issue(edit, form)
        return key

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: str | None = None
    ) -> HttpResponse:
        # No redirect: carrying the secret to another page would mean storing it.
        context = {"title": f"New {obj.noun}", "opts": self.opts, "key": obj, "secret": obj.secret}
        return TemplateResponse(
            request, "admin/new_key.html", self.admin_site.each_context(request) | context
        )

    def remove(self, edit: Edit, obj: Key) -> None:
        revoke_key(edit, obj)


class AgentKeyForm(Form):
    agent = choices.Choice(choices.active(Agent), widget=UnfoldAdminSelectWidget)
    scopes = forms.MultipleChoiceField(
        choices=[(scope.value, scope.value) for scope in Scope],
        initial=list(DEFAULT_SCOPES),
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
    )


class AgentKeyAdmin(KeyAdmin):
    form = AgentKeyForm
    fields = ("hint", "tenant", "agent", "subject", "scopes", "created_at")
    add_fieldsets = [(None, {"fields": ("agent", "subject", "scopes")})]
    readonly_fields = ("hint", "created_at")
    list_display = ("hint", "tenant", "agent", "subject", "created_at")
    list_select_related = ("tenant", "agent")

    def tenant_of(self, form: Form) -> Tenant:
        draft: AgentKey = form.instance
        return draft.agent.tenant

    def issue(self, edit: Edit, form: Form) -> tuple[AgentKey, str]:
        draft: AgentKey = form.instance
        return create_agent_key(edit, agent=draft.agent.name, subject=draft.subject, scopes=draft.scopes)


class RestKeyAdmin(KeyAdmin):
    fields = ("hint", "tenant", "role", "created_by", "created_at")
    add_fieldsets = [(None, {"fields": ("tenant", "role")})]
    readonly_fields = ("hint", "created_by", "created_at")
    list_display = ("hint", "tenant", "role", "created_by", "created_at")
    list_select_related = ("tenant", "created_by")

    def issue(self, edit: Edit, form: Form) -> tuple[RestKey, str]:
        return create_rest_key(edit, role=form.instance.role)
