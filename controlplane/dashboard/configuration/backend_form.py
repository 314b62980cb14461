"""The form of a backend: its address, its write-only key and, for a tool backend, its settings and auth."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from controlplane.dashboard.forms import Lines, NamedForm, shown_when
from tenants.actions.backends import SETTINGS, read_settings
from tenants.models import SERVED_MODEL_KINDS, TOOL_KINDS, Backend, BackendKind
from tenants.policies.shapes import given_fields
from tenants.tool_auth import AUTH_FIELDS
from tenants.tool_settings import ToolSettings

_USABLE_KINDS = (*SERVED_MODEL_KINDS, *TOOL_KINDS, BackendKind.AUTHZEN)
_IS_TOOL = " ".join(TOOL_KINDS)
# For these an empty text differs from none at all, so each has a box that stands for the empty text.
_CAN_BE_EMPTY = ("prefix", "resource")


def _text(label: str, help_text: str, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=False, max_length=2000, **options)


def _number(label: str, help_text: str) -> forms.IntegerField:
    return forms.IntegerField(label=label, help_text=help_text, required=False)


class BackendForm(NamedForm):
    name = forms.CharField(max_length=64, help_text="Models and agents refer to it by this, such as openai.")
    kind = forms.ChoiceField(
        choices=[
            (kind, label if kind in _USABLE_KINDS else f"{label} (not served by this release)")
            for kind, label in BackendKind.choices
        ]
    )
    url = forms.CharField(
        label="URL",
        max_length=2000,
        help_text="For a provider, what its SDK takes as the base URL. For a tool server, its endpoint.",
    )
    auth_kind = forms.ChoiceField(
        label="Credential that it gets",
        required=False,
        choices=[
            ("header", "The key, in a header"),
            ("none", "None"),
            ("client_credentials", "OAuth: the gateway's own token (client credentials)"),
            ("consent", "OAuth: a token for an account that an admin connects"),
            ("exchange", "A token for each caller and tool (exchange)"),
            ("caller", "The caller's own token, if it was issued for this backend"),
        ],
        help_text="Agents never see it. With OAuth, the key is the client's secret. "
        "A choice that takes no key erases the stored one.",
    )
    auth_header = _text("Header", "The header that takes the key.")
    auth_prefix = _text("Prefix", "Empty for Bearer in Authorization, and nothing elsewhere.", strip=False)
    auth_no_prefix = forms.BooleanField(label="Send the key with no prefix", required=False)
    auth_client_id = _text("Client id", "For a consent, empty lets the gateway register itself.")
    auth_issuer = _text(
        "Issuer", "The authorization server. A client with a secret needs this or a token URL."
    )
    auth_authorization_url = _text("Authorization URL", "Where an admin consents. Empty to discover it.")
    auth_token_url = _text(
        "Token URL", "Empty to discover it. For an exchange, empty uses the gateway's own tokens."
    )
    auth_client_auth = forms.ChoiceField(
        label="How the secret is sent",
        required=False,
        choices=[("", "As the server's metadata says"), ("basic", "HTTP Basic"), ("post", "In the form")],
    )
    auth_scopes = Lines(label="Scopes", required=False, help_text="Those to ask for, one on each line.")
    auth_audience = _text("Audience", "What tokens call the backend, for a server that wants to know.")
    auth_resource = _text("Resource", "RFC 8707's parameter. Empty for the backend's URL.")
    auth_no_resource = forms.BooleanField(label="Send no resource", required=False)
    api_key = forms.CharField(
        label="Key",
        required=False,
        max_length=8192,
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password"}),
        help_text="Stored encrypted, and never shown again. Empty if it needs none.",
    )
    remove_key = forms.BooleanField(label="Remove the stored key", required=False)
    consequential = Lines(
        label="Consequential tools",
        required=False,
        help_text="Its own names, one on each line; * matches anything. "
        "A second call with the same arguments counts as a retry, and does not run again.",
    )
    retry_window_seconds = _number("Retry window", "Seconds for which that holds.")
    timeout_seconds = _number("Timeout", "Seconds for a whole call.")
    max_concurrent = _number("Calls at once", "From each worker.")
    pin_tools = forms.BooleanField(
        label="Pin its tools",
        required=False,
        help_text="Withhold a new or changed tool until an admin accepts it.",
    )

    def __init__(
        self, data: Mapping[str, Any] | None, backend: Backend | None, start: dict[str, Any]
    ) -> None:
        own = {"name": backend.name, "kind": backend.kind, "url": backend.url} if backend else start
        settings = backend.tool_settings() if backend else ToolSettings()
        super().__init__(data, _initial(settings) | own, is_new=backend is None)
        if backend and backend.has_api_key:
            self.fields["api_key"].label = "New key"
            self.fields[
                "api_key"
            ].help_text = (
                "A key is stored, and is never shown. Empty keeps it, unless it would go to another server."
            )
        else:
            del self.fields["remove_key"]
        self.fields["auth_kind"].widget.attrs |= shown_when(kind=_IS_TOOL)
        for name, field in self.fields.items():
            setting = name.removeprefix("auth_").removeprefix("no_")
            if name.startswith("auth_") and name != "auth_kind":
                kinds = " ".join(kind for kind, taken in AUTH_FIELDS.items() if setting in taken)
                field.widget.attrs |= shown_when(kind=_IS_TOOL, auth_kind=kinds)

    @property
    def connection_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in SETTINGS]

    def field_for(self, name: str) -> str | None:
        # Such as auth.scopes.0 or consequential.3.
        path = [step for step in name.split(".") if not step.isdecimal()]
        return super().field_for("auth_kind" if name == "auth" else "_".join(path))

    def clean(self) -> None:
        if self.cleaned_data.get("api_key") and self.cleaned_data.get("remove_key"):
            self.add_error("remove_key", "Give a new key or remove the stored one, not both.")

    def values(self) -> dict[str, Any]:
        """For `save_backend`. Fields that the chosen kinds do not take are hidden, and so are left out."""
        typed = self.cleaned_data
        taken = SETTINGS if typed["kind"] in TOOL_KINDS else ()
        settings = {name: self._auth() if name == "auth" else typed[name] for name in taken}
        return {name: typed[name] for name in ("name", "kind", "url")} | {
            "api_key": "" if typed.get("remove_key") else typed["api_key"] or None,
            "settings": read_settings(typed["kind"], settings),
        }

    def ask_for_key_again(self) -> None:
        """No page holds a key, so saving the corrected form would otherwise leave it out unnoticed."""
        if self.data.get("api_key") and not self.has_error("api_key"):
            self.add_error("api_key", "Enter the key again: a page never holds one.")

    def _auth(self) -> dict[str, Any]:
        typed = self.cleaned_data
        kind = typed["auth_kind"] or "header"
        for name in AUTH_FIELDS[kind]:
            if typed.get(f"auth_no_{name}") and typed[f"auth_{name}"]:
                raise ValidationError({f"auth_{name}": "Clear this, or untick the box below."})
        return {"kind": kind} | {
            name: "" if typed.get(f"auth_no_{name}") else typed[f"auth_{name}"] or None
            for name in AUTH_FIELDS[kind]
        }


def _initial(settings: ToolSettings) -> dict[str, Any]:
    auth = given_fields(settings.auth, with_defaults=True)
    return (
        given_fields(settings, with_defaults=True)
        | {f"auth_{name}": value for name, value in auth.items()}
        | {f"auth_no_{name}": auth[name] == "" for name in _CAN_BE_EMPTY}
    )
