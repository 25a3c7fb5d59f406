"""What the parts of one commit share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from forebay import exact_json
from forebay.database import Transaction
from processors.jobs.queue import Job
from processors.jobs.stats import Change, RunStats
from processors.rank import Rank
from processors.results import Output


@dataclass(frozen=True, slots=True)
class Options:
    """How a reprocessing differs from an ordinary run."""

    resend: bool = False
    retract: bool = False
    to: frozenset[str] = frozenset()
    on_change: Callable[[Change], None] | None = None
    # Nobody reads the counts, so what is held back must stay a dead letter.
    unattended: bool = False


@dataclass(slots=True)
class RankedOutput:
    """An output, with its place among all the others."""

    output: Output
    rank: Rank
    json: str | None  # null for a delete
    event_type: str | None
    buried: bool = False  # a newer record has deleted its id


@dataclass(slots=True)
class Commit:
    transaction: Transaction
    processor: str
    options: Options
    stats: RunStats
    raw: bool
    outputs: list[tuple[Job, list[RankedOutput]]] = field(default_factory=list)
    revived: set[tuple[str, int]] = field(default_factory=set)  # records that were dead or waiting

    @property
    def reruns(self) -> list[str]:
        """The captures that have results from before."""
        return [job.capture.id for job, _ in self.outputs if job.generation]

    def changed(
        self, place: str, job: Job, record_id: str, before: str | None, after: str | None
    ) -> None:
        if self.options.on_change:
            self.options.on_change(Change(place, job.capture.id, record_id, before, after))


def same_json(one: str | None, other: str | None) -> bool:
    """Whether two payloads differ in nothing but the order of their keys."""
    if one == other or one is None or other is None:
        return one == other
    return len(one) == len(other) and (
        exact_json.canonical(exact_json.loads(one)) == exact_json.canonical(exact_json.loads(other))
    )
