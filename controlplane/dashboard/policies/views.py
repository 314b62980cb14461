"""The list of policies, the gallery that adding starts from, and the editor."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.urls import path

from controlplane.accounts.actors import signed_in_user
from controlplane.dashboard.editors import ConfigView, Editor, Removal, searched
from controlplane.dashboard.forms import Form
from controlplane.dashboard.paging import read_by_name
from controlplane.dashboard.policies.form import PolicyForm
from controlplane.dashboard.policies.wording import listed, summary, title_of
from controlplane.policy_trials import run_trial
from controlplane.policy_warnings import Surroundings
from gateway.journal.errors import Busy
from gateway.trials.trial import reads_content
from tenants.actions.editing import Edit
from tenants.actions.policies import retire_policy, save_policy
from tenants.config_file.stored import Stored, load_stored
from tenants.models import TOOL_KINDS, BackendKind, Policy
from tenants.policies.base import Spec
from tenants.policies.kinds import KINDS, read_spec
from tenants.policies.reading import read_written
from tenants.policies.shapes import given_fields
from tenants.policies.templates import TEMPLATES, template_fields
from tenants.roles import Permission

MAX_WARNINGS = 5
_NAMES_SHOWN = 12


class Listed(NamedTuple):
    policy: Policy
    kind: str
    summary: str
    agents: str
    warnings: list[str]


class Card(NamedTuple):
    query: str
    title: str
    kind: str
    text: str


class PolicyPage(ConfigView[Policy]):
    model = Policy
    listing = "policies"

    @cached_property
    def stored(self) -> Stored:
        return load_stored(self.tenant)

    @cached_property
    def surroundings(self) -> Surroundings:
        return Surroundings(self.tenant.slug, self.stored)

    def warnings(self, spec: Spec, agents: Sequence[str], most: int = MAX_WARNINGS) -> list[str]:
        return [message for _, message in islice(self.surroundings.warnings(spec, agents), most)]


class PolicyList(PolicyPage):
    def get(self, request: HttpRequest) -> HttpResponse:
        kind, rows = request.GET.get("kind", ""), searched(request, self.rows(), "name")
        page = read_by_name(request, rows.filter(kind=kind) if kind in KINDS else rows)
        return self.page(
            "dashboard/policies/list.html",
            page=page,
            rows=list(map(self._listed, page.rows)),
            kinds={each: title_of(each) for each in KINDS},
        )

    def _listed(self, policy: Any) -> Listed:
        spec = read_spec(policy.kind, policy.spec)
        warnings = self.warnings(spec, policy.agents, most=1)
        return Listed(policy, title_of(policy.kind), summary(spec), listed(policy.agents), warnings)


class PolicyEditor(PolicyPage, Editor[Policy]):
    template = "dashboard/policies/editor.html"

    @property
    def kind(self) -> str:
        return self.target.kind if self.target else self.request.GET.get("kind", "")

    def get(self, request: HttpRequest) -> HttpResponse:
        return super().get(request) if self.kind in KINDS else self._gallery()

    def post(self, request: HttpRequest) -> HttpResponse:
        self.require(Permission.WRITE_CONFIG)
        if self.kind not in KINDS:
            return self._gallery(status=400)
        return self._try() if "try" in request.POST else super().post(request)

    def form(self, data: Mapping[str, Any] | None) -> PolicyForm:
        initial: dict[str, Any] = {"mode": Policy.Mode.ENFORCE.value}
        value, name = None, self.request.GET.get("template", "")
        if policy := self.target:
            initial, value = (
                {"mode": policy.mode, "agents": policy.agents},
                read_spec(policy.kind, policy.spec),
            )
        elif name in TEMPLATES and TEMPLATES[name].kind == self.kind:
            initial["name"], value = name, self._template(name)
        form = PolicyForm(data, spec=KINDS[self.kind], value=value, initial=initial)
        if self.target:
            del form.fields["name"]
        return form

    def save(self, edit: Edit, form: Form) -> Policy:
        values = form.cleaned_data
        return save_policy(
            edit,
            name=self.target.name if self.target else values["name"],
            kind=self.kind,
            spec=given_fields(values["spec"]),
            agents=values["agents"],
            mode=values["mode"],
        )

    def saved(self, target: Policy) -> HttpResponse:
        response = super().saved(target)
        for warning in self.warnings(read_spec(target.kind, target.spec), target.agents):
            messages.warning(self.request, warning)
        return response

    def context(self) -> dict[str, Any]:
        backends = self.stored.backends.values()
        names = {
            "Agents": list(self.stored.agents),
            "Models": list(self.stored.models) if self.kind == "models" else [],
            "Tool backends": [each.name for each in backends if each.kind in TOOL_KINDS],
            "Decision points": [each.name for each in backends if each.kind == BackendKind.AUTHZEN],
        }
        shared: dict[str, Any] = {
            "kind": title_of(self.kind),
            "about": KINDS[self.kind].__doc__,
            "names": {
                title: (some[:_NAMES_SHOWN], len(some[_NAMES_SHOWN:]))
                for title, some in names.items()
                if some
            },
        }
        if policy := self.target:
            spec = read_spec(policy.kind, policy.spec)
            shared |= {"summary": summary(spec), "warnings": self.warnings(spec, policy.agents)}
        return shared

    def _try(self) -> HttpResponse:
        form, trial = self.form(self.request.POST), dict[str, Any]()
        if "name" in form.fields:
            form.fields["name"].required = False
        if form.is_valid():
            spec, agents = form.cleaned_data["spec"], form.cleaned_data["agents"]
            trial = {"summary": summary(spec), "warnings": self.warnings(spec, agents)}
            try:
                if reads_content(self.kind, spec) and not self.may(Permission.READ_CONTENT):
                    trial["problem"] = "Trying this policy reads the content of calls, which you may not do."
                else:
                    trial["report"] = run_trial(self.actor, self.tenant, self.kind, spec, agents)
            except ValidationError as error:
                form.show(error)
            except Busy:
                trial["problem"] = "Other trials are running. Try again in a moment."
        # htmx shows only a reply that succeeded.
        if self.request.headers.get("HX-Request"):
            is_marked = bool(form.errors) or "marked" in self.request.POST
            return self.page("dashboard/policies/tried.html", form=form, trial=trial, is_marked=is_marked)
        return self.show(
            form, self.request.POST.get("seen", ""), status=400 if form.errors else 200, trial=trial
        )

    def _template(self, name: str) -> Spec:
        template = TEMPLATES[name]
        return read_written(
            KINDS[template.kind], template_fields(template, signed_in_user(self.request).email)
        )

    def _gallery(self, status: int = 200) -> HttpResponse:
        self.require(Permission.WRITE_CONFIG)
        templates = [
            Card(
                f"kind={each.kind}&template={name}",
                each.title,
                title_of(each.kind),
                summary(self._template(name)),
            )
            for name, each in TEMPLATES.items()
        ]
        kinds = [Card(f"kind={kind}", title_of(kind), "", spec.__doc__ or "") for kind, spec in KINDS.items()]
        groups = {"Start from a template": templates, "Or from nothing": kinds}
        return self.page("dashboard/policies/gallery.html", status=status, groups=groups)


class RemovePolicy(PolicyPage, Removal[Policy]):
    consequence = (
        "It binds no further call. The events that name it stay, and a new policy of the same name counts "
        "from zero."
    )

    def remove(self, edit: Edit, target: Policy) -> None:
        retire_policy(edit, target)


pages = [
    path("", PolicyList.as_view(), name="policies"),
    path("new/", PolicyEditor.as_view(), name="new_policy"),
    path("edit/<str:name>/", PolicyEditor.as_view(), name="policy"),
    path("remove/<str:name>/", RemovePolicy.as_view(), name="remove_policy"),
]
