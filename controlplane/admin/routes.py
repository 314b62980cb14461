"""Model routes, with their targets in fallback order."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from unfold.admin import TabularInline
from unfold.forms import PaginationInlineFormSet
from unfold.widgets import UnfoldAdminIntegerFieldWidget, UnfoldAdminSelectWidget

from controlplane.admin import choices
from controlplane.admin.base import ConfigAdmin, Form
from tenants.actions.editing import Edit
from tenants.actions.routes import MAX_TARGETS, retire_route, save_route
from tenants.models import PRICE_PARTS, SERVED_MODEL_KINDS, Backend, ModelRoute, RouteTarget


def _backend_field(**filters: Any) -> choices.Choice:
    backends = choices.active(Backend, kind__in=SERVED_MODEL_KINDS, **filters)
    return choices.Choice(backends, widget=UnfoldAdminSelectWidget)


class TargetForm(Form):
    backend = _backend_field()
    # The formset fills this in. The admin lays out only the fields that a form declares.
    ORDER = forms.IntegerField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The theme's table gives its cells no labels.
        for name in ("backend", "model"):
            self.fields[name].widget.attrs["aria-label"] = name.capitalize()

    def clean(self) -> None:
        # Every save rewrites the targets, and the error on a hidden id would not be shown.
        if "id" in self.errors:
            raise forms.ValidationError("This model was saved after you opened it. Open it again.")


class TargetFormSet(PaginationInlineFormSet):
    @classmethod
    def get_ordering_widget(cls) -> Any:
        return UnfoldAdminIntegerFieldWidget(attrs={"aria-label": "Order"})


class TargetInline(TabularInline):
    model = RouteTarget
    form = TargetForm
    formset = TargetFormSet
    fields = ("backend", "model", "ORDER")
    verbose_name = "target"
    verbose_name_plural = "targets, in fallback order"
    show_title = False
    max_num = MAX_TARGETS

    def get_extra(self, request: HttpRequest, obj: ModelRoute | None = None, **kwargs: Any) -> int:
        return 0 if obj else 1

    def get_formset(self, request: HttpRequest, obj: ModelRoute | None = None, **kwargs: Any) -> Any:
        formset = super().get_formset(request, obj, can_order=True, **kwargs)
        if obj:
            formset.form.base_fields["backend"] = _backend_field(tenant=obj.tenant_id)
        return formset


class RouteForm(Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.price:
            # As stored, zero would read 0E-9.
            for part, text in self.instance.describe()["price"].items():
                self.initial[f"price_{part}"] = text


class RouteAdmin(ConfigAdmin):
    removal = "The model is retired, so agents can no longer ask for it. Receipts that name it stay valid."
    identity = ("tenant", "name")
    form = RouteForm
    fieldsets = [
        (None, {"fields": ("tenant", "name")}),
        (
            "Price",
            {
                "fields": tuple(f"price_{part}" for part in PRICE_PARTS),
                "description": "Leave all four empty to use the built-in price catalogue.",
            },
        ),
    ]
    inlines = [TargetInline]
    list_display = ("name", "tenant", "target_list", "price_input", "price_output")
    search_fields = ("name",)

    @admin.display(description="targets")
    def target_list(self, route: ModelRoute) -> str:
        return " → ".join(map(str, route.targets.all()))

    def get_queryset(self, request: HttpRequest) -> QuerySet[ModelRoute]:
        return super().get_queryset(request).prefetch_related("targets__backend")

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> ModelRoute:
        draft: ModelRoute = form.instance
        rows = [row.cleaned_data for row in formsets[0].ordered_forms]
        targets = [(choices.name_of(edit, row["backend"], "targets"), row["model"]) for row in rows]
        return save_route(edit, name=draft.name, targets=targets, price=draft.price)

    def remove(self, edit: Edit, obj: ModelRoute) -> None:
        retire_route(edit, obj)
