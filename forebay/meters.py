"""What this process has done since it started, for metrics and the console's charts."""

import math
import threading
from collections import Counter, defaultdict
from functools import cache
from typing import Literal

from prometheus_client import Histogram

Kind = Literal["request", "record", "attempt"]
Series = tuple[Kind, str, str]  # with a source's, processor's or destination's name, and an outcome

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)

# The charts' own buckets are 5% wide, since between BOUNDS 1.1 s and 2.4 s would look alike.
_FINENESS = 20
_counts: dict[Series, Counter[int]] = defaultdict(Counter)
_lock = threading.Lock()


def _histogram(kind: Kind, label: str, text: str) -> Histogram:
    labels = (label, "outcome")
    return Histogram(f"forebay_{kind}_seconds", text, labels, buckets=BOUNDS, registry=None)


HISTOGRAMS: dict[Kind, Histogram] = {
    "request": _histogram("request", "source", "Time to answer a request."),
    "record": _histogram(
        "record", "processor", "Time from a capture's arrival to its record's commit."
    ),
    "attempt": _histogram("attempt", "destination", "Time that an attempt at a delivery took."),
}


def observe(kind: Kind, name: str, outcome: str, seconds: float) -> None:
    _series(kind, name, outcome).observe(seconds)
    with _lock:
        _counts[kind, name, outcome][bucket_of(seconds)] += 1


def bucket_of(seconds: float) -> int:
    return round(math.log(max(seconds, 0.0001)) * _FINENESS)


def seconds_of(bucket: int) -> float:
    return math.exp(bucket / _FINENESS)


@cache  # `labels` checks its arguments and takes a lock at every call
def _series(kind: Kind, name: str, outcome: str) -> Histogram:
    return HISTOGRAMS[kind].labels(name, outcome)


def snapshot() -> dict[Series, Counter[int]]:
    """Each series' count in each of the charts' buckets."""
    with _lock:
        return {series: counts.copy() for series, counts in _counts.items()}
