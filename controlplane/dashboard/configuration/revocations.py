"""The pages of revocations."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize

from controlplane.dashboard.downloads import attach
from controlplane.dashboard.editors import ConfigView, Listing
from controlplane.dashboard.forms import Form
from gateway.identity.revocations import receipt_of
from tenants.actions.editing import Edit, editing
from tenants.actions.revocations import TARGETS, revoke, what_falls
from tenants.models import Member, Revocation, subject_key
from tenants.roles import Permission
from tenants.validators import validate_printable

Kind = Revocation.Kind
SHOWN_KEYS = 20


class RevocationForm(Form):
    kind = forms.ChoiceField(
        label="What to revoke",
        initial=Kind.KEY,
        widget=forms.RadioSelect,
        choices=[
            (Kind.KEY, "One agent key, by its id"),
            (Kind.AGENT, "An agent's keys and tokens, by its name"),
            (Kind.SUBJECT, "A subject's keys and tokens, by name or email address"),
            (Kind.INSTANCE, "An instance's tokens, by its name as sessions show it"),
            (Kind.TOKEN, "One token, by its id (jti)"),
        ],
    )
    target = forms.CharField(label="Id or name", max_length=256, help_text="Never the key or token itself.")
    reason = forms.CharField(
        required=False,
        max_length=500,
        validators=[validate_printable],
        help_text="Optional, and for your own records. It is not in the receipt, and cannot be erased.",
    )

    def field_for(self, name: str) -> str | None:
        return "target" if name in TARGETS else super().field_for(name)


class _Revocations(ConfigView[Revocation]):
    model = Revocation
    listing = "revocations"
    lookup = "pk"


class RevocationList(_Revocations, Listing[Revocation]):
    template = "dashboard/revocations/list.html"
    search_in = ("target", "reason", "by")

    def found(self) -> QuerySet[Revocation]:
        found = super().found()
        if text := self.request.GET.get("q", "").strip():
            found |= self.rows().filter(target=subject_key(self.tenant.journal_key(), text))
        return found.defer("receipt")

    def context(self, rows: list[Any]) -> dict[str, Any]:
        # A receipt names a person only by their account's id.
        ids = [row.by.removeprefix("user ") for row in rows if row.by.removeprefix("user ").isdecimal()]
        members = Member.of(self.tenant).filter(user__in=ids).select_related("user")
        emails = {member.as_actor().public_name: member.user.email for member in members}
        return {"rows": [(row, emails.get(row.by, row.by)) for row in rows]}


class NewRevocation(_Revocations):
    """The first POST only shows what would fall."""

    permission = Permission.WRITE_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.page("dashboard/revocations/new.html", form=RevocationForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        form = RevocationForm(request.POST)
        if form.is_valid() and "back" not in request.POST:
            try:
                return self._revoke(form) if "confirmed" in request.POST else self._ask(form)
            except ValidationError as error:
                form.show(error)
        return self.page("dashboard/revocations/new.html", status=400 if form.errors else 200, form=form)

    def _ask(self, form: Form) -> HttpResponse:
        typed = form.cleaned_data
        keys = what_falls(Edit(self.actor, self.tenant), typed["kind"], typed["target"])
        return self.page(
            "dashboard/revocations/confirm.html",
            form=form,
            typed=typed,
            keys=keys[:SHOWN_KEYS],
            key_count=len(keys),
            more_keys=len(keys[SHOWN_KEYS:]),
        )

    def _revoke(self, form: Form) -> HttpResponse:
        typed = form.cleaned_data
        with editing(self.actor, self.tenant) as edit:
            fallen = len(revoke(edit, reason=typed["reason"], **{typed["kind"]: typed["target"]}).key_ids)
        with_it = f" {fallen:,} key{pluralize(fallen)} fell with it." if fallen else ""
        messages.success(self.request, f"The revocation is in force.{with_it}")
        return redirect(self.listing, self.tenant.slug)


class RevocationReceipt(_Revocations):
    def get(self, request: HttpRequest) -> HttpResponse:
        assert self.target
        name = f"{self.tenant.slug}.revocation-{self.target.pk}.json"
        return attach(JsonResponse(receipt_of(self.target)), name)
