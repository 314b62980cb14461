"""The bases of the pages that list, add, change and remove configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from controlplane.change_log import changes_of, changes_since, log_position
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.forms import Form
from controlplane.dashboard.paging import read_by_name, read_page
from controlplane.versions import version_of
from tenants.actions.editing import Edit, editing, refuse_if_taken
from tenants.models import Configured, Retirable
from tenants.roles import Permission

RECENT_CHANGES = 5


def searched(request: HttpRequest, rows: QuerySet[Any], *columns: str) -> QuerySet[Any]:
    """The rows that hold the search box's text in one of these columns."""
    if text := request.GET.get("q", "").strip()[:300]:
        return rows.filter(Q(*((f"{column}__icontains", text) for column in columns), _connector=Q.OR))
    return rows


class ConfigView[T: Configured](TenantView):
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


class Listing[T: Configured](ConfigView[T]):
    """A paged list with a search box. Its template extends dashboard/listing.html."""

    template: ClassVar[str]
    search_in: ClassVar[tuple[str, ...]] = ("name",)
    # Parameters that other pages' links narrow it by, each with the column that must equal it.
    narrowed_by: ClassVar[Mapping[str, str]] = {}

    def found(self) -> QuerySet[T]:
        exact = {self.narrowed_by[name]: value for name, value in self._narrowing()}
        return searched(self.request, self.rows().filter(**exact), *self.search_in)

    def context(self, rows: list[Any]) -> dict[str, Any]:
        return {}

    def get(self, request: HttpRequest) -> HttpResponse:
        page = (read_by_name if self.lookup == "name" else read_page)(request, self.found())
        return self.page(self.template, page=page, narrowing=self._narrowing(), **self.context(page.rows))

    def _narrowing(self) -> list[tuple[str, str]]:
        return [(name, value) for name in self.narrowed_by if (value := self.request.GET.get(name))]


@dataclass(frozen=True)
class Start:
    """A ready template for a new object's form."""

    title: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    # Shown in the fields that only the user can fill.
    examples: dict[str, str] = field(default_factory=dict)


class Editor[T: Configured](ConfigView[T]):
    """Adds an object, or changes the one that the URL names. Readers get the form disabled."""

    template: ClassVar[str] = "dashboard/editor.html"
    # The templates on offer, by their group's title and then by name.
    starts: ClassVar[Mapping[str, Mapping[str, Start]]] = {}
    # The URL name of the page that a new object opens on, where there is more to do. Otherwise its list.
    opens_new: ClassVar[str] = ""

    @property
    def start(self) -> Start:
        chosen = "" if self.target else self.request.GET.get("template", "")
        return next((group[chosen] for group in self.starts.values() if chosen in group), Start())

    def form(self, data: Mapping[str, Any] | None) -> Form:
        raise NotImplementedError

    def save(self, edit: Edit, form: Form) -> T:
        raise NotImplementedError

    def context(self) -> dict[str, Any]:
        return {}

    def saved(self, target: T) -> HttpResponse:
        to_list = self.back_to_list(
            f'The {target.noun} "{target}" was {"saved" if self.target else "added"}.'
        )
        return (
            redirect(self.opens_new, self.tenant.slug, str(target))
            if self.opens_new and not self.target
            else to_list
        )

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
                    version = seen
                    if self.target:
                        self.target = self.locked_target()
                        version = version_of(self.target)
                    else:
                        refuse_if_taken(self.rows().filter(**{"name": form.cleaned_data["name"]}), "name")  # noqa: PIE804
                    saved = self.save(edit, form) if version == seen else None
                return self.saved(saved) if saved else self._overtaken(form, version)
            except ValidationError as error:
                form.show(error)
        return self.show(form, seen, status=400)

    def show(self, form: Form, seen: str, *, status: int = 200, **context: Any) -> HttpResponse:
        sent = self.request.POST
        shared = {
            "form": form,
            "seen": seen,
            "opened": sent.get("opened") if sent.get("seen") == seen else log_position(self.tenant),
            "target": self.target,
            "starts": {} if self.target else self.starts,
            "start": self.start,
            "noun": self.model.noun,
            "recent_changes": changes_of(self.target)[:RECENT_CHANGES] if self.target else (),
        }
        return self.page(
            self.template, status=status, listing=self.listing, **shared | self.context() | context
        )

    def _overtaken(self, form: Form, version: str) -> HttpResponse:
        """The form gets the new version, so that saving again is a knowing choice."""
        assert self.target
        changes = changes_of(self.target)
        theirs = list(changes_since(changes, self.request.POST.get("opened", ""))[:RECENT_CHANGES])
        return self.show(form, version, status=409, overtaken_by=changes.first(), their_changes=theirs)


class Removal[T: Configured](ConfigView[T]):
    """Asks first, and says what will happen."""

    permission = Permission.WRITE_CONFIG

    template: ClassVar[str] = "dashboard/removal.html"
    verb: ClassVar[str] = "Delete"
    consequence: ClassVar[str]

    def remove(self, edit: Edit, target: T) -> None:
        raise NotImplementedError

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show()

    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            with editing(self.actor, self.tenant, self.permission) as edit:
                self.remove(edit, self.locked_target())
        except ValidationError as error:
            return self.show(status=409, problems=error.messages)
        return self.back_to_list(f'The {self.model.noun} "{self.target}" was {self.verb.lower()}d.')

    def show(self, **context: Any) -> HttpResponse:
        return self.page(self.template, view=self, **context)
