"""An HMAC scheme as data: what is signed, and how the signature and its time are written."""

import hashlib
import re
from base64 import b64encode, urlsafe_b64decode
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from capture.messages import Request
from capture.sources.base import Rejected, required_header, wire
from capture.sources.templates import Call, parse

Algorithm = Literal["sha1", "sha256", "sha384", "sha512"]
Encoding = Literal["hex", "base64"]

_ITEM_START, _ITEM_END = r"(?<![^\s,;])", r"(?![^\s,;])"
_EPOCH_TIME = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,9})?")
_MILLISECONDS_FROM = 1e11  # the year 5138 in seconds, and 1973 in milliseconds


def check_age(timestamp: str, now: float, tolerance: float) -> None:
    age = now - _seconds(timestamp)
    if abs(age) > tolerance:
        when = "old" if age > 0 else "in the future"
        raise Rejected(
            f"the timestamp is {abs(age):.0f} s {when}; the tolerance is {tolerance:.10g} s"
        )


def _seconds(timestamp: str) -> float:
    if _EPOCH_TIME.fullmatch(timestamp):
        number = float(timestamp)
        return number / 1000 if number >= _MILLISECONDS_FROM else number
    try:
        moment = datetime.fromisoformat(timestamp)
    except ValueError:
        raise Rejected("the timestamp is neither a Unix time nor an ISO 8601 time") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@dataclass(frozen=True)
class Scheme:
    """The fields are the keys of the hmac type."""

    header: str
    signed: str = "${body}"
    algorithm: Algorithm = "sha256"
    encoding: Encoding | None = None
    prefix: str | None = None
    timestamp_header: str | None = None
    timestamp_prefix: str | None = None
    ticks_per_second: int = 1

    @cached_property
    def parts(self) -> list[str | Call]:
        return parse(self.signed, ("body", "timestamp", "url", "method", "header"))

    @cached_property
    def signed_headers(self) -> list[str]:
        return [part.argument for part in self.parts if isinstance(part, Call) and part.argument]

    @cached_property
    def _signature(self) -> re.Pattern[str]:
        size = hashlib.new(self.algorithm).digest_size
        # The spare bits of the last digit are zero, or an altered signature could decode alike.
        last = ("[A-Za-z0-9+/_-]", "[AQgw]", "[AEIMQUYcgkosw048]")[size % 3]
        in_base64 = f"[A-Za-z0-9+/_-]{{{(size * 4 - 1) // 3}}}{last}"
        in_hex = f"[0-9a-fA-F]{{{size * 2}}}"
        never = "(?!)"
        prefix = f"(?i:{self.algorithm}=)?" if self.prefix is None else re.escape(self.prefix)
        return re.compile(
            f"{_ITEM_START}{prefix}(?:({never if self.encoding == 'base64' else in_hex})"
            f"|({never if self.encoding == 'hex' else in_base64})(?:{'=' * (-size % 3)})?)"
            f"{_ITEM_END}"
        )

    @cached_property
    def _timestamp(self) -> re.Pattern[str]:
        return re.compile(rf"{_ITEM_START}{re.escape(self.timestamp_prefix or '')}([^\s,;]+)")

    def signatures(self, request: Request) -> list[bytes]:
        """Every well-formed signature in the header, since a sender that rotates sends several."""
        found = self._signature.findall(required_header(request, self.header))
        if not found:
            after = f" after {self.prefix!r}" if self.prefix else ""
            raise Rejected(
                f"the header {self.header} holds no {self.algorithm} signature "
                f"in {self.encoding or 'hex or base64'}{after}"
            )
        return [
            bytes.fromhex(in_hex) if in_hex else urlsafe_b64decode(f"{in_base64}==")
            for in_hex, in_base64 in found
        ]

    def timestamp(self, request: Request) -> str:
        """The signed time as it was written, or nothing if the scheme has none."""
        if self.timestamp_header:
            return required_header(request, self.timestamp_header)
        if not self.timestamp_prefix:
            return ""
        if match := self._timestamp.search(required_header(request, self.header)):
            return match[1]
        raise Rejected(f"the header {self.header} holds no time after {self.timestamp_prefix!r}")

    def message(self, request: Request, timestamp: str) -> bytes:
        pieces = []
        for part in self.parts:
            if isinstance(part, str):
                pieces.append(part.encode())
            elif part.function == "body":
                pieces.append(request.body)
            elif part.function == "timestamp":
                pieces.append(wire(timestamp))
            elif part.function == "header":
                pieces.append(wire(required_header(request, part.argument)))
            else:
                pieces.append(wire(request.url if part.function == "url" else request.method))
        return b"".join(pieces)

    def write(self, digest: bytes, timestamp: str) -> str:
        """The value of the signature header."""
        signature = b64encode(digest).decode() if self.encoding == "base64" else digest.hex()
        time = f"{self.timestamp_prefix}{timestamp}," if self.timestamp_prefix else ""
        return f"{time}{self.prefix or ''}{signature}"
