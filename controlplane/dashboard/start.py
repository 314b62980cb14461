"""A first visit: add a provider, add an agent, copy a snippet, and watch the first call arrive."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.start_forms import AgentForm, ProviderForm
from controlplane.setup.first_tenant import add_provider
from controlplane.snippets import KEY_VARIABLE
from gateway.models import Session
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing, refuse_if_taken
from tenants.actions.keys import create_agent_key
from tenants.models import Agent, Backend, ModelRoute
from tenants.roles import Permission


class StartPage(TenantView):
    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show()

    def post(self, request: HttpRequest) -> HttpResponse:
        self.require(Permission.WRITE_CONFIG)
        form = ProviderForm(request.POST) if "provider" in request.POST else AgentForm(request.POST)
        if form.is_valid():
            try:
                return self.add_provider(form) if isinstance(form, ProviderForm) else self.add_agent(form)
            except ValidationError as error:
                form.show(error)
        failed: dict[str, Any] = {"provider_form" if isinstance(form, ProviderForm) else "agent_form": form}
        return self.show(status=400, **failed)

    def add_provider(self, form: ProviderForm) -> HttpResponse:
        provider = form.tested(self.tenant, is_operator=self.actor.is_operator)
        with editing(self.actor, self.tenant) as edit:
            refuse_if_taken(Backend.active(self.tenant).filter(name=provider.preset.name), "provider")
            refuse_if_taken(ModelRoute.active(self.tenant).filter(name__in=[*provider.models, "*"]), "model")
            add_provider(edit, provider)
        messages.success(self.request, "The provider passed its test by listing its models, and was added.")
        return redirect("start", self.tenant.slug)

    def add_agent(self, form: AgentForm) -> HttpResponse:
        name = form.cleaned_data["name"]
        with editing(self.actor, self.tenant) as edit:
            refuse_if_taken(Agent.active(self.tenant).filter(name=name), "name")
            save_agent(edit, name=name)
            _, key = create_agent_key(edit, agent=name)
        # No redirect: the key is kept nowhere, so this reply is its one showing.
        return self.show(export=f"export {KEY_VARIABLE}={key}")

    def show(self, **context: Any) -> HttpResponse:
        agents = Agent.active(self.tenant)
        named = self.request.GET.get("agent")
        agent = get_object_or_404(agents, name=named) if named else agents.order_by("id").last()
        sessions = Session.of(self.tenant).filter(agent=agent).defer("histories").order_by("-id")
        shared: dict[str, Any] = {
            "provider_form": ProviderForm(),
            "agent_form": AgentForm(),
            "has_models": ModelRoute.active(self.tenant).exists(),
            "agent": agent,
            "session": agent and sessions.first(),
        }
        return self.page("dashboard/start/page.html", **shared | context)
