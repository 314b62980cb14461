"""Finds credentials in text."""

import re
from collections.abc import Iterator
from typing import Any

import re2

from gateway.policy.finder import Detector, Match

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
_CODE = re.compile(
    rb"""[A-Z]+(?:_[A-Z0-9]+)+ | [a-z]+(?:[._][a-z]+[0-9]{0,3})+ | =.*
       | [\w.]*(?:PrivateKey(?:Types?)?|[0-9]Token|[._](?:key|token|secret|password)) | Uint8Array
    """,
    re.VERBOSE,
)
# A file's path, as in PWD=/home/…, or the name of a place to keep things, as in CACHE_KEY = "users-v2".
_NAME = re.compile(
    rb"(?:~|\.\.?|/(?:home|Users|root|tmp|var|etc|opt|usr|run|mnt|srv|app|workspaces?))/"
    rb"|(?:[a-z]+[_.:-])+v[0-9]{1,2}\Z"
)
_URL_PLACEHOLDER = re.compile(rb"(?i:\[?(?:pass(?:w(?:or)?d)?|pwd)\]*|\*+|x+|\.+|%\(\w+\)s)")
# Samples in manuals, and the names of SSH key types.
_SAMPLE = re.compile(rb"(?i:(?:[a-z]+[_-]){0,2}your[_-])|sk-(?:ecdsa-sha2|ssh-ed25519)-")
# An agent cannot page through a list whose cursor is masked.
_PAGING = re.compile(rb"(?i:(?:page|next|continuation|pagination|sync)[_-]?token)\Z")
_PLACEHOLDER = re.compile(rb"\$\{|\{\{|<|\[redacted:|\$[A-Z_0-9]+\Z")

# Only a key's base64 goes. Its lines may be numbered or quoted, and whatever else follows is evidence.
# Code that only mentions the header has none soon after it.
_PEM_FILLER = rb"(?:(?!-----(?:END|BEGIN)).)"
_PEM_BLOCK = re.compile(
    rb"%b(?:%b{0,400}?[A-Za-z0-9+/]{32,}+)*+%b{0,440}" % (_PEM_HEADER.encode(), _PEM_FILLER, _PEM_FILLER),
    re.DOTALL,
)
_PEM_BASE64 = re.compile(
    rb"(?<![\\A-Za-z0-9])[A-Za-z0-9+/]{32,}=*(?:(?:\s|\\+[nr])+(?:[A-Za-z0-9+/]{16,}=*|[A-Za-z0-9+/]+=+))*"
    rb"|(?<=\\[nr])[A-Za-z0-9+/]{32,}=*(?:(?:\\+[nr])+[A-Za-z0-9+/]+=*)*"
)
_SHAPES = "|".join(pattern for _, pattern in _PATTERNS)


def compile_for_bytes(pattern: str, *, capture: bool) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = not capture
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


_FINDER = compile_for_bytes(_SHAPES, capture=True)
_KNOWN_BY_SHAPE = compile_for_bytes(
    "|".join(pattern for kind, pattern in _PATTERNS if kind != "assigned_secret"), capture=True
)


def _search(text: bytes, position: int) -> Iterator[Match]:
    for block in _PEM_BLOCK.finditer(text, position):
        yield Match(*block.span(), None, *block.span())
        for lines in _PEM_BASE64.finditer(text, *block.span()):
            yield Match(*lines.span(), "private_key", *block.span())
    for found in _FINDER.finditer(text, position):
        match = _judged(text, found)
        yield match
        if not match.name:
            # A placeholder may hold a real key, as "${KEY:-sk-…}" does.
            for inner in _KNOWN_BY_SHAPE.finditer(text, match.start - 1, match.end):
                yield Match(*_judged(text, inner)[:3], *found.span())


def _judged(text: bytes, found: Any) -> Match:
    number = found.lastindex - 1
    start, end = found.span(number + 1)
    kind, value = _PATTERNS[number][0], text[start:end]
    is_harmless = bool(_SAMPLE.match(value))
    if kind == "url_password":
        is_harmless |= bool(_URL_PLACEHOLDER.fullmatch(value))
    elif kind == "assigned_secret":
        is_harmless |= bool(
            _PLACEHOLDER.match(value)
            or _NAME.match(value)
            or _PAGING.search(text, max(found.start() - 16, 0), found.start() + len("token"))
            or (number == _BARE_VALUE and (text[end : end + 1] in (b"(", b"[") or _CODE.fullmatch(value)))
        )
    return Match(start, end, None if is_harmless else kind, *found.span())


CREDENTIALS = Detector(
    "a credential",
    ("private_key", *(kind for kind, _ in _PATTERNS)),
    f"{_SHAPES}|{_PEM_HEADER}",
    _search,
    reads_field_names=True,
)
