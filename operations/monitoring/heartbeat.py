"""Each service's heartbeat, and the figures over time that it leaves in the store."""

import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import delete, select

from forebay import exact_json, meters
from forebay.clock import Clock, instant
from forebay.database import Store, Transaction
from forebay.secrets import scrub
from operations.config.watching import Watcher
from operations.runtime.periodic import PeriodicTask
from operations.tables import figures, heartbeats

BEAT_SECONDS = 2
LIVE_SECONDS = 15
SPANS = (60, 300, 3600)  # each figure is kept at all three, so that a week reads few rows
_DEPTH_EVERY = 15

Report = dict[str, Any]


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
    attempts: dict[str, int]  # delivered, failed, refused, unreachable
    attempt_p50: float | None
    attempt_p99: float | None
    records: dict[str, int]  # output, filtered, duplicate, retry, dead
    record_p50: float | None  # from a capture's arrival to its record's commit
    record_p99: float | None
    depth: int | None  # the most that was seen waiting
    oldest: float | None  # and the greatest age


class Heartbeat:
    def __init__(
        self,
        role: str,
        watcher: Watcher,
        store: Store,
        report: Callable[[], Report] = dict,
        clock: Clock = time.time,
    ) -> None:
        """`report` gives what only this role knows: `pools`, `spool`, `spooled`, `problems`."""
        self.role = role
        self.watcher = watcher
        self.store = store
        self._report = report
        self._clock = clock
        self._id = os.urandom(8).hex()
        self._started_at = clock()
        self._metered = meters.snapshot()
        self._depth_due = 0.0
        self._sums: dict[tuple[int, int], _Sums] = {}
        self._unwritten: set[tuple[int, int]] = set()

    def beating(self) -> AbstractContextManager[None]:
        # Not at once, or a service that is still starting would be reported as troubled.
        return PeriodicTask("heartbeat", self.step).repeated(
            BEAT_SECONDS, after=0.5, last=self.leave
        )

    def report(self) -> Report:
        own = self._report()
        pool = "capture" if self.role == "receiver" else "processors"
        return {
            "spool": None,
            "spooled": 0,
            "metrics": None,
            **own,
            "pools": {pool: self.store.pool.stats(), **own.get("pools", {})},
            "problems": [scrub(problem) for problem in own.get("problems", ()) if problem],
            "config_problem": self.watcher.problem,
            "needs_restart": self.watcher.needs_restart,
        }

    def step(self) -> None:
        """Figures that the store does not take now are kept for the next step."""
        now = self._clock()
        self._gather(now)
        # Counting a long queue is no work for the receiver's pool.
        if self.role != "receiver" and now >= self._depth_due:
            from operations.services.status import backlog

            depth, oldest = backlog(self.watcher.config, self.store)
            self._add(now, _Sums(depth=depth, oldest=oldest))
            self._depth_due = now + _DEPTH_EVERY
        row = {"process": self._id, "role": self.role, "host": socket.gethostname()}
        row |= {"report": exact_json.dumps(self.report())}
        with self.store.write(within=5) as transaction:
            times = {"started_at": self._started_at, "seen_at": transaction.now}
            transaction.upsert(heartbeats, [{**row, **times, "pid": os.getpid()}])
            self._write_figures(transaction)
        self._unwritten.clear()
        self._sums = {key: sums for key, sums in self._sums.items() if sum(key) > now - SPANS[-1]}

    def leave(self) -> None:
        self._gather(self._clock())
        with self.store.write(within=2) as transaction:
            transaction.run(delete(heartbeats).filter_by(process=self._id))
            self._write_figures(transaction)

    def _gather(self, now: float) -> None:
        before, self._metered = self._metered, meters.snapshot()
        for key, histogram in self._metered.items():
            earlier = before.get(key, meters.Histogram()).counts
            counts = list(map(int.__sub__, histogram.counts, earlier))
            if total := sum(counts):
                kind, _, outcome = key
                self._add(now, _Sums({kind: {outcome: total}}, {kind: counts}))

    def _add(self, now: float, more: _Sums) -> None:
        for span in SPANS:
            key = (span, int(now // span * span))
            self._sums.setdefault(key, _Sums()).add(more)
            self._unwritten.add(key)

    def _write_figures(self, transaction: Transaction) -> None:
        rows = [
            {"span": key[0], "start": key[1], "process": self._id}
            | {"data": exact_json.dumps(self._sums[key])}
            for key in self._unwritten
        ]
        transaction.upsert(figures, rows)


def live_processes(transaction: Transaction) -> list[Report]:
    live = select(heartbeats).where(heartbeats.c.seen_at > transaction.now - LIVE_SECONDS)
    return [
        {"role": row.role, "host": row.host, "pid": row.pid}
        | {"started": instant(row.started_at), "seen": instant(row.seen_at)}
        | exact_json.loads(row.report)
        for row in transaction.run(live.order_by("host", "role", "pid"))
    ]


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
