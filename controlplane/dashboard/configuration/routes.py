"""The pages of models: the names that agents ask for, with their targets and prices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from controlplane.dashboard.editors import ConfigView, Editor, Listing, Removal
from controlplane.dashboard.forms import Form, NamedForm, Rows
from controlplane.dashboard.pickers import Choices, OneName
from controlplane.prices import unpriced_targets
from gateway.llm.pricing import rates_for
from gateway.receipts.events import Rates
from tenants.actions.editing import Edit
from tenants.actions.routes import MAX_TARGETS, retire_route, save_route
from tenants.models import MAX_PRICE, PRICE_PARTS, Backend, ModelRoute, Tenant


@dataclass(frozen=True)
class Priced:
    backend: str
    model: str
    rates: Rates | None

    @property
    def depends_on_call(self) -> bool:
        return "*" in self.model


def _priced(backend: Backend, model: str, route: ModelRoute | None = None) -> Priced:
    price = route.price if route else None
    rates = rates_for(price, backend.url, model) if price or "*" not in model else None
    return Priced(backend.name, model, rates)


def _price_field(label: str) -> forms.DecimalField:
    widget = forms.TextInput(attrs={"inputmode": "decimal"})
    return forms.DecimalField(label=label, required=False, min_value=0, max_value=MAX_PRICE, widget=widget)


class RouteForm(NamedForm):
    name = forms.CharField(
        max_length=256, help_text="What agents ask for, such as fast. A * matches anything, as in gpt-*."
    )
    price_input = _price_field("Input")
    price_cached_input = _price_field("Cached input")
    price_cache_write = _price_field("Cache write")
    price_output = _price_field("Output")

    def __init__(
        self, data: Mapping[str, Any] | None, tenant: Tenant, initial: dict[str, Any], *, is_new: bool
    ) -> None:
        super().__init__(data, initial, is_new=is_new)
        self._tenant = tenant
        model = forms.TextInput(attrs={"placeholder": "The model that the caller names"})
        self.fields["targets"] = Rows(
            {
                "backend": forms.CharField(
                    widget=OneName(Choices(tenant, "model-backends")), label="Backend"
                ),
                "model": forms.CharField(widget=model, label="Model", required=False, max_length=256),
            },
            "target",
            is_ordered=True,
            help_text="A backend, and its own name for the model. If one fails, the next is tried.",
        )

    def catalogue_prices(self) -> list[Priced]:
        """For the targets as they stand in the form, whether or not it is valid."""
        own_name, rows = self["name"].value(), (self["targets"].value() or [])[:MAX_TARGETS]
        wanted = [backend for backend, _ in rows if backend.isprintable()]
        found = {backend.name: backend for backend in Backend.active(self._tenant).filter(name__in=wanted)}
        named = [(backend, (model or own_name or "").strip()[:256]) for backend, model in rows]
        return [_priced(found[backend], model) for backend, model in named if model and backend in found]


class _Routes(ConfigView[ModelRoute]):
    model = ModelRoute
    listing = "models"

    def rows(self) -> QuerySet[ModelRoute]:
        return super().rows().prefetch_related("targets__backend")


class RouteList(_Routes, Listing[ModelRoute]):
    template = "dashboard/models/list.html"
    narrowed_by = {"backend": "targets__backend__name"}

    def found(self) -> QuerySet[ModelRoute]:
        return super().found().distinct()

    def context(self, rows: list[Any]) -> dict[str, Any]:
        return {"rows": list(map(_row, rows))}


def _row(route: ModelRoute) -> tuple[ModelRoute, Priced, list[str]]:
    targets = list(route.targets.all())
    first = _priced(targets[0].backend, targets[0].model or route.name, route)
    return route, first, unpriced_targets(route.name, route.price, targets)


class RouteEditor(_Routes, Editor[ModelRoute]):
    template = "dashboard/models/editor.html"

    def form(self, data: Mapping[str, Any] | None) -> RouteForm:
        if self.target:
            stored = self.target.describe()
            initial = {f"price_{part}": value for part, value in (stored["price"] or {}).items()} | {
                "name": stored["name"],
                "targets": [(target["backend"], target["model"]) for target in stored["targets"]],
            }
        else:
            asked = self.request.GET
            initial = {"name": asked.get("name", ""), "targets": [(asked.get("backend", ""), "")]}
        return RouteForm(data, self.tenant, initial, is_new=self.target is None)

    def save(self, edit: Edit, form: Form) -> ModelRoute:
        typed = form.cleaned_data
        price = {part: value for part in PRICE_PARTS if (value := typed[f"price_{part}"]) is not None}
        return save_route(edit, name=typed["name"], targets=typed["targets"], price=price)


class CataloguePrices(_Routes):
    """The part of the editor that follows its targets as they are typed."""

    def get(self, request: HttpRequest) -> HttpResponse:
        # A stored name's field is disabled, and so is not sent.
        stored = request.GET.get("stored")
        form = RouteForm(request.GET, self.tenant, {"name": stored}, is_new=not stored)
        return render(request, "dashboard/models/prices.html", {"form": form})


class RouteRemoval(_Routes, Removal[ModelRoute]):
    consequence = "Calls that ask for it are refused from now on, unless a pattern matches. Receipts stay."

    def remove(self, edit: Edit, target: ModelRoute) -> None:
        retire_route(edit, target)
