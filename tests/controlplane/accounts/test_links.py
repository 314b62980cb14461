from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from threading import Barrier

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client
from django.utils import timezone

from controlplane.accounts.links import create_sign_in_link, find_link, use_link
from controlplane.models import SignInLink
from tenants.models import User


@pytest.fixture
def user(acme):
    return User.objects.get(email="owner@example.com")


@pytest.fixture
def link(user):
    return create_sign_in_link(user, "http://testserver/")


def signed_in_as(client):
    return client.session.get("_auth_user_id")


def test_a_link_signs_in_once(client, link, user):
    assert client.post(link).url == "/"
    assert signed_in_as(client) == str(user.pk)
    second = Client()
    assert second.post(link).status_code == 410
    assert signed_in_as(second) is None


def test_previews_neither_sign_in_nor_use_the_link(client, link):
    assert client.head(link).status_code == 200
    page = client.get(link)
    assert "owner@example.com" in page.text
    assert signed_in_as(client) is None
    assert client.post(link).status_code == 302


def test_the_token_is_not_stored_cached_or_sent_on(client, link):
    token = link.split("=")[1]
    assert token not in str(list(SignInLink.objects.values()))
    page = client.get(link)
    assert page["Referrer-Policy"] == "strict-origin"
    assert page["Cache-Control"] == "no-store"
    assert token not in page.text


def test_another_site_cannot_post_a_link(link):
    assert Client(enforce_csrf_checks=True).post(link).status_code == 403
    assert SignInLink.objects.exists()


def test_an_expired_link_fails_and_is_cleared_away(client, link, user):
    SignInLink.objects.update(expires_at=timezone.now())
    assert client.post(link).status_code == 410
    create_sign_in_link(user, "http://testserver")
    assert SignInLink.objects.count() == 1


def test_a_deactivated_persons_link_fails(client, link):
    User.objects.update(is_active=False)
    assert client.post(link).status_code == 410


@pytest.mark.parametrize("query", ["", "?token=", "?token=guess", "?token=%ff%fe"])
def test_a_wrong_token_fails(client, link, query):
    assert client.post(f"/accounts/link/{query}").status_code == 410


def test_a_link_replaces_whoever_was_signed_in(signed_in, link, user):
    client = signed_in("auditor")
    client.post(link)
    assert signed_in_as(client) == str(user.pk)


@pytest.mark.django_db(transaction=True)
def test_of_racing_users_one_wins(link):
    everyone_found_it = Barrier(4)

    def race(_):
        try:
            found = find_link(link.split("=")[1])
            everyone_found_it.wait(30)
            return use_link(found)
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(race, range(4))) == [False, False, False, True]


def print_link(*arguments):
    out = StringIO()
    call_command("sign_in_link", *arguments, stdout=out, stderr=StringIO())
    return out.getvalue().strip()


def test_the_command_prints_only_a_working_link(client, user):
    link = print_link("--email", "Owner@Example.com")
    assert link.startswith("http://127.0.0.1:8484/accounts/link/")
    assert client.post(link).status_code == 302


def test_the_command_prefers_the_flag_to_the_public_url(user, settings):
    settings.COUNTERSIGN_PUBLIC_URL = "https://gw.example.com"
    assert print_link("--email", user.email).startswith("https://gw.example.com/accounts/")
    assert print_link("--email", user.email, "--url", "http://localhost:9/").startswith(
        "http://localhost:9/a"
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--email", "onwer@example.com"], 'Did you mean "owner@example.com"'),
        (["--email", "owner@example.com", "--url", "gw.example.com"], "a scheme and a host"),
        (["--email", "owner@example.com", "--url", "https://gw.example.com/t/acme"], "a scheme and a host"),
        (["--email", "owner@example.com", "--url", "http://gw example:port"], "a scheme and a host"),
        (["--email", "\udcff"], "not valid text"),
    ],
)
def test_the_command_explains_mistakes(user, arguments, complaint):
    with pytest.raises(CommandError, match=complaint):
        print_link(*arguments)
