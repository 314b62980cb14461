"""Fields that choose names. A few are all listed; among many, typing asks the server for suggestions.

They check nothing: the action does, under the tenant's lock.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import BadRequest
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import reverse
from django.utils.safestring import SafeString

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.editors import searched
from controlplane.dashboard.forms import values_of
from tenants.models import SERVED_MODEL_KINDS, TOOL_KINDS, Agent, Backend, Member, Tenant
from tenants.roles import Permission

MAX_LISTED = 30

SOURCES: dict[str, Callable[[Tenant], QuerySet[Any]]] = {
    "agents": Agent.active,
    "personal-agents": lambda tenant: Agent.active(tenant).filter(allow_personal_keys=True),
    "tool-backends": lambda tenant: Backend.active(tenant).filter(kind__in=TOOL_KINDS),
    "model-backends": lambda tenant: Backend.active(tenant).filter(kind__in=SERVED_MODEL_KINDS),
    "members": lambda tenant: Member.of(tenant).filter(user__is_active=True).annotate(name=F("user__email")),
}


def _first_names(rows: QuerySet[Any]) -> list[str]:
    return list(rows.order_by("name").values_list("name", flat=True)[: MAX_LISTED + 1])


class Choices:
    def __init__(self, tenant: Tenant, source: str) -> None:
        self._tenant, self._source = tenant, source

    @cached_property
    def names(self) -> list[str]:
        return _first_names(SOURCES[self._source](self._tenant))

    @property
    def are_many(self) -> bool:
        return len(self.names) > MAX_LISTED

    @property
    def url(self) -> str:
        return f"{reverse('suggestions', args=[self._tenant.slug])}?of={self._source}"


class Suggestions(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        source = request.GET.get("of", "personal-agents")
        if source != "personal-agents":
            self.require(Permission.READ_CONFIG)
        if source not in SOURCES:
            raise BadRequest(f"Choose `of` from: {', '.join(SOURCES)}.")
        return JsonResponse({"names": _first_names(searched(request, SOURCES[source](self.tenant), "name"))})


class OneName(forms.Widget):
    def __init__(self, choices: Choices, blank: str = "Choose…") -> None:
        super().__init__()
        self.choices, self.blank = choices, blank

    def render(
        self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None
    ) -> SafeString:
        if self.choices.are_many:
            search = {
                "data-suggestions": self.choices.url,
                "placeholder": "Type to search",
                "autocomplete": "off",
            }
            return forms.TextInput(search).render(name, value, attrs, renderer)
        names = dict.fromkeys([*self.choices.names, *([value] if value else [])])
        options = [("", self.blank), *zip(names, names, strict=True)]
        return forms.Select(choices=options).render(name, value, attrs, renderer)


class _SeveralNames(forms.Widget):
    template_name = "dashboard/widgets/names.html"
    use_fieldset = True

    def __init__(self, choices: Choices) -> None:
        super().__init__()
        self.choices = choices

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> list[str]:
        return [each.strip() for each in values_of(data, name) if each.strip()]

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        picked = set(value or ())
        listed = sorted(picked.union(() if self.choices.are_many else self.choices.names))
        return {"name": name, "choices": self.choices, "listed": listed, "picked": picked}


class Names(forms.Field):
    def __init__(self, choices: Choices, **options: Any) -> None:
        super().__init__(widget=_SeveralNames(choices), required=False, **options)

    def clean(self, value: list[str]) -> list[str]:
        return list(map(forms.CharField(max_length=64).clean, value))
