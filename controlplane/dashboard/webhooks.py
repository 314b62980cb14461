"""The pages on which webhooks are added, changed and removed."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils import timezone

from controlplane.dashboard import deliveries
from controlplane.dashboard.addresses import public_origin
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.editors import ConfigView, Editor, Removal
from controlplane.dashboard.forms import Form
from controlplane.versions import version_of
from tenants.actions.editing import Edit, editing
from tenants.actions.webhooks import OVERLAP_HOURS, retire_webhook, rotate_secret, save_webhook
from tenants.roles import Permission
from tenants.webhooks import Topic, Webhook


class WebhookForm(Form):
    name = forms.CharField(max_length=64, help_text="Such as on-call. It cannot change.")
    url = forms.CharField(
        label="URL",
        help_text="Stored encrypted. Only its host is shown again.",
        widget=forms.URLInput(attrs={"autocomplete": "off", "spellcheck": "false"}),
    )
    format = forms.ChoiceField(
        choices=[
            (Webhook.Format.JSON, "JSON, for your own code"),
            (Webhook.Format.SLACK, "Slack, for an incoming webhook"),
        ],
        initial=Webhook.Format.JSON,
        widget=forms.RadioSelect,
    )
    events = forms.MultipleChoiceField(
        choices=Topic.choices,
        initial=Topic.values,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one event."},
    )
    enabled = forms.BooleanField(
        required=False, initial=True, help_text="While it is paused, events are not kept for it."
    )


class RotationForm(Form):
    overlap_hours = forms.TypedChoiceField(
        label="The old secret also signs",
        choices=[(0, "No longer"), (1, "For an hour"), (24, "For a day"), (168, "For a week")],
        coerce=int,
        initial=OVERLAP_HOURS,
        help_text="Meanwhile each message has both signatures, so your receiver can switch at any time.",
    )


class WebhookList(ConfigView[Webhook]):
    model, listing = Webhook, "webhooks"

    def get(self, request: HttpRequest) -> HttpResponse:
        # A tenant has few enough for one page.
        webhooks = self.rows().select_related("outbox").order_by("name")
        origin = None if settings.COUNTERSIGN_PUBLIC_URL else public_origin()
        return self.page("dashboard/webhooks/list.html", webhooks=webhooks, default_origin=origin)


class WebhookEditor(Editor[Webhook]):
    model, listing = Webhook, "webhooks"
    template = "dashboard/webhooks/editor.html"

    def form(self, data: Mapping[str, Any] | None) -> Form:
        form = WebhookForm(data, initial=self.target.describe() if self.target else None)
        if self.target:
            del form.fields["name"]
            form.fields["url"].required = False
            form.fields["url"].help_text = f"It is at {self.target.host}. Leave this empty to keep it."
        return form

    def save(self, edit: Edit, form: Form) -> Webhook:
        values: dict[str, Any] = dict(form.cleaned_data)
        if self.target:
            values["name"] = self.target.name
        values["url"] = values["url"] or None
        return save_webhook(edit, **values)

    def saved(self, target: Webhook) -> HttpResponse:
        if self.target or target.format == Webhook.Format.SLACK:
            return super().saved(target)
        return _show_secret(self, target)

    def context(self) -> dict[str, Any]:
        return {"overlaps": bool(self.target and len(self.target.secrets_at(timezone.now())) > 1)}


class RotateSecret(ConfigView[Webhook]):
    model, listing = Webhook, "webhooks"
    permission = Permission.WRITE_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        return self._ask(RotationForm())

    def post(self, request: HttpRequest) -> HttpResponse:
        form = RotationForm(request.POST)
        if form.is_valid():
            try:
                with editing(self.actor, self.tenant) as edit:
                    self.target = webhook = self.locked_target()
                    # Reloading the page would otherwise rotate again, and end the receiver's secret at once.
                    if request.POST.get("seen") != version_of(webhook):
                        raise ValidationError("The webhook has changed since you opened this. Rotate anyway?")
                    rotate_secret(edit, webhook, form.cleaned_data["overlap_hours"])
                return _show_secret(self, webhook)
            except ValidationError as error:
                form.show(error)
        return self._ask(form, status=400)

    def _ask(self, form: Form, status: int = 200) -> HttpResponse:
        assert self.target
        context = {"form": form, "target": self.target, "seen": version_of(self.target)}
        return self.page("dashboard/webhooks/rotate.html", status=status, **context)


class RemoveWebhook(Removal[Webhook]):
    model, listing = Webhook, "webhooks"
    consequence = "Messages that still wait are not sent. Its URL, its secret and its deliveries are erased."

    def remove(self, edit: Edit, target: Webhook) -> None:
        retire_webhook(edit, target)


def _show_secret(view: TenantView, webhook: Webhook) -> HttpResponse:
    return view.page("dashboard/webhooks/secret.html", target=webhook, secret=webhook.secret())


pages = [
    path("", WebhookList.as_view(), name="webhooks"),
    path("new/", WebhookEditor.as_view(), name="new_webhook"),
    path("edit/<str:name>/", WebhookEditor.as_view(), name="webhook"),
    path("remove/<str:name>/", RemoveWebhook.as_view(), name="remove_webhook"),
    path("rotate/<str:name>/", RotateSecret.as_view(), name="rotate_webhook"),
    path("test/<str:name>/", deliveries.SendTest.as_view(), name="test_webhook"),
    path("deliveries/", deliveries.DeliveryList.as_view(), name="deliveries"),
    path("deliveries/<uuid:id>/", deliveries.DeliveryPage.as_view(), name="delivery"),
    path("deliveries/<uuid:id>/resend/", deliveries.Resend.as_view(), name="resend_delivery"),
]
