"""The two forms of a first visit: a provider, which is tested before it is saved, and an agent."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from controlplane.dashboard.forms import Form
from controlplane.model_listing import ListingFailed, first_chat_model, list_models
from controlplane.private_addresses import is_plainly_refused
from controlplane.setup.first_tenant import Provider
from controlplane.setup.presets import PRESETS
from tenants import validators
from tenants.models import AddressAllowance, Tenant


class ProviderForm(Form):
    provider = forms.ChoiceField(choices=[(name, preset.title) for name, preset in PRESETS.items()])
    api_key = forms.CharField(
        label="API key",
        required=False,
        validators=[validators.validate_credential],
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. A local server may need none.",
    )
    url = forms.CharField(
        label="Base URL",
        required=False,
        max_length=2000,
        validators=[validators.validate_backend_url],
        help_text="Empty for the provider's usual one.",
    )
    model = forms.CharField(
        label="Model to try first",
        required=False,
        max_length=256,
        validators=[validators.validate_model_name],
        help_text="Empty to have one chosen. Agents may ask for any.",
    )

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if not self.errors and not (values["url"] or PRESETS[values["provider"]].url):
            raise ValidationError({"url": "This provider has no usual address. Give yours."})
        return values

    def tested(self, tenant: Tenant, *, is_operator: bool) -> Provider:
        """Asks the provider for its models. As with `init`, an operator may name a private address."""
        values = self.cleaned_data
        preset = PRESETS[values["provider"]]
        url = preset.base_url(values["url"] or preset.url)
        needs_allowance = is_operator and is_plainly_refused(url)
        is_allowed = needs_allowance or AddressAllowance.covers(tenant, url)
        try:
            listed = list_models(url, values["api_key"], address_allowed=is_allowed)
        except ListingFailed as error:
            raise ValidationError(f"The test failed, so nothing was saved. {error}") from None
        if not (model := values["model"] or preset.sample_model or first_chat_model(listed)):
            raise ValidationError({"model": "The provider answered, but lists no model. Name one."})
        return Provider(preset, url, values["api_key"], "", [model], needs_allowance)


class AgentForm(Form):
    name = forms.CharField(
        label="Agent's name",
        max_length=64,
        initial="my-agent",
        help_text="One for each program that calls, so that each has its own keys, limits and receipts.",
    )
