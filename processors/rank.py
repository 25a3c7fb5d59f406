"""Which of two outputs is the newer: by version, then a delete over an upsert, then by arrival.

A rank holds its version as the text that is stored:

    5        a number
    17.5t    an instant, in seconds since the epoch
    5 2      a list
    5!       the version of a delete
    5+       no version of its own: just above 5, the highest that its key had
    None     no version, and its key had none either
"""

from collections.abc import Iterable
from decimal import Context, Decimal
from functools import lru_cache, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

_TIERS = {"!": 1, "+": 2}
_EXACT = Context(prec=100)
_ZERO = Decimal(0)
# The seconds of the years 2001 to 2100. Any wider, and counters would pass for times.
_EARLIEST, _LATEST = 10**9, 42 * 10**8


class Instant(Decimal):
    """Seconds since the epoch, from a version that was written as a date and time."""


Version = Decimal | tuple[Decimal, ...]


class Rank(NamedTuple):
    version: str | None
    capture_id: str
    position: int
    part: int

    @classmethod
    def of(cls, row: Any) -> "Rank":
        return cls(row.version, row.capture_id, row.position, row.part)

    @property
    def arrival(self) -> tuple[str, int, int]:
        return self[1:]

    def newer_than(self, other: "Rank") -> bool:
        if self.version != other.version and (order := _compare(self.version, other.version)):
            return order > 0
        return self[1:] > other[1:]


OLDEST = Rank(None, "", 0, 0)


def newest(ranks: Iterable[Rank]) -> Rank:
    return reduce(lambda best, rank: rank if rank.newer_than(best) else best, ranks)


def version_text(version: Version | None, *, deleted: bool = False) -> str | None:
    if version is None:
        return None
    parts = version if isinstance(version, tuple) else (version,)
    text = " ".join([f"{part}t" if type(part) is Instant else str(part) for part in parts])
    return f"{text}!" if deleted else text


def is_own(version: str | None) -> bool:
    """Whether the output came with this version."""
    return version is not None and version[-1] != "+"


def readable(version: str | None) -> str | None:
    """An output's own version, without what only the order needs."""
    if not (version and is_own(version)):
        return None
    return version.rstrip("!").replace("t", "").replace(" ", ", ")


def above(versions: Iterable[str | None]) -> str | None:
    """The version of an output that has none, and follows these."""
    highest = None
    for version in versions:
        if version and _compare(version := version.rstrip("!+") + "+", highest) > 0:
            highest = version
    return highest


def lower(one: str | None, other: str | None) -> str | None:
    return one if _compare(one, other) <= 0 else other


def same_version(one: str | None, other: str | None) -> bool:
    """Whether they are equal in value, however each is written or whatever it belongs to."""
    return one == other or not _compare(above([one]), above([other]))


def is_of_old_scale(version: str | None, old: str | None, new: str | None) -> bool:
    """Whether it is ten times what another's has become, now that this reads something else."""
    if not (version and old and new) or _parts(old)[0] == _parts(new)[0]:
        return False
    far, near = _in_one_unit(_parts(version)[0], _parts(new)[0])
    return far >= 10 * abs(near)


def _compare(one: str | None, other: str | None) -> int:
    if one is None or other is None:
        return (one is not None) - (other is not None)
    for mine, theirs in zip_longest(_parts(one), _parts(other), fillvalue=_ZERO):
        if mine.adjusted() > 10 or theirs.adjusted() > 10:
            mine, theirs = _in_one_unit(mine, theirs)
        if mine != theirs:
            return 1 if mine > theirs else -1
    return _TIERS.get(one[-1], 0) - _TIERS.get(other[-1], 0)


@lru_cache(maxsize=1024)
def _parts(version: str) -> tuple[Decimal, ...]:
    texts = version.rstrip("!+").split()
    return tuple(Instant(text[:-1]) if text[-1] == "t" else Decimal(text) for text in texts)


def _in_one_unit(one: Decimal, other: Decimal) -> tuple[Decimal, Decimal]:
    """In seconds if both are times. Other numbers are left as they are, whatever their size."""
    seconds = _seconds(one), _seconds(other)
    if Instant in (type(one), type(other)) or all(_EARLIEST <= each < _LATEST for each in seconds):
        return seconds
    return one, other


def _seconds(time: Decimal) -> Decimal:
    """From 12 digits on it is milliseconds, from 15 microseconds, and from 18 nanoseconds."""
    if type(time) is Instant:
        return time
    return time.scaleb(-3 * min(max((time.adjusted() - 8) // 3, 0), 3), _EXACT)
