"""Finds personal data. A pattern proposes, and a checksum or the surroundings decide."""

import re
from collections.abc import Callable, Iterator

from gateway.policy.finder import LOOK_AHEAD, LOOK_BEHIND, Detector, Match
from tenants.policies.regexes import compile_pattern

# Is given a match, and the text just before and after it.
_Check = Callable[[bytes, bytes, bytes], bool]

_SPACE = r" \x{A0}\x{202F}"
_GAP = rf"[{_SPACE}-]"
_AFTER_NAME = r"""(?:[ _-]?(?:number|num|no\.?))?["']?(?: is|\s?[:=#])?\s?["']?"""
_NOT_DIGITS = re.compile(rb"[^0-9]")
_LEADING_NAME = re.compile(rb"[A-Za-z][^0-9+(]*")
# The match is only a part of a decimal, a version, a UUID or some other long token.
_JOINED_BEFORE = re.compile(rb"(?:[0-9][.]|[0-9a-fA-F]-|[0-9A-Za-z]\+)\Z")
_JOINED_AFTER = re.compile(rb"[.-][0-9]")


def _detector(name: str, finds: str, shapes: str, check: _Check, *, is_number: bool = True) -> Detector:
    regex = compile_pattern(shapes)

    def search(text: bytes, position: int) -> Iterator[Match]:
        while found := regex.search(text, position):
            outer_start, end = found.span()
            named = _LEADING_NAME.match(text, outer_start, end) if name in ("phone", "us_ssn") else None
            start = named.end() if named else outer_start
            before, after = text[max(start - LOOK_BEHIND, 0) : start], text[end : end + LOOK_AHEAD]
            is_real = check(text[start:end], before, after)
            yield Match(start, end, name if is_real else None, outer_start, end)
            # A real number may start at a later group of one that was cleared.
            position = start + 1 if is_number and not is_real else end

    return Detector(finds, (name,), shapes, search, reads_field_names=is_number, reads_plain_text_only=True)


def _stands_alone(before: bytes, after: bytes) -> bool:
    return not (_JOINED_BEFORE.search(before[-2:]) or _JOINED_AFTER.match(after))


_LETTERS = r"A-Za-z\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{24F}"
_EMAIL = rf"[{_LETTERS}0-9_][{_LETTERS}0-9_.%+-]*@(?:[{_LETTERS}0-9-]+\.)+[A-Za-z]{{2,}}\b"
_NOT_AN_ADDRESS = re.compile(
    rb"""(?:git|hg)@ | [^@]*@(?:
        v?[0-9]+\.[0-9x]+\. | (?:self|np|torch)\.
      | .*\.(?:png|jpe?g|gif|svg|webp|avif|ico|css|[cm]?[jt]sx?|json|ya?ml|html|txt|service|socket|timer)\Z
    )""",
    re.VERBOSE,
)
_URL_USER = re.compile(rb"://(?:[^\s/@:]*:)?\Z")


def _is_email(match: bytes, before: bytes, after: bytes) -> bool:
    return not (_NOT_AN_ADDRESS.match(match) or _URL_USER.search(before))


_DIALLED = rf"(?:[{_SPACE}.-]?\(?[0-9]\)?)"
_PHONE = "|".join(
    (
        rf"\B\+[1-9]{_DIALLED}{{8,14}}[{_SPACE}.-]?[0-9]\b",
        rf"(?:\b1[ -]?)?\([2-9][0-9]{{2}}\){_GAP}?[0-9]{{3}}[{_SPACE}.-][0-9]{{4}}\b",
        r"\b(?:(?:1-)?[2-9][0-9]{2}-[0-9]{3}-|(?:1\.)?[2-9][0-9]{2}\.[0-9]{3}\.)[0-9]{4}\b",
        rf"(?i:(?:phone|\btel\.?|\bmobile|\bfax){_AFTER_NAME})\+?\(?[0-9]{_DIALLED}{{5,13}}[ .-]?[0-9]\b",
    )
)
# A signed decimal, or an added line of a diff that starts with a date or an IP address.
_NOT_DIALLED = re.compile(
    rb"\+?(?:[0-9]+\.[0-9]+(?: |\Z)|[0-9]{4}-[01][0-9]-[0-3][0-9]\b|(?:\d{1,3}\.){3}\d{1,3}\Z)"
)


def _is_phone(match: bytes, before: bytes, after: bytes) -> bool:
    if match.startswith(b"+1") and len(_NOT_DIGITS.sub(b"", match)) < 11:
        return False
    return _stands_alone(before, after) and not _NOT_DIALLED.match(match)


_CARD = (
    rf"\b(?:[2-6][0-9]{{3}}(?:[0-9]{{10,12}}|[0-9]{{15}}|(?:{_GAP}[0-9]{{4}}){{3}})"
    rf"|3[0-9]{{3}}{_GAP}[0-9]{{6}}{_GAP}[0-9]{{4,5}})\b"
)
_ISSUED = re.compile(
    rb"""(?:4|35|6(?:011|2|4[4-9]|5))[0-9]*(?<=[0-9]{16})                    # Visa, JCB, Discover, UnionPay
       | (?=[0-9]{16}\Z)(?:5[1-5]|2(?:2[02-9]|[3-6]|7[0-2]))[0-9]*           # Mastercard, Mir
       | 3[47][0-9]{13}                                                      # American Express
       | 3(?:0[0-5]|[689][0-9])[0-9]{11}(?:[0-9]{2})?                        # Diners Club
    """,
    re.VERBOSE,
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def _is_card(match: bytes, before: bytes, after: bytes) -> bool:
    digits = _NOT_DIGITS.sub(b"", match)
    luhn_sum = sum(digits[::-2] + digits[-2::-2].translate(_DOUBLED)) - len(digits) * ord("0")
    return luhn_sum % 10 == 0 and _ISSUED.fullmatch(digits) is not None and _stands_alone(before, after)


_IBAN_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN = "|".join(
    rf"\b(?:{countries.replace(' ', '|')})[0-9]{{2}}(?:{_GAP}?[A-Z0-9]){{{length - 4}}}\b"
    for length, countries in _IBAN_COUNTRIES_BY_LENGTH.items()
)


def _is_iban(match: bytes, before: bytes, after: bytes) -> bool:
    characters = re.findall(rb"[A-Z0-9]", match)
    return int("".join(str(int(character, 36)) for character in characters[4:] + characters[:4])) % 97 == 1


_US_SSN = (
    r"\b[0-9]{3}-[0-9]{2}-[0-9]{4}\b"
    rf"|(?i:(?:ssn|social[ _-]?security){_AFTER_NAME})[0-9]{{3}} ?[0-9]{{2}} ?[0-9]{{4}}\b"
)
_NEVER_ISSUED = re.compile(rb"000|666|9|...00|.....0000")


def _is_us_ssn(match: bytes, before: bytes, after: bytes) -> bool:
    return _stands_alone(before, after) and not _NEVER_ISSUED.match(_NOT_DIGITS.sub(b"", match))


PERSONAL_DATA = {
    "email": _detector("email", "an email address", _EMAIL, _is_email, is_number=False),
    "phone": _detector("phone", "a phone number", _PHONE, _is_phone),
    "card": _detector("card", "a payment card number", _CARD, _is_card),
    "iban": _detector("iban", "an IBAN", _IBAN, _is_iban),
    "us_ssn": _detector("us_ssn", "a US Social Security number", _US_SSN, _is_us_ssn),
}
