"""How the store keeps large values: compressed with Zstandard. Small ones are kept as they are."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Dialect, LargeBinary, TypeDecorator
from zstandard import (
    DICT_TYPE_RAWCONTENT,
    FRAME_HEADER,
    ZstdCompressionDict,
    ZstdCompressor,
    ZstdDecompressor,
)

SMALL = 1024  # a value of up to this length would save too little to pay for the time
_LEVEL = 1  # on JSON, about as small as the default level and a third faster

# Packed JSON is its UTF-8, or a Zstandard frame, or this prefix and a frame that needs its base.
# No JSON starts as either of the last two does.
AGAINST_BASE = b"^"
_FRAME = FRAME_HEADER[:1]


def compress_each(values: list[bytes]) -> Iterator[bytes]:
    """In one call, since each would have to wait for the GIL behind a busy event loop."""
    frames = _compressor().multi_compress_to_buffer([*values])
    yield from (frames[at].tobytes() for at in range(len(values)))


def decompress(data: bytes, base: bytes = b"") -> bytes:
    return ZstdDecompressor(_dictionary(base)).decompress(data)


def pack(json: str | None, base: bytes = b"") -> bytes | None:
    """What it has in common with `base` takes next to no room."""
    if json is None:
        return None
    if len(plain := json.encode()) <= SMALL:
        return plain
    frame = _compressor(base).compress(plain)
    return min(plain, AGAINST_BASE + frame if base else frame, key=len)


def unpack(stored: bytes | None, base: bytes = b"") -> str | None:
    if stored is None:
        return None
    if (first := stored[:1]) == AGAINST_BASE:
        return decompress(stored[1:], base).decode()
    return (decompress(stored) if first == _FRAME else stored).decode()


class PackedJson(TypeDecorator[str]):
    """A column of JSON text that is packed on its way in and unpacked on its way out."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return pack(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> str | None:
        return unpack(value)


def _compressor(base: bytes = b"") -> ZstdCompressor:
    return ZstdCompressor(_LEVEL, dict_data=_dictionary(base), write_checksum=True)


def _dictionary(base: bytes) -> ZstdCompressionDict | None:
    return ZstdCompressionDict(base, DICT_TYPE_RAWCONTENT) if base else None
