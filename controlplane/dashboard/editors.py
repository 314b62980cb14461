"""The bases of the pages that add, change and remove configuration."""

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.forms import Form
from controlplane.versions import last_change, version_of
from tenants.actions.editing import Edit, editing, refuse_if_taken
from tenants.models import Configured, Retirable
from tenants.roles import Permission

T = TypeVar("T", bound=Configured)


class ConfigView(TenantView, Generic[T]):
    """A page about one kind of configuration, and about one object if the URL names it."""

    permission = Permission.READ_CONFIG

    model: type[T]
    # The URL name of its list, where a change leads back to.
    listing: ClassVar[str]
    # The column that the URL's `name` is looked up in.
    lookup: ClassVar[str] = "name"

    target: T | None = None

    def rows(self) -> QuerySet[T]:
        rows = self.model.of(self.tenant)
        return rows.filter(**{"retired_at": None}) if issubclass(self.model, Retirable) else rows  # noqa: PIE804

    def fetch(self) -> None:
        super().fetch()
        self.require(self.permission)
        if "name" in self.kwargs:
            self.target = get_object_or_404(self.rows(), **{self.lookup: self.kwargs["name"]})

    def locked_target(self) -> T:
        """The object as it is now. Call it inside `editing`."""
        if target := self.target and self.rows().filter(pk=self.target.pk).first():
            return target
        raise ValidationError(f"This {self.model.noun} has just been removed.")

    def back_to_list(self, message: str) -> HttpResponse:
        messages.success(self.request, message)
        return redirect(self.listing, self.tenant.slug)


class Editor(ConfigView[T]):
    """Adds an object, or changes the one that the URL names. Readers get the form disabled."""

    template: ClassVar[str] = "dashboard/editor.html"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        raise NotImplementedError

    def save(self, edit: Edit, form: Form) -> T:
        raise NotImplementedError

    def context(self) -> dict[str, Any]:
        return {}

    def saved(self, target: T) -> HttpResponse:
        return self.back_to_list(f'The {target.noun} "{target}" was {"saved" if self.target else "added"}.')

    def get(self, request: HttpRequest) -> HttpResponse:
        if self.target is None:
            self.require(Permission.WRITE_CONFIG)
        return self.show(self.form(None), version_of(self.target) if self.target else "")

    def post(self, request: HttpRequest) -> HttpResponse:
        self.require(Permission.WRITE_CONFIG)
        form, seen = self.form(request.POST), request.POST.get("seen", "")
        if form.is_valid():
            try:
                with editing(self.actor, self.tenant) as edit:
                    if self.target:
                        self.target = self.locked_target()
                        if (version := version_of(self.target)) != seen:
                            # With the new version, so that saving again is a knowing choice.
                            return self.show(form, version, status=409, overtaken_by=last_change(self.target))
                    elif self.lookup == "name":
                        refuse_if_taken(self.rows().filter(**{"name": form.cleaned_data["name"]}), "name")  # noqa: PIE804
                    saved = self.save(edit, form)
                return self.saved(saved)
            except ValidationError as error:
                form.show(error)
        return self.show(form, seen, status=400)

    def show(self, form: Form, seen: str, *, status: int = 200, **context: Any) -> HttpResponse:
        shared = {"form": form, "seen": seen, "target": self.target, "noun": self.model.noun}
        return self.page(
            self.template, status=status, listing=self.listing, **shared | self.context() | context
        )


class Removal(ConfigView[T]):
    """Asks first, and says what will happen."""

    permission = Permission.WRITE_CONFIG

    verb: ClassVar[str] = "Delete"
    consequence: ClassVar[str]

    def remove(self, edit: Edit, target: T) -> None:
        raise NotImplementedError

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show()

    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            with editing(self.actor, self.tenant) as edit:
                self.remove(edit, self.locked_target())
        except ValidationError as error:
            return self.show(status=409, problems=error.messages)
        return self.back_to_list(f'The {self.model.noun} "{self.target}" was {self.verb.lower()}d.')

    def show(self, **context: Any) -> HttpResponse:
        return self.page("dashboard/removal.html", view=self, **context)
