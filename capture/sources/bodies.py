"""The little that sources do inside a JSON body: look at a few fields, and mask others."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from forebay.secrets import REDACTED

T = TypeVar("T")

# The closing quote is optional so that an unclosed string is scanned once, not once a quote.
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_TOKEN = re.compile(rb"([{\[])|([}\]])|(%b)(?:\s*+:\s*+(%b))?" % (_STRING, _STRING), re.DOTALL)


def peek(body: bytes, shape: type[T]) -> T | None:
    """The fields that a shape names, or None if the body is not JSON of that shape."""
    try:
        return msgspec.json.decode(body.removeprefix(BOM_UTF8), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def text_spans(body: bytes, key: str, *, nested: bool = False) -> Iterator[tuple[int, int]]:
    """Where the text under a key lies, without its quotes. The body need not be valid."""
    quoted = f'"{key}"'.encode()
    if quoted not in body and b"\\u00" not in body:
        return
    depth = 0
    for token in _TOKEN.finditer(body):
        opens, closes, name, value = token.groups()
        depth += bool(opens) - bool(closes)
        if value and (nested or depth == 1) and (name == quoted or peek(name, str) == key):
            yield token.start(4) + 1, token.end(4) - value[1:].endswith(b'"')


def mask_spans(body: bytes, spans: Iterable[tuple[int, int]], mask: str = REDACTED) -> bytes:
    kept, position = [], 0
    for start, end in spans:
        kept.append(body[position:start])
        position = end
    return mask.encode().join([*kept, body[position:]])
