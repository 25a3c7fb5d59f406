"""What this process has done since it started, for metrics and the console's charts."""

import threading
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

# request:  by source; outcome "stored", "spooled", "rejected", "refused" or "answered"; reply time
# record:   by processor; a record's outcome; seconds since its capture was received
# attempt:  by destination; an attempt's outcome; how long the attempt took
Kind = Literal["request", "record", "attempt"]

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0


_histograms: dict[tuple[Kind, str, str], Histogram] = {}
_lock = threading.Lock()


def observe(kind: Kind, name: str, outcome: str, seconds: float) -> None:
    with _lock:
        if (histogram := _histograms.get((kind, name, outcome))) is None:
            histogram = _histograms[kind, name, outcome] = Histogram()
        histogram.counts[bisect_left(BOUNDS, seconds)] += 1
        histogram.seconds += seconds


def snapshot() -> dict[tuple[Kind, str, str], Histogram]:
    with _lock:
        return {key: Histogram(one.counts.copy(), one.seconds) for key, one in _histograms.items()}
