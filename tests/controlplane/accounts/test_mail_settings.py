import pytest
from django.core import mail
from django.core.exceptions import ImproperlyConfigured

from controlplane.accounts.mail_settings import smtp_options


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("smtp://localhost", (25, False, False, "", "")),
        ("smtp+tls://me%40example.com:a%2Fb+c@localhost", (587, True, False, "me@example.com", "a/b+c")),
        ("smtp+ssl://localhost", (465, False, True, "", "")),
        ("smtp+ssl://localhost:2465", (2465, False, True, "", "")),
    ],
)
def test_the_url_sets_up_the_mailer(settings, url, expected):
    settings.MAILERS = {"default": {"OPTIONS": smtp_options(url)}}
    mailer = mail.mailers.default
    assert (mailer.port, mailer.use_tls, mailer.use_ssl, mailer.username, mailer.password) == expected


@pytest.mark.parametrize(
    "url", ["imap://localhost", "smtp://", "smtp://me:secret/x@localhost", "smtp://localhost?EMAIL_USE_TLS=1"]
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ImproperlyConfigured, match="EMAIL_URL") as caught:
        smtp_options(url)
    assert "secret" not in str(caught.value)
