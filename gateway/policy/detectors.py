"""Finds credentials in text."""

from collections.abc import Iterable
from typing import Any

import re2

# Tool arguments are JSON inside JSON, so a line break may be spelled as an escape.
_START = r"(?:^|[^A-Za-z0-9]|\\[nrtbf]|\\u[0-9A-Fa-f]{4})"
_QUOTE = r"""(?:\\*["'])?"""

# Each pattern has one group, which is the secret.
_PATTERNS = {
    "private_key": r"(-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[\w+/=\s:,.]|-[\w+/=]|\\+[nr/])*(?:-----END [A-Z ]*-----)?)",
    "countersign_key": r"(cs[ar]_[0-9a-f]{48})",
    "api_key": _START + r"(sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{35}"
    r"|(?:gsk_|xai-|hf_|npm_|whsec_)[A-Za-z0-9]{30,})",
    "aws_key": _START + r"((?:AKIA|ASIA)[A-Z0-9]{16})\b",
    "source_host_token": _START + r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})",
    "slack_token": _START + r"(xox[abeprs]-[\w-]{10,})",
    "jwt": _START + r"(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
    "authorization": r"(?i:authorization"
    + _QUOTE
    + r" ?[:=] ?"
    + _QUOTE
    + r"(?:bearer|basic) )([\w.~+/=-]{12,})",
    "bearer_token": r"Bearer ([\w.~+/=-]{20,})",
    "url_password": r"""://[^\s:/@"\\]*:([^\s/@"\\${<][^\s/@"\\]{2,})@""",
    # The value needs a digit, which spares code such as `password = request.form_value`.
    "assigned_secret": r"(?i:api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d"
    r"|(?:access|auth|refresh)[_-]?token)"
    + _QUOTE
    + r" ?[:=] ?"
    + _QUOTE
    + r"((?:[A-Za-z_+/-]{8,}[0-9]|[A-Za-z_+/-]*[0-9][\w+/-]{7})[\w+/=!@#$%^&*-]*)",
}
# A shorter key, such as a local server's "EMPTY", is also an ordinary word.
MIN_KNOWN_SECRET_LENGTH = 12


class CredentialScanner:
    """Knows the shapes of common credentials, and the exact text of one tenant's own."""

    def __init__(self, known_secrets: Iterable[str] = ()) -> None:
        patterns = dict(_PATTERNS)
        if known := [secret for secret in known_secrets if len(secret) >= MIN_KNOWN_SECRET_LENGTH]:
            known.sort(key=len, reverse=True)
            patterns = {"backend_key": f"({'|'.join(map(re2.escape, known))})", **patterns}
        source = "|".join(patterns.values()).encode()
        self._names = list(patterns)
        self._finder = re2.compile(source, _options(capture=True))
        self._detector = re2.compile(source, _options(capture=False))

    def finds_any(self, text: bytes) -> bool:
        """One quick pass. It also sees through JSON's escapes, so `text` may be an encoded document."""
        return self._detector.search(text) is not None

    def redact(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        parts, position = [], 0
        for match in self._finder.finditer(data):
            start, end = match.span(match.lastindex)
            parts += [data[position:start], f"[redacted:{self._names[match.lastindex - 1]}]".encode()]
            position = end
        return b"".join([*parts, data[position:]]).decode(errors="surrogatepass") if parts else text


def _options(*, capture: bool) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = not capture
    options.log_errors = False
    return options
