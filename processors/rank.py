"""Which of two outputs is the newer."""

from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple


class Rank(NamedTuple):
    version: str | None  # a decimal number
    capture_id: str
    position: int
    part: int

    @classmethod
    def of(cls, row: Any) -> "Rank":
        return cls(row.version, row.capture_id, row.position, row.part)

    def newer_than(self, other: "Rank") -> bool:
        if self.version is not None and other.version is not None:
            mine, theirs = Decimal(self.version), Decimal(other.version)
            if mine != theirs:
                return mine > theirs
        return self[1:] > other[1:]


OLDEST = Rank(None, "", 0, 0)


def newest(ranks: Iterable[Rank]) -> Rank:
    return reduce(lambda best, rank: rank if rank.newer_than(best) else best, ranks)
