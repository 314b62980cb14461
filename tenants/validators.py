"""Rules for single configuration values."""

import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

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
# These go into events and receipts.
validate_identifier = RegexValidator(
    r"\A[!-~]{1,256}\Z", "Use 1 to 256 visible ASCII characters, with no spaces."
)
validate_printable = RegexValidator(
    r"[\x00-\x1f\x7f\ud800-\udfff]", "Use no control characters.", inverse_match=True
)


def _split_url(url: str, example: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.port == 0:
            raise ValueError("Port out of range 1-65535")
    except ValueError as error:
        raise ValidationError(f"This is not a URL: {error}.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValidationError(f"Use a full http or https URL, such as {example}.")
    if not all("!" <= character <= "~" for character in url):
        raise ValidationError("Use visible ASCII characters with no spaces.")
    return parts


def validate_backend_url(url: str) -> None:
    parts = _split_url(url, "https://api.openai.com/v1")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValidationError(
            "Leave out any user name, password, query or fragment. The key has a field of its own, "
            "where it is stored encrypted."
        )
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise ValidationError("Use the base URL, without /chat/completions.")


def validate_keys_url(url: str) -> None:
    _validate_private_way(
        url, "https://login.example.com/keys", "whoever can change these keys on their way can sign as anyone"
    )


def validate_oauth_url(url: str) -> None:
    _validate_private_way(url, "https://login.example.com/token", "secrets and tokens travel this way")


def validate_webhook_url(url: str) -> None:
    try:
        urlsplit(url).port  # noqa: B018
    except ValueError:
        # The parser's own message quotes a part of it.
        raise ValidationError("This is not a URL: its host or port is malformed.") from None
    _validate_private_way(url, "https://example.com/hooks/countersign", "the URL and the events are private")


def _validate_private_way(url: str, example: str, why: str) -> None:
    parts = _split_url(url, example)
    if "@" in parts.netloc or "#" in url:
        raise ValidationError("Leave out any user name, password or fragment.")
    if parts.scheme == "http" and not _is_internal(parts.hostname or ""):
        raise ValidationError(f"Use https: {why}.")


def _is_internal(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal", ".svc"))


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


def origin(url: str) -> tuple[str, str, int]:
    return urlsplit(url).scheme, *host_and_port(url)
