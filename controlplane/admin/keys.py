"""Agent keys and REST keys."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextInputWidget

from controlplane.accounts.actors import operator_actor
from controlplane.admin import choices
from controlplane.admin.base import ConfigAdmin, Form
from tenants.actions.editing import Edit, editing
from tenants.actions.keys import create_agent_key, create_rest_key, revoke_key, rotate_agent_key
from tenants.keys import DEFAULT_SCOPES, Scope
from tenants.models import Agent, AgentKey, Key, RestKey, Tenant


class KeyAdmin(ConfigAdmin):
    can_change = False
    removal = "The key is revoked, with every token that came of it, and its running calls stop."
    search_fields = ("hint",)

    def issue(self, edit: Edit, form: Form) -> tuple[Key, str]:
        raise NotImplementedError

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Key:
        key, form.instance.secret = self.issue(edit, form)
        return key

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: str | None = None
    ) -> HttpResponse:
        return self.show_secret(request, obj, obj.secret)

    def show_secret(self, request: HttpRequest, key: Key, secret: str) -> HttpResponse:
        # No redirect: carrying the secret to another page would mean storing it.
        context = {"title": f"New {key.noun}", "opts": self.opts, "key": key, "secret": secret}
        return TemplateResponse(
            request, "admin/new_key.html", self.admin_site.each_context(request) | context
        )

    def remove(self, edit: Edit, obj: Key) -> None:
        revoke_key(edit, obj)


class ScopesField(forms.CharField):
    widget = UnfoldAdminTextInputWidget

    def __init__(self) -> None:
        super().__init__(
            initial=list(DEFAULT_SCOPES),
            help_text=f"With spaces between: {', '.join(Scope)}, tool:NAME. A * matches anything.",
        )

    def prepare_value(self, value: Any) -> Any:
        return " ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> Any:
        return super().clean(value).split()


class AgentKeyForm(Form):
    agent = choices.Choice(choices.active(Agent), widget=UnfoldAdminSelectWidget)
    scopes = ScopesField()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The theme gives the two halves no labels.
        if expiry := self.fields.get("expires_at"):
            for half, name in zip(expiry.widget.widgets, ("date", "time"), strict=True):
                half.attrs["aria-label"] = f"Expiry {name}"


class AgentKeyAdmin(KeyAdmin):
    form = AgentKeyForm
    fields = (
        *("id", "hint", "tenant", "agent", "subject", "member", "team", "scopes"),
        *("created_at", "expires_at", "last_used", "replaced_by"),
    )
    add_fieldsets = [(None, {"fields": ("agent", "subject", "member", "team", "scopes", "expires_at")})]
    readonly_fields = ("id", "hint", "created_at", "last_used", "replaced_by")
    list_display = ("hint", "id", "tenant", "agent", "subject", "created_at", "expires_at", "last_used")
    list_select_related = ("tenant", "agent", "use")
    actions = ("rotate",)

    def last_used(self, key: AgentKey) -> datetime | None:
        return key.use.at if hasattr(key, "use") else None

    def tenant_of(self, form: Form) -> Tenant:
        draft: AgentKey = form.instance
        return draft.agent.tenant

    def issue(self, edit: Edit, form: Form) -> tuple[AgentKey, str]:
        draft: AgentKey = form.instance
        return create_agent_key(
            edit,
            agent=draft.agent.name,
            subject=draft.subject,
            member=draft.member.email if draft.member else None,
            team=draft.team,
            scopes=draft.scopes,
            expires_at=draft.expires_at,
        )

    @admin.action(description="Rotate the selected key, with a day's overlap", permissions=["add"])
    def rotate(self, request: HttpRequest, queryset: QuerySet[AgentKey]) -> HttpResponse:
        if len(queryset) != 1:
            raise ValidationError("Rotate one key at a time, since each new key is shown once.")
        with editing(operator_actor(request), queryset[0].tenant) as edit:
            return self.show_secret(request, *rotate_agent_key(edit, queryset[0]))


class RestKeyAdmin(KeyAdmin):
    fields = ("hint", "tenant", "role", "read_content", "created_by", "created_at")
    add_fieldsets = [(None, {"fields": ("tenant", "role", "read_content")})]
    readonly_fields = ("hint", "created_by", "created_at")
    list_display = ("hint", "tenant", "role", "created_by", "created_at")
    list_select_related = ("tenant", "created_by")

    def issue(self, edit: Edit, form: Form) -> tuple[RestKey, str]:
        return create_rest_key(edit, role=form.instance.role, read_content=form.instance.read_content)
