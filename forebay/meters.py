"""What this process has done since it started, for metrics and the console's charts."""

from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import Literal

from prometheus_client import Histogram

Kind = Literal["request", "record", "attempt"]
Series = tuple[Kind, str, str]  # with a source's, processor's or destination's name, and an outcome

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)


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


@cache  # `labels` checks its arguments and takes a lock at every call
def _series(kind: Kind, name: str, outcome: str) -> Histogram:
    return HISTOGRAMS[kind].labels(name, outcome)


def snapshot() -> dict[Series, list[int]]:
    """Each series' count in each bucket. The last bucket is for what exceeds all BOUNDS."""
    cumulative: dict[Series, list[int]] = defaultdict(lambda: [0])
    for kind, histogram in HISTOGRAMS.items():
        [metric] = histogram.collect()
        for sample in metric.samples:
            if sample.name.endswith("_bucket"):
                name, outcome, _bound = sample.labels.values()
                cumulative[kind, name, outcome].append(int(sample.value))
    return {key: [b - a for a, b in pairwise(counts)] for key, counts in cumulative.items()}
