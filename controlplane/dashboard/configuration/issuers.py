"""The pages of issuers."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from controlplane.dashboard.configuration.issuer_templates import TEMPLATES
from controlplane.dashboard.configuration.key_forms import ScopeFields, initial_scopes
from controlplane.dashboard.editors import ConfigView, Editor, Listing, Removal
from controlplane.dashboard.forms import Form, Lines, NamedForm, Rows
from controlplane.dashboard.pickers import Choices, Names
from gateway.policy.json_text import read_strictly
from tenants.actions.editing import Edit
from tenants.actions.issuers import retire_issuer, save_issuer
from tenants.models import Issuer


def _claim(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=False, max_length=256)


class IssuerForm(NamedForm, ScopeFields):
    name = forms.CharField(max_length=64, help_text="Your own name for it, such as sso.")
    issuer = forms.CharField(max_length=2000, help_text="The JWT's iss, exactly.")
    audience = forms.CharField(max_length=2000, help_text="What the JWT's aud must hold.")
    use = forms.ChoiceField(label="Its JWTs are", choices=Issuer.Use.choices, widget=forms.RadioSelect)
    required_claims = Rows(
        {
            "claim": forms.CharField(label="Claim", widget=forms.TextInput(attrs={"placeholder": "Claim"})),
            "patterns": Lines(
                label="Patterns",
                widget=forms.Textarea(attrs={"rows": 1, "placeholder": "Patterns, one on each line"}),
            ),
        },
        "claim",
        help_text="Each claim must match one of its patterns, where * matches anything. "
        "With an issuer that others use too, these say which JWTs are yours.",
    )
    agent_claim = _claim("Agent claim", "Needed with several agents.")
    subject_claim = _claim("Subject claim", "Empty for no subject.")
    team_claim = _claim("Team claim", "Empty for the agent's team.")
    instance_claim = _claim("Instance claim", "Names one running copy of the agent.")
    scope_claim = _claim("Scope claim", "If a JWT has it, it narrows the scopes.")
    qualify_subjects = forms.BooleanField(
        label="Keep its subjects apart",
        required=False,
        help_text="They are called NAME:SUBJECT. Without this, the issuer can speak for anyone's subject.",
    )
    jwks_url = forms.CharField(label="JWKS URL", required=False, max_length=2000)
    jwks = forms.CharField(
        label="Or the JWKS itself",
        required=False,
        widget=Lines.widget,
        help_text="Paste the public keys of an issuer that the gateway cannot reach.",
    )

    def clean_jwks(self) -> Any:
        text = self.cleaned_data["jwks"].removeprefix("\N{BYTE ORDER MARK}")
        try:
            return read_strictly(text.encode()) if text else None
        except ValueError:
            raise ValidationError('This is not JSON. A JWKS starts with {"keys": [.') from None

    def clean_required_claims(self) -> dict[str, list[str]]:
        rows = self.cleaned_data["required_claims"]
        if len(claims := dict(rows)) < len(rows):
            raise ValidationError("Name each claim once, with all its patterns.")
        return claims


def _claim_rows(required: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(claim, each if isinstance(each, str) else "\n".join(each)) for claim, each in required.items()]


def _as_stored(typed: Mapping[str, list[str]], stored: Mapping[str, Any]) -> dict[str, Any]:
    """An untouched claim keeps its stored form, since any change to an issuer can end its tokens."""
    shown = {claim.strip(): (claim, Lines().clean(text)) for claim, text in _claim_rows(stored)}

    def entries() -> Iterable[tuple[str, Any]]:
        for claim, patterns in typed.items():
            spelled, before = shown.get(claim, (claim, None))
            yield (spelled, stored[spelled]) if before == patterns else (claim, patterns)

    return dict(entries())


class _Issuers(ConfigView[Issuer]):
    model = Issuer
    listing = "issuers"

    def rows(self) -> QuerySet[Issuer]:
        return super().rows().prefetch_related("agents")


class IssuerList(_Issuers, Listing[Issuer]):
    template = "dashboard/issuers/list.html"
    search_in = ("name", "issuer")


class IssuerEditor(_Issuers, Editor[Issuer]):
    template = "dashboard/issuers/editor.html"
    starts = TEMPLATES

    def form(self, data: Mapping[str, Any] | None) -> Form:
        issuer = self.target or Issuer()
        initial = {name: getattr(issuer, name) for name in Issuer.SETTINGS} | {
            "agents": [agent.name for agent in issuer.active_agents()] if self.target else [],
            "jwks": json.dumps(issuer.jwks, indent=2) if issuer.jwks else "",
            "required_claims": _claim_rows(issuer.required_claims),
            **(initial_scopes(issuer.scopes) if self.target else initial_scopes()),
        }
        form = IssuerForm(data, initial | self.start.values, is_new=self.target is None)
        form.fields["agents"] = Names(Choices(self.tenant, "agents"), help_text="Those that its JWTs may be.")
        for name, example in self.start.examples.items():
            form.fields[name].widget.attrs["placeholder"] = example
        return form

    def save(self, edit: Edit, form: Form) -> Issuer:
        assert isinstance(form, IssuerForm)
        typed = {name: form.cleaned_data[name] for name in (*Issuer.SETTINGS, "agents")}
        claims = _as_stored(typed["required_claims"], self.target.required_claims if self.target else {})
        typed.update(scopes=form.all_scopes(), required_claims=claims)
        return save_issuer(edit, **typed)


class IssuerRemoval(_Issuers, Removal[Issuer]):
    consequence = (
        "Its JWTs, and every token that came of them, are refused from now on. Their running calls stop."
    )

    def remove(self, edit: Edit, target: Issuer) -> None:
        retire_issuer(edit, target)
