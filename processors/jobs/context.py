"""What the parts of one commit share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from capture.tables import stored_among
from forebay import exact_json
from forebay.database import Transaction
from processors.jobs.queue import Job
from processors.jobs.stats import Change, RunStats
from processors.pipeline.pipeline import Pipeline
from processors.rank import Rank, is_own, same_version
from processors.results import Output
from processors.state.merging import Layer, MergedRow


@dataclass(frozen=True, slots=True)
class Options:
    """How a reprocessing differs from an ordinary run."""

    resend: bool = False
    retract: bool = False
    to: frozenset[str] = frozenset()
    on_change: Callable[[Change], None] | None = None
    # Nobody reads the counts, so what is held back must stay a dead letter.
    unattended: bool = False
    # By destination, the layout that its table has now. See `Attempt.layout`.
    layouts: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class RankedOutput:
    """An output, with its place among all the others."""

    output: Output
    rank: Rank
    json: str | None  # null for a delete
    event_type: str | None
    earlier: Rank | None = None  # its record's rank, if an earlier run gave it outputs
    buried_by: Layer | None = None  # a newer delete, or erasure, of its id
    # For a partial output, the newer ones of its id that were processed before it.
    overtaken_by: tuple["RankedOutput", ...] = ()

    @classmethod
    def kept(cls, id: str, layer: Layer, row: MergedRow) -> "RankedOutput":
        """From a record's layer, which borrows back the fields that it lost to newer ones."""
        data = row.values(down_to=layer)
        output = Output(id, data, anonymous=not layer.record_id)
        return cls(output, layer.rank, exact_json.dumps(data), layer.event_type)

    @property
    def version_changed(self) -> bool:
        if not self.earlier:
            return False
        old, new = self.earlier.version, self.rank.version
        return is_own(old) != is_own(new) or (is_own(old) and not same_version(old, new))


@dataclass(slots=True)
class Commit:
    transaction: Transaction
    pipeline: Pipeline
    options: Options
    stats: RunStats
    outputs: list[tuple[Job, list[RankedOutput]]] = field(default_factory=list)
    revived: set[tuple[str, int]] = field(default_factory=set)  # records that were dead or waiting

    @property
    def processor(self) -> str:
        return self.pipeline.name

    @property
    def reruns(self) -> list[str]:
        """The captures that have results from before."""
        return [job.capture.id for job, _ in self.outputs if job.generation]

    def changed(
        self, place: str, capture_id: str, record_id: str, before: str | None, after: str | None
    ) -> None:
        if self.options.on_change:
            self.options.on_change(Change(place, capture_id, record_id, before, after))

    def pruned_in(self, rows: Iterable[MergedRow]) -> set[str]:
        """The captures that gave these rows a layer, and are no longer stored."""
        ids = {layer.rank.capture_id for row in rows for layer in row.layers}
        return ids - stored_among(self.transaction, ids)

    def pruned_behind_new_versions(self, rows: Iterable[MergedRow]) -> set[str]:
        """The same, if any output's version has changed. Otherwise nobody asks."""
        again = (one for job, ranked in self.outputs if job.generation for one in ranked)
        return self.pruned_in(rows) if any(one.version_changed for one in again) else set()


def same_json(one: str | None, other: str | None) -> bool:
    """Whether two payloads differ in nothing but the order of their keys."""
    if one == other or one is None or other is None:
        return one == other
    return len(one) == len(other) and (
        exact_json.canonical(exact_json.loads(one)) == exact_json.canonical(exact_json.loads(other))
    )
