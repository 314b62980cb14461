"""The list of receipts, the keys that check them, and archives of a period."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Prefetch, prefetch_related_objects
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import path
from django.utils import timezone

from controlplane.archives import actions
from controlplane.archives.tables import Archive
from controlplane.dashboard import downloads
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.errors import error_response
from controlplane.dashboard.filters import ReceiptFilter, agent_names
from controlplane.dashboard.forms import Form
from controlplane.dashboard.lists import FilteredList
from controlplane.dashboard.paging import Page
from gateway.models import Session
from tenants.roles import Permission


class ReceiptList(FilteredList):
    permission = Permission.READ_EVIDENCE
    template = "dashboard/receipts/list.html"
    filter = ReceiptFilter

    def context(self, page: Page) -> dict[str, Any]:
        sessions = Session.unscoped.defer("histories")
        prefetch_related_objects(page.rows, Prefetch("session", sessions), "session__agent")
        return {"agents": agent_names(self.tenant)}


class KeysFile(TenantView):
    # They are public, and a member needs them to check their own bundles.
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponseBase:
        return downloads.keys_file(self.tenant)


class ArchiveForm(Form):
    since = forms.DateField(label="First day", widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="Last day", widget=forms.DateInput({"type": "date"}))
    agent = forms.CharField(required=False, widget=forms.Select)
    content = forms.BooleanField(
        label="Include prompts and replies",
        required=False,
        help_text="Each download then goes into the content log.",
    )


class Archives(TenantView):
    permission = Permission.READ_EVIDENCE

    def get(self, request: HttpRequest) -> HttpResponse:
        today = timezone.localdate()
        usual = {"since": today.replace(day=1), "until": today, "agent": ""}
        initial = {name: request.GET.get(name) or value for name, value in usual.items()}
        return self._show(ArchiveForm(initial=initial))

    def post(self, request: HttpRequest) -> HttpResponse:
        form = ArchiveForm(request.POST)
        if form["content"].data:
            self.require(Permission.READ_CONTENT)
        if form.is_valid():
            try:
                actions.request_archive(self.actor, self.tenant, **form.cleaned_data)
                return redirect("archives", self.tenant.slug)
            except ValidationError as error:
                form.show(error)
        return self._show(form, status=400)

    def _show(self, form: ArchiveForm, status: int = 200) -> HttpResponse:
        names = agent_names(self.tenant)
        form.fields["agent"].widget.choices = [("", "All agents"), *zip(names, names, strict=True)]
        archives = list(actions.kept(self.tenant).order_by("-id"))
        return self.page(
            "dashboard/receipts/archives.html",
            status=status,
            form=form,
            archives=[(archive, actions.may_delete(self.actor, archive)) for archive in archives],
            is_building=any(archive.state == Archive.State.BUILDING for archive in archives),
            most=actions.MAX_ARCHIVES,
            days=actions.LIFETIME.days,
            keys_name=downloads.keys_name(self.tenant),
        )


class _ArchiveView(TenantView):
    permission = Permission.READ_EVIDENCE

    archive: Archive

    def fetch(self) -> None:
        super().fetch()
        self.archive = get_object_or_404(actions.kept(self.tenant), id=self.kwargs["id"])


class ArchiveFile(_ArchiveView):
    def get(self, request: HttpRequest) -> HttpResponseBase:
        try:
            return downloads.archive_file(request, self.actor, self.archive)
        except actions.NotReady as error:
            return error_response(request, 409, error.code, str(error))


class DeleteArchive(_ArchiveView):
    def post(self, request: HttpRequest) -> HttpResponse:
        actions.delete_archive(self.actor, self.archive)
        messages.success(request, "The archive is deleted. Its receipts stay.")
        return redirect("archives", self.tenant.slug)


pages = [
    path("", ReceiptList.as_view(), name="receipts"),
    path("archives/", Archives.as_view(), name="archives"),
    path("archives/<uuid:id>/download/", ArchiveFile.as_view(), name="archive_file"),
    path("archives/<uuid:id>/delete/", DeleteArchive.as_view(), name="delete_archive"),
]
