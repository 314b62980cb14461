"""JSON in RFC 8785's canonical form. An integer keeps all its digits, so that no two share a form."""

from typing import Any

import msgspec

_encode = msgspec.json.encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical_json(value: Any) -> bytes:
    text = _encode(value)
    with_numbers = _decode(text)
    # Keys sort by UTF-16 unit. That differs from Python's order only for characters that start like this.
    if not text.isascii() and (b"\xee" in text or b"\xef" in text):
        return _encode(_sorted_by_units(with_numbers))
    return _encode_sorted(with_numbers)


def _sorted_by_units(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _sorted_by_units(value[key]) for key in sorted(value, key=lambda k: k.encode("utf-16-be"))
        }
    return list(map(_sorted_by_units, value)) if isinstance(value, list) else value


def _number(text: str) -> msgspec.Raw:
    """From a double's shortest digits to the way that ECMAScript writes it."""
    if text[-1] != "0" and "e" not in text:
        return msgspec.Raw(text)
    written = repr(float(text) + 0.0)  # adding zero drops the sign of -0.0
    mantissa, _, power = written.partition("e")
    if not power:
        return msgspec.Raw(written.removesuffix(".0"))
    exponent, sign = int(power), "-" * mantissa.startswith("-")
    digits = mantissa.lstrip("-").replace(".", "")
    if 0 < exponent < 21:
        return msgspec.Raw(sign + digits.ljust(exponent + 1, "0"))
    if -7 < exponent < 0:
        return msgspec.Raw(f"{sign}0.{'0' * (-exponent - 1)}{digits}")
    return msgspec.Raw(f"{mantissa}e{exponent:+}")


_decode = msgspec.json.Decoder(float_hook=_number).decode
