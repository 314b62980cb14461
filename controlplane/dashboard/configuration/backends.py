"""The pages of backends."""

from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from controlplane.backend_trial import try_backend
from controlplane.dashboard.configuration.backend_form import BackendForm
from controlplane.dashboard.configuration.backend_templates import TEMPLATES
from controlplane.dashboard.editors import ConfigView, Editor, Listing, Removal
from controlplane.dashboard.forms import Form
from controlplane.private_addresses import is_plainly_refused
from tenants.actions.backends import retire_backend, save_backend
from tenants.actions.editing import Edit
from tenants.models import SERVED_MODEL_KINDS, TOOL_KINDS, AddressAllowance, Agent, Backend, ModelRoute
from tenants.roles import Permission
from tenants.validators import host_and_port

SHOWN_USERS = 8
SHOWN_MODELS = 500


class _Backends(ConfigView[Backend]):
    model = Backend
    listing = "backends"

    def rows(self) -> QuerySet[Backend]:
        return super().rows().select_related("health", "grant")


class BackendList(_Backends, Listing[Backend]):
    template = "dashboard/backends/list.html"
    search_in = ("name", "url")


class BackendEditor(_Backends, Editor[Backend]):
    template = "dashboard/backends/editor.html"
    starts = TEMPLATES
    opens_new = "backend"

    def form(self, data: Mapping[str, Any] | None) -> BackendForm:
        return BackendForm(data, self.target, self.start.values)

    def save(self, edit: Edit, form: Form) -> Backend:
        assert isinstance(form, BackendForm)
        return save_backend(edit, **form.values())

    def show(self, form: Form, seen: str, *, status: int = 200, **context: Any) -> HttpResponse:
        assert isinstance(form, BackendForm)
        form.ask_for_key_again()
        return super().show(form, seen, status=status, **context)

    def context(self) -> dict[str, Any]:
        if not (backend := self.target):
            return {}
        host, port = host_and_port(backend.url)
        is_refused = is_plainly_refused(backend.url) and not AddressAllowance.covers(self.tenant, backend.url)
        routes = ModelRoute.active(self.tenant).filter(targets__backend=backend).distinct()
        return {
            "is_tool": backend.kind in TOOL_KINDS,
            "is_provider": backend.kind in SERVED_MODEL_KINDS,
            "refused_address": is_refused and f"{host}:{port}",
            "routes": routes.order_by("name")[:SHOWN_USERS],
            "agents": Agent.active(self.tenant).filter(backends=backend).order_by("name")[:SHOWN_USERS],
            "shown_users": SHOWN_USERS,
        }


class BackendTrial(_Backends):
    permission = Permission.WRITE_CONFIG

    def post(self, request: HttpRequest) -> HttpResponse:
        assert self.target
        trial = try_backend(self.target)
        models = sorted(model for model in trial.models if len(model) <= 256)[:SHOWN_MODELS]
        return self.page("dashboard/backends/trial.html", target=self.target, trial=trial, models=models)


class BackendRemoval(_Backends, Removal[Backend]):
    consequence = (
        "Its key is erased, and calls no longer go to it. Sessions and receipts stay. "
        "No model, agent or policy may still name it."
    )

    def remove(self, edit: Edit, target: Backend) -> None:
        retire_backend(edit, target)
