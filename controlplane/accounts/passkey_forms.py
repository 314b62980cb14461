"""Passkey forms that refuse a response made inside another site's frame. django-allauth would accept it."""

from collections.abc import Callable
from typing import Any

from allauth.mfa.adapter import get_adapter
from allauth.mfa.webauthn import forms as allauth_forms
from allauth.mfa.webauthn.internal.auth import parse_authentication_response, parse_registration_response
from django import forms


def _credential_field(parse: Callable[[Any], Any]) -> forms.Field:
    def refuse_cross_origin(credential: Any) -> None:
        client_data = parse(credential).response.client_data
        if client_data.cross_origin or client_data.top_origin is not None:
            raise get_adapter().validation_error("incorrect_code")

    return forms.JSONField(widget=forms.HiddenInput, validators=[refuse_cross_origin])


class Add(allauth_forms.AddWebAuthnForm):  # type: ignore[misc]
    credential = _credential_field(parse_registration_response)


class SignIn(allauth_forms.LoginWebAuthnForm):  # type: ignore[misc]
    credential = _credential_field(parse_authentication_response)


class SecondFactor(allauth_forms.AuthenticateWebAuthnForm):  # type: ignore[misc]
    credential = _credential_field(parse_authentication_response)


class Confirm(allauth_forms.ReauthenticateWebAuthnForm):  # type: ignore[misc]
    credential = _credential_field(parse_authentication_response)
