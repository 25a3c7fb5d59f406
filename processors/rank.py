"""Which of two outputs is the newer: by version, then a delete over an upsert, then by arrival.

A part of a version is a time or a plain number, which is decided when it is read. Plain numbers
compare as numbers. One that meets a time is read as a Unix time, and `ambiguity` refuses the sets
of versions in which that could put them in another order.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Context, Decimal
from enum import IntEnum
from functools import lru_cache, reduce
from itertools import combinations, zip_longest
from typing import Any, NamedTuple

from msgspec import Struct

_EXACT = Context(prec=100)
_ZERO = Decimal(0)
# The seconds of the years 2001 to 2100. Any wider, and counters would pass for times.
_EARLIEST, _LATEST = 10**9, 42 * 10**8
_MILLISECONDS_FROM = 11  # the power of ten


class Instant(Decimal):
    """Seconds since the epoch, from a version that was written as a date and time."""

    __slots__ = ()


class UnixTime(Decimal):
    """A number as it was written, in whatever unit, from a sender whose versions are times."""

    __slots__ = ()


Arrival = tuple[str, int, int]  # a capture's id, a record's position in it, and an output's part


class Tier(IntEnum):
    """The order of versions whose values are equal."""

    UPSERT = 0
    DELETE = 1
    INHERITED = 2  # the output had no version, and follows the highest that its key had


# A version is stored as its parts and its tier's suffix, such as "5 2!". A time ends in a letter.
_SUFFIXES = ("", "!", "+")
_LETTERS: dict[type[Decimal], str] = {Instant: "t", UnixTime: "u"}
_TIMES = {letter: kind for kind, letter in _LETTERS.items()}


class Version(Struct, frozen=True, gc=False):
    parts: tuple[Decimal, ...]
    tier: Tier
    stored: str

    @property
    def readable(self) -> str:
        return ", ".join(map(str, self.parts))

    @property
    def seconds(self) -> Decimal:
        """Its first part, read as a Unix time."""
        return seconds_of(self.parts[0])

    @property
    def is_counter(self) -> bool:
        """Unlike a time, a counter may be its own id's, and say nothing of another id's."""
        return not may_be_time(self.parts[0])


def version_of(
    value: Decimal | tuple[Decimal, ...] | None, tier: Tier = Tier.UPSERT
) -> Version | None:
    if value is None:
        return None
    if isinstance(value, tuple):
        return Version(value, tier, " ".join(map(_stored_part, value)) + _SUFFIXES[tier])
    return Version((value,), tier, _stored_part(value) + _SUFFIXES[tier])


def _stored_part(part: Decimal) -> str:
    return str(part) + _LETTERS.get(type(part), "")


@lru_cache(maxsize=1024)
def load_version(stored: str | None) -> Version | None:
    if stored is None:
        return None
    text = stored.rstrip("!+")
    parts = [_TIMES.get(part[-1], Decimal)(part.rstrip("tu")) for part in text.split()]
    return Version(tuple(parts), Tier(_SUFFIXES.index(stored[len(text) :])), stored)


class Rank(NamedTuple):
    version: Version | None  # None if neither the output nor its key has had one
    capture_id: str
    position: int
    part: int

    @classmethod
    def load(cls, version: str | None, capture_id: str, position: int, part: int) -> "Rank":
        return cls(load_version(version), capture_id, position, part)

    @classmethod
    def of(cls, row: Any) -> "Rank":
        return cls.load(row.version, row.capture_id, row.position, row.part)

    @property
    def stored(self) -> tuple[str | None, str, int, int]:
        version, capture_id, position, part = self
        return version.stored if version else None, capture_id, position, part

    @property
    def columns(self) -> dict[str, Any]:
        return dict(zip(self._fields, self.stored, strict=True))

    @property
    def arrival(self) -> Arrival:
        return self[1:]

    def newer_than(self, other: "Rank") -> bool:
        if self.version != other.version and (order := compare(self.version, other.version)):
            return order > 0
        return self[1:] > other[1:]


OLDEST = Rank(None, "", 0, 0)


def newest(ranks: Iterable[Rank]) -> Rank:
    return reduce(lambda best, rank: rank if rank.newer_than(best) else best, ranks)


def overwritten(rank: Rank, item: Rank) -> Rank:
    """Puts an output that arrived before this item just below it, if its version is higher."""
    if item.version and rank.arrival < item.arrival and compare(rank.version, item.version) > 0:
        return rank._replace(version=just_below(item.version))
    return rank


def just_below(version: Version) -> Version | None:
    return version_of((*version.parts, Decimal(-1)))


def just_above(version: Version | None) -> Version | None:
    return version_of((*(version.parts if version else [_ZERO]), Decimal(1)), Tier.INHERITED)


def is_own(version: Version | None) -> bool:
    """Whether the output came with this version."""
    return version is not None and version.tier is not Tier.INHERITED


def readable(version: Version | None) -> str | None:
    """An output's own version, as a person would write it."""
    return version.readable if version and is_own(version) else None


def above(versions: Iterable[Version | None]) -> Version | None:
    """The version of an output that has none, and follows these."""
    highest = None
    for version in filter(None, versions):
        if not highest or _compare_values(version, highest) > 0:
            highest = version
    return version_of(highest.parts, Tier.INHERITED) if highest else None


def lower(one: Version | None, other: Version | None) -> Version | None:
    return one if compare(one, other) <= 0 else other


def same_value(one: Version | None, other: Version | None) -> bool:
    """Whether they are equal, however each is written and whatever its tier."""
    return not _compare_values(one, other) if one and other else one is other


def may_be_same(listed: Version | None, held: Version | None) -> bool:
    """True if they are equal, or `listed` is the time `held` without its fraction of a second.

    Some senders give milliseconds in a webhook, and whole seconds in a list.
    """
    if listed and held and len(listed.parts) == len(held.parts) == 1:
        are_times = may_be_time(listed.parts[0]) and may_be_time(held.parts[0])
        if are_times and listed.seconds == held.seconds // 1:
            return True
    return same_value(listed, held)


def is_of_old_scale(pruned: Version | None, wrong: Version | None, right: Version | None) -> bool:
    """True if a pruned capture's version is at least ten times a corrected one.

    That shows that it came from the old `version` expression, as `wrong` did.
    """
    if not (pruned and wrong and right) or wrong.parts[0] == right.parts[0]:
        return False
    far, near = pruned.parts[0], right.parts[0]
    if is_time(far) or is_time(near) or (may_be_time(far) and may_be_time(near)):
        far, near = seconds_of(far), seconds_of(near)
    return far >= 10 * abs(near)


def compare(one: Version | None, other: Version | None) -> int:
    """Positive if the first is the higher. Any version is higher than none."""
    if one is None or other is None:
        return (one is not None) - (other is not None)
    return _compare_values(one, other) or one.tier - other.tier


def ambiguity(new: Version | None, held: Iterable[Version | None]) -> str | None:
    """What to tell a person, if these have one order as numbers and another as Unix times."""
    if new is None:
        return None
    versions = [new, *filter(None, held)]
    for parts in zip_longest(*(version.parts for version in versions), fillvalue=_ZERO):
        if max(map(Decimal.adjusted, parts)) < _MILLISECONDS_FROM:
            continue
        has_time = any(map(is_time, parts))
        for one, other in combinations(parts, 2):
            if _reads_both_ways(one, other, beside_time=has_time):
                return (
                    f"version: {min(one, other)} and {max(one, other)} are in one order as numbers "
                    "and in another as Unix times. If they are times, put the version in time(). "
                    "If they are counters, put it in divide(..., `1e12`). Then reprocess."
                )
    return None


def _reads_both_ways(one: Decimal, other: Decimal, *, beside_time: bool) -> bool:
    if one.compare(other) == seconds_of(one).compare(seconds_of(other)):
        return False
    numbers = [part for part in (one, other) if not is_time(part)]
    are_times = all(map(may_be_time, numbers))
    return (are_times or beside_time) if len(numbers) == 2 else not are_times


def _compare_values(one: Version, other: Version) -> int:
    for mine, theirs in zip_longest(one.parts, other.parts, fillvalue=_ZERO):
        if type(mine) is not Decimal or type(theirs) is not Decimal:
            mine, theirs = seconds_of(mine), seconds_of(theirs)
        if mine != theirs:
            return 1 if mine > theirs else -1
    return 0


def is_time(part: Decimal) -> bool:
    return type(part) is not Decimal


def may_be_time(number: Decimal) -> bool:
    return _EARLIEST <= seconds_of(number) < _LATEST


def seconds_of(time: Decimal) -> Decimal:
    """From 12 digits on it is milliseconds, from 15 microseconds, and from 18 nanoseconds."""
    if type(time) is Instant or time.adjusted() < _MILLISECONDS_FROM:
        return time
    return time.scaleb(-3 * min((time.adjusted() - 8) // 3, 3), _EXACT)


def as_instant(seconds: Decimal) -> str:
    fraction = f"{seconds % 1:f}".strip("0").removesuffix(".")
    return f"{datetime.fromtimestamp(int(seconds), UTC):%Y-%m-%dT%H:%M:%S}{fraction}Z"
