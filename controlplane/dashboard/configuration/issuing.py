"""The pages that make a key. Its secret is in the reply to that one request, and nowhere else."""

from collections.abc import Mapping
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse

from controlplane.change_log import changes_since, log_position
from controlplane.dashboard.configuration.key_forms import (
    AgentKeyForm,
    PersonalKeyForm,
    RestKeyForm,
    RotationForm,
)
from controlplane.dashboard.editors import ConfigView
from controlplane.dashboard.forms import Form
from controlplane.dashboard.pickers import Choices
from controlplane.tenant_addresses import addresses_of
from tenants.actions.editing import Edit, editing
from tenants.actions.keys import create_agent_key, create_personal_key, create_rest_key, rotate_agent_key
from tenants.models import AgentKey, Change, Key, RestKey
from tenants.roles import Permission


class _Issuing[K: Key](ConfigView[K]):
    permission = Permission.WRITE_CONFIG
    lookup = "pk"

    heading: ClassVar[str]
    submit: ClassVar[str] = "Create key"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        raise NotImplementedError

    def issue(self, edit: Edit, form: Any) -> tuple[K, str]:
        raise NotImplementedError

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show(self.form(None), opened=log_position(self.tenant))

    def post(self, request: HttpRequest) -> HttpResponse:
        form, opened = self.form(request.POST), request.POST.get("opened", "")
        if form.is_valid():
            try:
                with editing(self.actor, self.tenant, self.permission) as edit:
                    if made := self._made_since(opened):
                        return self.show(form, status=409, made=made, opened=log_position(self.tenant))
                    key, secret = self.issue(edit, form)
                return self._reveal(key, secret)
            except ValidationError as error:
                form.show(error)
        return self.show(form, status=400, opened=opened)

    def show(self, form: Form, **context: Any) -> HttpResponse:
        return self.page("dashboard/keys/new.html", view=self, form=form, **context)

    def _made_since(self, opened: str) -> Change | None:
        """A reload sends the form again. The log tells, so that nothing has to be kept about the form."""
        added = Change.of(self.tenant).filter(
            kind=self.model.noun, actor=self.actor.name, before__isnull=True
        )
        return changes_since(added, opened).order_by("-id").first()

    def _reveal(self, key: K, secret: str) -> HttpResponse:
        base_url = addresses_of(self.request, self.tenant)["rest" if isinstance(key, RestKey) else "models"]
        return self.page("dashboard/keys/secret.html", view=self, key=key, secret=secret, base_url=base_url)


class NewAgentKey(_Issuing[AgentKey]):
    model = AgentKey
    listing = "keys"
    heading = "New agent key"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        return AgentKeyForm(data, self.tenant, self.request.GET.get("agent", ""))

    def issue(self, edit: Edit, form: AgentKeyForm) -> tuple[AgentKey, str]:
        typed = {name: form.cleaned_data[name] for name in ("agent", "subject", "member", "team")}
        return create_agent_key(edit, **typed, scopes=form.all_scopes(), expires_at=form.end())


class Rotation(_Issuing[AgentKey]):
    model = AgentKey
    listing = "keys"
    heading = submit = "Rotate key"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        return RotationForm(data)

    def issue(self, edit: Edit, form: RotationForm) -> tuple[AgentKey, str]:
        return rotate_agent_key(edit, self.locked_target(), overlap=form.cleaned_data["overlap"])


class NewPersonalKey(_Issuing[AgentKey]):
    permission = Permission.MAKE_PERSONAL_KEYS
    model = AgentKey
    listing = "my_keys"
    heading = "New personal key"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        return PersonalKeyForm(data, Choices(self.tenant, "personal-agents"))

    def issue(self, edit: Edit, form: PersonalKeyForm) -> tuple[AgentKey, str]:
        agent = form.cleaned_data["agent"]
        return create_personal_key(self.actor, self.tenant, agent=agent, expires_at=form.end())


class NewRestKey(_Issuing[RestKey]):
    model = RestKey
    listing = "rest_keys"
    heading = "New REST key"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        return RestKeyForm(data, self.actor, self.tenant)

    def issue(self, edit: Edit, form: RestKeyForm) -> tuple[RestKey, str]:
        return create_rest_key(edit, **form.cleaned_data)
