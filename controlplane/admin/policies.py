"""Policies. Each kind's form is drawn from its spec, so adding one starts with choosing the kind."""

from typing import Any

from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils.html import escape
from django.utils.text import Truncator

from controlplane.admin.base import ConfigAdmin, Form
from controlplane.admin.spec_fields import Lines, by_form_field, form_fields
from tenants.actions.editing import Edit
from tenants.actions.policies import retire_policy, save_policy
from tenants.models import Policy
from tenants.policies.kinds import KINDS, read_spec
from tenants.policies.reading import InvalidSpec
from tenants.policies.shapes import fields_of, given_fields


class PolicyForm(Form):
    agents = Lines(required=False, help_text="Names or patterns, one a line. Empty for every agent.")

    kind: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial.update(given_fields(read_spec(self.kind, self.instance.spec)))

    def clean_agents(self) -> list[str]:
        return list(map(str, self.cleaned_data["agents"] or ()))


_FORMS = {
    kind: type("PolicyForm", (PolicyForm,), {"kind": kind, **form_fields(spec)})
    for kind, spec in KINDS.items()
}


class PolicyAdmin(ConfigAdmin):
    removal = (
        "The policy is retired, and binds no further call. Its ledgers and the events that name it stay."
    )
    identity = ("tenant", "name")
    list_display = ("name", "tenant", "kind", "mode", "binds")
    list_filter = ("tenant", "kind", "mode")
    search_fields = ("name",)

    def binds(self, policy: Policy) -> str:
        return Truncator(", ".join(policy.agents)).chars(80) or "every agent"

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> Any:
        kind = request.GET.get("kind")
        if kind in KINDS:
            return super().add_view(request, form_url, {"title": f"Add {kind} policy"})
        context = self.admin_site.each_context(request) | {
            "title": "Add policy",
            "opts": self.opts,
            "kinds": {kind: spec.__doc__ for kind, spec in KINDS.items()},
        }
        return TemplateResponse(request, "admin/choose_kind.html", context)

    def form_for(self, request: HttpRequest, obj: Policy | None) -> type[Form]:
        return _FORMS[_kind(request, obj)]

    def get_fieldsets(self, request: HttpRequest, obj: Policy | None = None) -> list[Any]:
        kind = _kind(request, obj)
        own = {"fields": tuple(fields_of(KINDS[kind])), "description": escape(KINDS[kind].__doc__)}
        return [(None, {"fields": ("tenant", "name", "mode", "agents")}), (kind.capitalize(), own)]

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Policy:
        assert isinstance(form, PolicyForm)
        draft: Policy = form.instance
        spec = {name: form.cleaned_data[name] for name in fields_of(KINDS[form.kind])}
        agents = form.cleaned_data["agents"]
        try:
            return save_policy(
                edit, name=draft.name, kind=form.kind, spec=spec, agents=agents, mode=draft.mode
            )
        except InvalidSpec as error:
            raise by_form_field(error) from None

    def remove(self, edit: Edit, obj: Policy) -> None:
        retire_policy(edit, obj)


def _kind(request: HttpRequest, policy: Policy | None) -> str:
    return policy.kind if policy else request.GET["kind"]
