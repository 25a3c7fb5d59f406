"""JSON whose numbers keep every digit: fractions are read as Decimal, and written back as such."""

from decimal import Decimal
from hashlib import blake2b
from typing import Any

import msgspec

Json = Any

loads = msgspec.json.Decoder(float_hook=Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def dumps(value: Json) -> str:
    return encode(value).decode()


def pretty(value: Json) -> str:
    return msgspec.json.format(dumps(value), indent=2)


def as_text(value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value)


def as_key(value: Json) -> str:
    """The text by which a value names something, so that 7, 7.0 and "7" name the same thing."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        digits = format(value, "f")
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return as_text(value)


def digest(value: Json) -> str:
    """32 hex digits, whatever the order of the keys."""
    return blake2b(canonical(value), digest_size=16).hexdigest()
