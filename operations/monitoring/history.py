"""Figures over time: what each process records in the store, and what the charts read back."""

import math
from dataclasses import dataclass

import msgspec
from sqlalchemy import select

from forebay import exact_json, meters
from forebay.database import Store, Transaction
from operations.tables import SPANS, figures


class _Sums(msgspec.Struct, omit_defaults=True):
    outcomes: dict[str, dict[str, int]] = {}  # by kind of meter
    times: dict[str, list[int]] = {}  # by kind of meter, the counts for meters.BOUNDS
    depth: int | None = None
    oldest: float | None = None

    def add(self, other: "_Sums") -> None:
        for kind, outcomes in other.outcomes.items():
            mine = self.outcomes.setdefault(kind, {})
            for outcome, count in outcomes.items():
                mine[outcome] = mine.get(outcome, 0) + count
        for kind, counts in other.times.items():
            before = self.times.get(kind)
            self.times[kind] = list(map(int.__add__, before, counts)) if before else counts
        if other.depth is not None:
            self.depth = max(self.depth or 0, other.depth)
            self.oldest = max(self.oldest or 0, other.oldest or 0)

    def quantiles(self, kind: str) -> tuple[float | None, float | None]:
        counts = self.times.get(kind, [])
        return _quantile(counts, 0.5), _quantile(counts, 0.99)


_decode = msgspec.json.Decoder(_Sums).decode


@dataclass(frozen=True, slots=True)
class Point:
    """One step of time. Times are in seconds, and None where nothing was measured."""

    at: float  # its start
    requests: dict[str, int]  # stored, spooled, rejected, refused, answered
    reply_p50: float | None
    reply_p99: float | None
    attempts: dict[str, int]  # delivered, failed, refused, unreachable, blocked
    attempt_p50: float | None
    attempt_p99: float | None
    records: dict[str, int]  # output, filtered, duplicate, retry, dead
    record_p50: float | None  # from a capture's arrival to its record's commit
    record_p99: float | None
    depth: int | None  # the most that was seen waiting
    oldest: float | None  # and the greatest age


class Recorder:
    """One process's figures. Those that the store does not take are kept for the next write."""

    def __init__(self, process: str) -> None:
        self._process = process
        self._counts = meters.snapshot()
        self._sums: dict[tuple[int, int], _Sums] = {}  # by span and start
        self._unwritten: set[tuple[int, int]] = set()

    def read_meters(self, now: float) -> None:
        before, self._counts = self._counts, meters.snapshot()
        for key, counts in self._counts.items():
            new = list(map(int.__sub__, counts, before[key])) if key in before else counts
            if total := sum(new):
                kind, _, outcome = key
                self._add(now, _Sums({kind: {outcome: total}}, {kind: new}))

    def add_backlog(self, now: float, depth: int, oldest: float) -> None:
        self._add(now, _Sums(depth=depth, oldest=oldest))

    def write(self, transaction: Transaction) -> None:
        rows = [
            {"span": key[0], "start": key[1], "process": self._process}
            | {"data": exact_json.dumps(self._sums[key])}
            for key in self._unwritten
        ]
        transaction.upsert(figures, rows)

    def mark_written(self, now: float) -> None:
        """Call it once the transaction given to `write` has committed."""
        self._unwritten.clear()
        self._sums = {key: sums for key, sums in self._sums.items() if sum(key) > now - SPANS[-1]}

    def _add(self, now: float, more: _Sums) -> None:
        for span in SPANS:
            key = (span, int(now // span * span))
            self._sums.setdefault(key, _Sums()).add(more)
            self._unwritten.add(key)


def history(store: Store, since: float, until: float, step: float) -> list[Point]:
    """A point for each step that overlaps the period. Steps are whole minutes, from the epoch."""
    step = max(1, round(step / 60)) * 60
    span = max(span for span in SPANS if step % span == 0)
    first = int(since // step * step)
    steps = {at: _Sums() for at in range(first, math.ceil(until), step)}
    query = select(figures.c.start, figures.c.data).where(
        figures.c.span == span, figures.c.start >= first, figures.c.start < math.ceil(until)
    )
    with store.read() as transaction:
        rows = transaction.run(query).all()
    for start, data in rows:
        steps[start // step * step].add(_decode(data))
    return [
        Point(
            at,
            sums.outcomes.get("request", {}),
            *sums.quantiles("request"),
            sums.outcomes.get("attempt", {}),
            *sums.quantiles("attempt"),
            sums.outcomes.get("record", {}),
            *sums.quantiles("record"),
            sums.depth,
            sums.oldest,
        )
        for at, sums in steps.items()
    ]


def _quantile(counts: list[int], share: float) -> float | None:
    """Estimated within its bucket, as Prometheus does."""
    if not (left := sum(counts) * share):
        return None
    low = 0.0
    for count, high in zip(counts, meters.BOUNDS, strict=False):
        if left <= count:
            return low + (high - low) * left / count
        left, low = left - count, high
    return low
