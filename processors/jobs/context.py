"""What the parts of one commit share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec import Struct
from sqlalchemy import select

from capture.tables import stored_among
from forebay import exact_json
from forebay.database import Transaction
from processors.jobs.queue import Job
from processors.jobs.stats import Change, RunStats
from processors.pipeline.pipeline import Pipeline
from processors.rank import Arrival, Rank, is_own, same_value
from processors.results import Output
from processors.state.merging import Fields, Layer, MergedRow
from processors.state.records import Records
from processors.state.sightings import Confirmations, Item
from processors.state.table_state import TableState
from processors.tables import registrations


@dataclass(frozen=True, slots=True)
class Options:
    """How a reprocessing differs from an ordinary run."""

    resend: bool = False
    retract: bool = False
    reset_versions: bool = False
    to: frozenset[str] = frozenset()
    on_change: Callable[[Change], None] | None = None
    # Nobody reads the counts, so what is held back must stay a dead letter.
    unattended: bool = False
    # By destination, the layout that its table has now. See `Attempt.layout`.
    layouts: Mapping[str, str] = field(default_factory=dict)


class RankedOutput(Struct, gc=False):
    """An output, with its place among all the others."""

    output: Output
    rank: Rank
    json: str | None  # null for a delete
    event_type: str | None
    earlier: Rank | None = None  # its record's rank, if an earlier run gave it outputs
    tombstone: Layer | None = None  # a newer delete, or erasure, of its id
    # For a partial output: its record, and the layers that this had before it.
    joined: tuple[MergedRow, list[Layer]] | None = None
    # It says how things stand, and may well say nothing new: it is an item of a snapshot, an event
    # that a feed repeats, or the delete of an absorbed id.
    restates: bool = False
    repeats: bool = False  # it is such an event, which no event destination needs twice
    overwrites: bool = False  # it is an item of `pull --overwrite`
    is_fetched: bool = False  # and so undoes an earlier 404 at its version
    predates_read: bool = False  # so it ranks below what that read found, and not by its version
    is_newest: bool = True  # of its id, when it came
    outdated: Collection[str] = ()  # fields that a newer output of its id would now have set too
    # For one that restates and tells nothing new: how it compares with the record held.
    redundant: Literal["older", "equal"] | None = None

    @classmethod
    def kept(cls, id: str, layer: Layer, row: MergedRow) -> "RankedOutput":
        """From a record's layer, which takes back the fields that it lost to newer ones."""
        merged = row.values(down_to=layer)
        data = {
            name: merged[name] for name in merged if name in layer.fields or name in layer.covered
        }
        output = Output(id, data, anonymous=not layer.record_id)
        return cls(output, layer.rank, exact_json.dumps(data), layer.event_type)

    @classmethod
    def whole(cls, id: str, records: Records) -> "RankedOutput":
        """A live record as it stands, at the rank of its newest output."""
        shown, newest = records.shown[id], records.rows[id].layers[0]
        return cls(Output(id, exact_json.loads(shown or "")), newest.rank, shown, newest.event_type)

    @property
    def version_changed(self) -> bool:
        if not self.earlier or (old := self.earlier.version) == (new := self.rank.version):
            return False
        return is_own(old) != is_own(new) or (is_own(old) and not same_value(old, new))


class EqualItem(Struct, gc=False):
    """An item of a page that equals its record."""

    output: Output
    capture_id: str
    noted: Item
    held: tuple[str | None, str, int]  # its record's stored version, capture and position
    has_older: bool  # its record keeps fields that only older outputs have set


@dataclass
class Commit:
    transaction: Transaction
    pipeline: Pipeline
    options: Options
    stats: RunStats
    batch: list[Job] = field(default_factory=list)
    outputs: list[tuple[Job, list[RankedOutput]]] = field(default_factory=list)
    revived: set[tuple[str, int]] = field(default_factory=set)  # records that were dead or waiting
    routed: set[Arrival] = field(default_factory=set)  # redundant outputs that got a delivery
    relisted: set[str] = field(default_factory=set)  # ids that were unchanged in an earlier run
    unmerged: set[str] = field(default_factory=set)  # former ids whose merge is retracted
    # By page that is run again, the ids that it gave before. It may have sent nothing for them.
    listed_before: dict[str, set[str]] = field(default_factory=dict)
    # By id, the rank that a record had and the one that a page has raised it to.
    confirmed: dict[str, tuple[Rank, Rank]] = field(default_factory=dict)
    # By a pull's page, the digests of the fields that its items clear by lacking them.
    clearable: dict[str, set[str]] = field(default_factory=dict)
    # By capture, how many records it has "added" and "changed", or found "older" or "lagging".
    effects: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def __post_init__(self) -> None:
        self.processor = self.pipeline.name
        partial = self.pipeline.settings.partial
        self.records = Records(self.transaction, self.processor, partial=partial)
        self._states: dict[str, TableState] = {}

    @property
    def reruns(self) -> list[str]:
        """The captures that have results from before."""
        return [job.capture.id for job, _ in self.outputs if job.generation]

    def state_of(self, target: str) -> TableState:
        """One for all the destinations that write this table."""
        return self._states.setdefault(target, TableState(self.transaction, target))

    def confirm(self, rows: Mapping[str, MergedRow]) -> dict[str, Rank]:
        """Brings these rows' ranks up to date with the pages that listed them unchanged.

        Returns the keys of those that have changed, each with the rank that it had.
        """
        if not self.outputs:
            return {}
        first = min(job.capture.id for job, _ in self.outputs)

        def ranks() -> list[Rank]:
            return [ranked.rank for _, outputs in self.outputs for ranked in outputs]

        return Confirmations(self.transaction, first, ranks).apply(rows)

    def flush_state(self) -> None:
        self.records.flush(self._states.values())

    def changed(
        self,
        place: str,
        capture_id: str,
        record_id: str,
        before: str | None,
        after: str | None,
        *,
        staying: Fields | None = None,
    ) -> None:
        if self.options.on_change:
            change = Change(place, capture_id, record_id, before, after, staying or {})
            self.options.on_change(change)

    def pruned_in(self, rows: Iterable[MergedRow]) -> set[str]:
        """The captures that gave these rows a layer, and are no longer stored."""
        ids = {layer.rank.capture_id for row in rows for layer in row.layers}
        return ids - stored_among(self.transaction, ids)

    @cached_property
    def siblings(self) -> list[str]:
        """The other processors of its source."""
        same = select(registrations.c.processor).filter_by(source=self.pipeline.settings.source)
        return sorted(set(self.transaction.run(same).scalars()) - {self.processor})

    @cached_property
    def registered(self) -> set[str]:
        """The processors that any host has in its config."""
        return set(self.transaction.run(select(registrations.c.processor)).scalars())


def same_json(one: str | None, other: str | None) -> bool:
    """Whether two payloads differ in nothing but the order of their keys."""
    if one == other or one is None or other is None:
        return one == other
    return len(one) == len(other) and (
        exact_json.canonical(exact_json.loads(one)) == exact_json.canonical(exact_json.loads(other))
    )
