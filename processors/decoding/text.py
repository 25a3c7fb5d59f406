"""Content types and character sets."""

import json
from functools import lru_cache
from typing import NamedTuple

from python_multipart.multipart import parse_options_header

from forebay.errors import DataError
from forebay.private import private


class MediaType(NamedTuple):
    name: str
    charset: str | None
    boundary: bytes | None


@lru_cache(maxsize=256)
def media_type(header: str) -> MediaType:
    name, options = parse_options_header(header.encode("latin-1", "replace"))
    charset = options.get(b"charset", b"").decode("latin-1").lower()
    return MediaType(name.decode("latin-1").lower(), charset or None, options.get(b"boundary"))


def to_text(content: bytes, charset: str, what: str = "The body") -> str:
    try:
        return content.decode(charset).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{what} is not {charset} text at line {line} (byte {error.start}). "
            "Send UTF-8, or name the charset in the Content-Type."
        ) from None
    except (LookupError, ValueError):
        named = private(charset[:60])
        raise DataError(f"{what} is in the charset {named}, which is unknown.") from None


def to_utf8(content: bytes, charset: str | None, what: str = "The body") -> bytes:
    text = to_text(content, charset or json.detect_encoding(content), what)
    return text.encode(errors="backslashreplace")
