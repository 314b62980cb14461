"""A passkey's response counts only if it was made on our own page."""

import json
from hashlib import sha256

import pytest
from allauth.account.utils import user_pk_to_url_str
from allauth.mfa.models import Authenticator
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.test import Client
from fido2.cose import EdDSA
from fido2.utils import websafe_encode
from fido2.webauthn import AttestationObject, AttestedCredentialData, AuthenticatorData

from controlplane.accounts.links import create_sign_in_link
from tests.controlplane.accounts.people import account

# django-allauth builds fido2's server without the option, so our forms make the check.
pytestmark = pytest.mark.filterwarnings("ignore:The default verify_top_origin")

KEY, KEY_ID, SITE = Ed25519PrivateKey.generate(), b"key", sha256(b"localhost").digest()
FLAGS = AuthenticatorData.FLAG.UP | AuthenticatorData.FLAG.UV
FRAMED = [{"crossOrigin": True}, {"topOrigin": "https://other.example"}]


def registration(client_data):
    key = AttestedCredentialData.create(bytes(16), KEY_ID, EdDSA.from_cryptography_key(KEY.public_key()))
    data = AuthenticatorData.create(SITE, FLAGS | AuthenticatorData.FLAG.AT, 0, key)
    return {"attestationObject": AttestationObject.create("none", data, {})}


def assertion(client_data):
    data = AuthenticatorData.create(SITE, FLAGS, 0)
    return {
        "authenticatorData": data,
        "signature": KEY.sign(data + sha256(client_data).digest()),
        "userHandle": user_pk_to_url_str(account("owner")).encode(),
    }


def is_accepted(browser, path, respond, **framing):
    browser.get(f"/accounts/{path}/", headers={"Accept": "application/json"} if "login/p" in path else {})
    client_data = {
        "type": "webauthn.create" if respond is registration else "webauthn.get",
        "challenge": browser.session["mfa.webauthn.state"]["challenge"],
        "origin": "https://localhost",
    }
    text, key_id = json.dumps(client_data | framing).encode(), websafe_encode(KEY_ID)
    response = {
        name: websafe_encode(each) for name, each in (respond(text) | {"clientDataJSON": text}).items()
    }
    credential = {"id": key_id, "rawId": key_id, "type": "public-key", "response": response}
    before = list(Authenticator.objects.values())
    browser.post(f"/accounts/{path}/", {"credential": json.dumps(credential)})
    # Adding a passkey makes a row, and using one dates it.
    return list(Authenticator.objects.values()) != before


@pytest.mark.parametrize("framing", FRAMED)
def test_a_response_from_a_frame_is_refused_everywhere(acme, framing):
    first, second, third = (Client(headers={"Host": "localhost"}) for _ in range(3))

    def try_both(browser, path, respond):
        assert not is_accepted(browser, path, respond, **framing), path
        assert is_accepted(browser, path, respond), path

    first.post(create_sign_in_link(account("owner"), ""))
    try_both(first, "passkeys/add", registration)
    try_both(first, "confirm/passkey", assertion)
    try_both(second, "login/passkey", assertion)
    third.post(create_sign_in_link(account("owner"), ""))
    try_both(third, "login/second-factor", assertion)
