"""Finds credentials in text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import re2

# A shorter key, such as a local server's "EMPTY", is also an ordinary word.
MIN_KNOWN_SECRET_LENGTH = 12
_MIN_ASSIGNED_LENGTH = 8

# Tool arguments are JSON inside JSON, so line breaks, tabs and quotes may be spelled as escapes.
_START = r"(?:^|[^A-Za-z0-9]|\\[nrtbf]|\\u[0-9A-Fa-f]{4})"
_QUOTE = r"""\\*["']"""
_GAP = r"(?:[ \t]|\\+t)*"
_ASSIGNMENT = rf"(?:{_QUOTE}\]?)?(?:: ?str)?{_GAP}(?:=>|:=|[:=]){_GAP}"
_SECRET_NAME = (
    r"(?:(?i:(?:api|access|account|secret|private|subscription)[_-]?key|secret|passw(?:or)?d|pwd|token)|_KEY)"
)
_QUOTED = r"[!#-&(-\[\]-~]"
_BARE = r"[!#-%*+\-./0-9=?-Z^_a-z~]"
_PEM_HEADER = r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"


def _long_with_digit(character: str) -> str:
    """Asking an assigned value for a digit spares most code and prose. RE2 has no look-ahead to ask with."""
    others = _MIN_ASSIGNED_LENGTH - 1
    early = [f"{character}{{{before}}}[0-9]{character}{{{others - before},}}" for before in range(others)]
    return "|".join([*early, f"{character}{{{others},}}[0-9]{character}*"])


# The name of each kind, and a pattern whose one group is the secret.
_PATTERNS = (
    ("countersign_key", r"(cs[ar]_[0-9a-f]{48})"),
    ("api_key", _START + r"(sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|AIza[\w-]{35}|tgp_v1_[\w-]{30,})"),
    ("api_key", _START + r"((?:gsk_|xai-|hf_|npm_|whsec_)[A-Za-z0-9]{30,})"),
    ("aws_key", _START + r"((?:AKIA|ASIA)[A-Z0-9]{16})\b"),
    ("source_host_token", _START + r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})"),
    ("slack_token", _START + r"(xox[abeprs]-[\w-]{10,})"),
    ("jwt", _START + r"(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"),
    (
        "authorization",
        rf"(?i:authorization{_ASSIGNMENT}(?:{_QUOTE})?(?:bearer|basic|token) )([\w.~+/=-]{{12,}})",
    ),
    ("authorization", r"Bearer ([\w.~+/=-]{20,})"),
    ("url_password", r"""://[^\s:/@"\\]*:([^\s/@"\\${<][^\s/?#"\\,]{2,})@"""),
    ("assigned_secret", rf"{_SECRET_NAME}{_ASSIGNMENT}{_QUOTE}({_long_with_digit(_QUOTED)})"),
    ("assigned_secret", rf"{_SECRET_NAME}{_ASSIGNMENT}({_long_with_digit(_BARE)})"),
)
_BARE_VALUE = len(_PATTERNS) - 1
_VARIABLE = re.compile(rb"[A-Z]+(?:_[A-Z0-9]+)+|[a-z]+(?:[._][a-z]+[0-9]{0,3})+|=.*")
_PLACEHOLDER = re.compile(rb"\$\{|\{\{|<|\[redacted:|\$[A-Z_0-9]+\Z")

# Only a key's base64 goes. Its lines may be numbered or quoted, and whatever else follows is evidence.
_PEM_BLOCK = re.compile(_PEM_HEADER.encode() + rb"(?:(?!-----END).){0,16384}", re.DOTALL)
_PEM_BASE64 = re.compile(
    rb"(?<![\\A-Za-z0-9])[A-Za-z0-9+/]{32,}=*(?:(?:\s|\\+[nr])+(?:[A-Za-z0-9+/]{16,}=*|[A-Za-z0-9+/]+=+))*"
    rb"|(?<=\\[nr])[A-Za-z0-9+/]{32,}=*(?:(?:\\+[nr])+[A-Za-z0-9+/]+=*)*"
)


class CredentialScanner:
    """Knows the shapes of common credentials, and the exact text of one tenant's own."""

    def __init__(self, known_secrets: Iterable[str] = ()) -> None:
        known = [secret for secret in known_secrets if len(secret) >= MIN_KNOWN_SECRET_LENGTH]
        self._known = [secret.encode() for secret in sorted(known, key=len, reverse=True)]
        hints = [_SHAPES, _PEM_HEADER, *map(re2.escape, known)]
        self._detector = re2.compile("|".join(hints).encode(), _options(capture=False))

    def finds_any(self, text: bytes) -> bool:
        """One quick pass that errs towards yes. `text` may be an encoded JSON document."""
        return self._detector.search(text) is not None

    def redact(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        for secret in self._known:
            data = data.replace(secret, b"[redacted:backend_key]")
        data = _PEM_BLOCK.sub(lambda block: _PEM_BASE64.sub(b"[redacted:private_key]", block[0]), data)
        parts, position = [], 0
        for match in _FINDER.finditer(data):
            number = match.lastindex - 1
            start, end = match.span(match.lastindex)
            kind = _PATTERNS[number][0]
            if kind != "assigned_secret" or _is_secret(
                data[start:end], data[end : end + 1], number == _BARE_VALUE
            ):
                parts += [data[position:start], f"[redacted:{kind}]".encode()]
                position = end
        return b"".join([*parts, data[position:]]).decode(errors="surrogatepass")


@lru_cache(maxsize=4096)
def redact_name(scanner: CredentialScanner, name: str) -> str:
    """For short texts that recur, such as a model's name, in whose place a client may send its key."""
    return scanner.redact(name)


def _is_secret(value: bytes, following: bytes, is_bare: bool) -> bool:
    if _PLACEHOLDER.match(value):
        return False
    return not is_bare or not (following in (b"(", b"[") or _VARIABLE.fullmatch(value))


def _options(*, capture: bool) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = not capture
    options.log_errors = False
    return options


_SHAPES = "|".join(pattern for _, pattern in _PATTERNS)
_FINDER = re2.compile(_SHAPES.encode(), _options(capture=True))
