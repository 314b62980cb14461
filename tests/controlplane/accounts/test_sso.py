import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from controlplane.accounts.sso_settings import identity_providers
from tenants.models import User
from tests.controlplane.accounts.people import account, add_authenticator, invite, join, sign_in, who
from tests.support.identity_provider import identity_provider

OWNER = "owner@example.com"


@pytest.fixture
def provider(settings):
    with identity_provider() as server, httpx.Client(verify=False, trust_env=False) as server.browser:
        apps = identity_providers(server.variables(DOMAINS="example.com"))
        settings.SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": apps}}
        yield server


def callback_for(client, provider, email, next_url="", **claims):
    provider.claims = {"email": email, "email_verified": True} | claims
    leaving = client.post("/accounts/sso/sso/", {"next": next_url})
    return provider.browser.get(leaving["Refresh"].partition("url=")[2]).headers["Location"]


def arrive(provider, email, **options):
    client = Client()
    client.landing = client.get(callback_for(client, provider, email, **options))
    return client


def test_only_a_verified_address_of_a_known_person_gets_in(provider, owner, settings):
    client = arrive(provider, "Owner@Example.com", next_url="/tenants/acme/members/")
    assert (who(client), client.landing.url) == (OWNER, "/tenants/acme/members/")
    assert arrive(provider, OWNER, next_url="https://elsewhere.example.com/").landing.url == "/"

    User.objects.create_user("kim@example.com")
    User.objects.create_user("someone@example.org")
    for email, claims in [
        (OWNER, {"email_verified": False}),
        (OWNER, {"email_verified": "false"}),
        (OWNER, {"email_verified": None}),
        (OWNER, {"aud": "another client"}),
        (OWNER, {"iss": "https://another.example.com"}),
        (OWNER, {"exp": 1}),
        (OWNER, {"sub": "not the one in userinfo"}),
        ("\N{KELVIN SIGN}im@example.com", {}),
        ("someone@example.org", {}),
        ("stranger@example.com", {}),
    ]:
        client = arrive(provider, email, **claims)
        assert (client.landing.status_code, who(client)) == (403, None), (email, claims)
    assert not User.objects.filter(email="stranger@example.com").exists()
    assert Client().get(callback_for(Client(), provider, OWNER)).status_code == 403

    settings.COUNTERSIGN_PUBLIC_URL = "https://gw.example.com"
    assert callback_for(Client(), provider, OWNER).startswith(
        "https://gw.example.com/accounts/sso/sso/callback/"
    )
    settings.SOCIALACCOUNT_PROVIDERS["openid_connect"]["APPS"][0]["settings"]["server_url"] += "/wrong"
    assert Client().post("/accounts/sso/sso/").status_code == 502


def test_it_admits_the_invited_evicts_a_claimant_and_keeps_the_second_factor(provider, owner):
    invite(owner, "new@example.com", "auditor")
    newcomer = arrive(provider, "new@example.com")
    assert newcomer.get("/tenants/acme/members/").status_code == 200
    assert account("new").is_confirmed

    claimant = join(invite(owner, "claimed@example.com"))
    assert who(arrive(provider, "claimed@example.com")) == "claimed@example.com"
    assert who(claimant) is who(sign_in("claimed@example.com")) is None

    add_authenticator(newcomer)
    again = arrive(provider, "new@example.com")
    assert (again.landing.url, who(again)) == ("/accounts/login/second-factor/", None)


def test_unsafe_settings_are_refused_by_name():
    one = {"COUNTERSIGN_OIDC_ISSUER": "https://id.example.com"}
    whole = one | {"COUNTERSIGN_OIDC_CLIENT_ID": "a", "COUNTERSIGN_OIDC_CLIENT_SECRET": "b"}
    both = whole | {name.replace("OIDC_", "OIDC_ACME_"): value for name, value in whole.items()}
    for environ, complaint in [
        (one, "COUNTERSIGN_OIDC_CLIENT_ID"),
        (whole | {"COUNTERSIGN_OIDC_ISSUER": "http://localhost.example.com"}, "https"),
        (both, "COUNTERSIGN_OIDC_ACME_DOMAINS"),
    ]:
        with pytest.raises(ImproperlyConfigured, match=complaint):
            identity_providers(environ)
    both |= {"COUNTERSIGN_OIDC_DOMAINS": "example.com", "COUNTERSIGN_OIDC_ACME_DOMAINS": "example.org"}
    assert [each["provider_id"] for each in identity_providers(both)] == ["acme", "sso"]
