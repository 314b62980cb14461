"""The two mails that this server sends, if it has a mail server."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.conf import settings
from django.core.mail import send_mail
from django.template.loader import render_to_string

logger = logging.getLogger(__name__)
# For mail whose sending must not show in a response's timing.
background = ThreadPoolExecutor(1, thread_name_prefix="mail")


def can_mail() -> bool:
    return bool(settings.EMAIL_URL)


def send(to: str, template: str, **context: Any) -> bool:
    """Whether the mail server took it. The template's first line is the subject."""
    subject, _, body = render_to_string(f"account/mail/{template}.txt", context).partition("\n")
    try:
        send_mail(subject, body.strip() + "\n", None, [to])
    except (OSError, ValueError) as error:
        # Not its text: a mail server may quote the message, and so the link.
        code = getattr(error, "smtp_code", "")
        logger.warning("The mail server did not take a mail: %s %s", type(error).__name__, code)
        return False
    return True
