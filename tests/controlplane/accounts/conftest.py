import pytest


@pytest.fixture
def mail_server(settings, mailoutbox):
    settings.EMAIL_URL = "smtp://127.0.0.1"
    return mailoutbox
