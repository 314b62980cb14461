"""Rules for single configuration values."""

import ipaddress
import re
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator

validate_slug = RegexValidator(
    r"\A[a-z0-9]+(-[a-z0-9]+)*\Z", "Use lower-case letters, digits and single hyphens, such as acme-labs."
)
# No "__", because tools are named {backend}__{tool}.
validate_name = RegexValidator(
    r"\A[A-Za-z0-9]+([._-][A-Za-z0-9]+)*\Z",
    "Use letters and digits, with single hyphens, dots or underscores between them, such as support-bot.",
)
# No URL can address a name that is "." or "..".
validate_model_name = RegexValidator(
    r"\A(?!\.+\Z)[!-~]+\Z", "Use visible ASCII characters with no spaces, and not dots alone."
)
validate_credential = RegexValidator(
    r"\A[!-~]{1,8192}\Z", "A key is visible ASCII with no spaces or line breaks. Check how it was pasted."
)
validate_printable = RegexValidator(
    r"[\x00-\x1f\x7f\ud800-\udfff]", "Use no control characters.", inverse_match=True
)


def validate_backend_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.port == 0:
            raise ValueError("Port out of range 1-65535")
    except ValueError as error:
        raise ValidationError(f"This is not a URL: {error}.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValidationError("Use a full http or https URL, such as https://api.openai.com/v1.")
    if not all("!" <= character <= "~" for character in url):
        raise ValidationError("Use visible ASCII characters with no spaces.")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValidationError(
            "Leave out any user name, password, query or fragment. The key has a field of its own, "
            "where it is stored encrypted."
        )
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise ValidationError("Use the base URL, without /chat/completions.")


def validate_host(host: str) -> None:
    if re.fullmatch(r"[a-z0-9._-]+", host):
        return
    try:
        ipaddress.IPv6Address(host)
    except ValueError:
        raise ValidationError(
            "Give only the host, such as localhost or 10.0.0.5, with no scheme, port, path or wildcard."
        ) from None


def host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
