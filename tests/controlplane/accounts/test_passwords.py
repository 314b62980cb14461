import pytest
from django.test import Client

from controlplane.accounts.links import create_sign_in_link
from controlplane.models import CacheEntry
from tenants.models import User

PASSWORD = "correct horse battery"
NEW = {"password1": "another long phrase", "password2": "another long phrase"}


@pytest.fixture
def user(acme):
    user = User.objects.get(email="owner@example.com")
    user.set_password(PASSWORD)
    user.save()
    return user


def sign_in(client, password=PASSWORD, email="owner@example.com", address="127.0.0.1", **extra):
    return client.post(
        "/accounts/login/", {"login": email, "password": password, **extra}, REMOTE_ADDR=address
    )


def is_signed_in(client):
    return client.get("/tenants/acme/sessions/").status_code == 200


def test_sign_in_and_out(client, user):
    assert client.get("/").url == "/accounts/login/?next=/"
    assert sign_in(client, email="Owner@Example.com").url == "/"
    assert client.get("/accounts/logout/").status_code == 200
    assert is_signed_in(client)
    client.post("/accounts/logout/")
    assert not is_signed_in(client)


def test_sign_in_never_leads_to_another_site(client, user):
    assert sign_in(client, next="https://elsewhere.example.com/").url == "/"


def test_a_wrong_password_an_unknown_address_and_no_password_look_alike(client, user):
    for email in ("owner@example.com", "nobody@example.com", "auditor@example.com"):
        assert "not correct" in sign_in(client, "guess", email).text
    assert not is_signed_in(client)


def test_a_deactivated_person_is_out_at_once(client, user):
    sign_in(client)
    User.objects.update(is_active=False)
    assert not is_signed_in(client)
    assert "deactivated" in client.get(sign_in(client).url).text


def test_guesses_at_one_account_are_counted_in_the_database(client, user):
    for number in range(5):
        sign_in(client, "guess", address=f"127.0.0.{number + 2}")
    assert "Too many failed login attempts" in sign_in(client).text
    # With the rows gone the count is gone, so no process keeps one of its own.
    CacheEntry.objects.all().delete()
    assert sign_in(client).status_code == 302


def test_a_flood_from_one_address_gets_429(client, user):
    statuses = [sign_in(client, "guess", f"user{number}@example.com").status_code for number in range(31)]
    assert statuses == [200] * 30 + [429]


def test_sign_up_is_closed(client, db):
    page = client.post("/accounts/signup/", {"email": "new@example.com", "password1": PASSWORD})
    assert "Sign-up is closed" in page.text
    assert not User.objects.exists()


def test_a_first_password_is_set_and_must_be_strong(owner):
    assert owner.get("/accounts/password/change/").url == "/accounts/password/set/"
    assert "too short" in owner.post("/accounts/password/set/", {"password1": "x", "password2": "x"}).text
    assert owner.post("/accounts/password/set/", NEW).url == "/"
    assert sign_in(Client(), NEW["password1"]).status_code == 302


def test_a_change_needs_the_old_password_and_signs_other_browsers_out(client, user):
    other = Client()
    sign_in(client)
    sign_in(other)
    assert client.post("/accounts/password/change/", NEW).status_code == 200
    assert client.post("/accounts/password/change/", NEW | {"oldpassword": PASSWORD}).status_code == 302
    assert is_signed_in(client)
    assert not is_signed_in(other)


def test_only_a_fresh_link_replaces_a_forgotten_password(client, user, monkeypatch):
    client.post(create_sign_in_link(user, "http://testserver"))
    assert client.post("/accounts/password/change/", NEW).status_code == 302
    user.refresh_from_db()
    assert user.check_password(NEW["password1"])

    monkeypatch.setattr("controlplane.accounts.adapter.RECENT_SECONDS", 0)
    assert "oldpassword" in client.post("/accounts/password/change/", NEW).context["form"].errors


def test_sign_in_works_behind_a_proxy_that_ends_tls(user, settings):
    settings.ALLOWED_HOSTS = ["gw.example.com"]
    settings.CSRF_TRUSTED_ORIGINS = ["https://gw.example.com"]
    client = Client(
        enforce_csrf_checks=True, headers={"Host": "gw.example.com", "Origin": "https://gw.example.com"}
    )
    token = str(client.get("/accounts/login/").context["csrf_token"])
    assert sign_in(client, csrfmiddlewaretoken=token).url == "/"
