"""Notes what became of each record of a commit, and which records must wait their turn."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import bindparam, delete, select

from forebay import exact_json
from forebay.bulk import among
from forebay.clock import Ids
from forebay.compression import pack
from forebay.secrets import scrub
from processors.jobs.context import Commit, RankedOutput
from processors.jobs.late_events import LateEvents
from processors.jobs.overwrites import Overwrites
from processors.jobs.queue import Job, Place, first_waiting
from processors.rank import Rank, Tier, is_own, version_of
from processors.results import WAITS_ITS_TURN, WHOLE_CAPTURE, Reason, Result
from processors.tables import DISCARDED_LETTER, Outcome, entries, records

_REST_WAITS = "This capture is large, and its later records have yet to be committed."
_LONGEST_ERROR = 8000
_PASSING = (
    Reason.SLICES,
    Reason.GAVE_WAY,
)  # the same run comes back to these, and counts them then
_letters = Ids()

_CLEAR = (
    delete(entries)
    .where(among(entries.c.capture_id, "ids"), entries.c.processor == bindparam("processor"))
    .returning(*entries.c["capture_id", "position", "part", "outcome", "record_id", "version"])
    .returning(entries.c.original)
)
_CLEAR_UNDISCARDED = _CLEAR.where(~DISCARDED_LETTER)
_CLEAR_WAITING = _CLEAR.where(entries.c.outcome == Outcome.WAITING)
# The processor is compared afterwards, or a planner might walk all its records by the primary key.
_RECORDS = select(*records.c["processor", "capture_id", "id"]).where(
    among(records.c.capture_id, "ids")
)


class _Entry(Struct, gc=False):
    """A row of `tables.entries`."""

    capture_id: str
    processor: str
    position: int
    part: int
    outcome: str
    record_id: str | None
    version: str | None = None
    dedupe: str | None = None
    event_type: str | None = None
    attempts: int = 0
    hold_back: bool = False
    letter: str | None = None
    error: str | None = None
    data: bytes | None = None
    original: str | None = None
    reason: str | None = None


@dataclass
class EarlierRun:
    """What the captures that are run again gave when they were last run."""

    ids: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by capture
    id_at: dict[Place, str] = field(default_factory=dict)
    ranks: dict[tuple[str, int, str], Rank] = field(default_factory=dict)  # by place and id
    originals: dict[Place, str] = field(default_factory=dict)  # the first copies of repeats

    def places(self) -> Iterator[tuple[str, int, str]]:
        """Each record's capture, position and id."""
        yield from self.ranks
        yield from ((*place, id) for place, id in self.id_at.items())

    def add(self, id: str, rank: Rank) -> None:
        capture_id, position = place = rank[1:3]
        self.ids[capture_id].add(id)
        self.id_at[place] = id
        self.ranks[capture_id, position, id] = rank


def clear_entries(commit: Commit, batch: list[Job]) -> EarlierRun:
    """Removes those of the records that are being run again."""
    earlier, transaction = EarlierRun(), commit.transaction
    for job in batch:
        if job.slices_done and not job.more_slices:  # the entry that stood for its later slices
            place = {"capture_id": job.capture.id, "position": WHOLE_CAPTURE}
            transaction.run(delete(entries).filter_by(**place, processor=commit.processor))
            job.entries -= 1
    if not (reruns := {job.capture.id: job for job in batch if job.generation}):
        return earlier
    clear_whole = _CLEAR if commit.options.resend else _CLEAR_UNDISCARDED
    for statement, whole in ((clear_whole, True), (_CLEAR_WAITING, False)):
        ids = [id for id, job in reruns.items() if job.whole == whole]
        rows = transaction.run(statement, ids=ids, processor=commit.processor).all() if ids else ()
        for capture_id, position, part, outcome, id, version, original in rows:
            job = reruns[capture_id]
            job.entries -= 1
            if original and outcome != Outcome.DUPLICATE:
                earlier.originals[capture_id, position] = original
            if outcome in (Outcome.DEAD, Outcome.WAITING):
                commit.revived.add((capture_id, position))
            if outcome in (Outcome.ROUTED, Outcome.KEPT) or (
                id and outcome == Outcome.DUPLICATE and (version or job.capture.is_snapshot)
            ):
                earlier.add(id, Rank.load(version, capture_id, position, part))
            elif id:
                earlier.ids[capture_id].add(id)
                earlier.id_at[capture_id, position] = id
    for processor, capture_id, id in transaction.run(_RECORDS, ids=reruns).all():
        if processor == commit.processor:
            earlier.ids[capture_id].add(id)
    return earlier


class Entries:
    def __init__(
        self, commit: Commit, batch: list[Job], earlier: EarlierRun, stored: Mapping[str, Any]
    ) -> None:
        """`stored` has the rows of their records, as `Records.fetch` gives them."""
        self._commit = commit
        self._earlier = earlier
        self._overwrites = Overwrites(commit.transaction, commit.processor, batch)
        self._late = LateEvents(commit, stored, earlier.ids, earlier.originals)
        self._rows: list[_Entry] = []
        self._unsettled: list[tuple[_Entry, RankedOutput]] = []  # routing has a say in these
        # For each id with a record to try again: its first such record, and when.
        self._retrying: dict[str, tuple[Place, float]] = {}
        if commit.pipeline.may_wait:
            ids = {result.id for job in batch for result in job.results if result.id}
            source = commit.pipeline.settings.source
            self._retrying = first_waiting(commit.transaction, commit.processor, source, ids)

    @property
    def waiting_ids(self) -> Collection[str]:
        return self._retrying.keys()

    @property
    def await_routing(self) -> bool:
        """Whether an outcome depends on what is routed."""
        return any(ranked.restates for _, ranked in self._unsettled)

    def enter(self, job: Job, unchanged: Container[int]) -> None:
        """Adds the job's entries and outputs, and notes when it is to be run again.

        The records at the `unchanged` positions get neither.
        """
        self._rows += self._enter(job, unchanged)

    def flush(self) -> None:
        """Once each output has its rank and, if it is a snapshot's, its deliveries."""
        routed = self._commit.routed
        for entry, ranked in self._unsettled:
            if not is_own(version := ranked.rank.version):
                entry.version = version.stored if version else None
            if (ranked.redundant or ranked.repeats) and ranked.rank.arrival not in routed:
                entry.outcome, entry.data = Outcome.DUPLICATE, None
        self._write(self._rows)
        self._rows, self._unsettled = [], []

    def enter_and_flush(self, batch: list[Job]) -> None:
        """For outputs whose ranks and outcomes are settled as they are."""
        self._write(entry for job in batch for entry in self._enter(job, ()))

    def _write(self, some: Iterable[_Entry]) -> None:
        def rows() -> Iterator[tuple[Any, ...]]:
            for entry in some:
                if entry.reason not in _PASSING:
                    outcomes.append(entry.outcome)
                yield astuple(entry)

        outcomes: list[str] = []
        self._commit.transaction.load(entries, rows())
        self._commit.stats.records.update(outcomes)

    def _enter(self, job: Job, unchanged: Container[int]) -> Iterator[_Entry]:
        ranked: list[RankedOutput] = []
        self._commit.outputs.append((job, ranked))
        for result in job.results:
            if result.position not in unchanged:
                made = self._enter_result(job, result, ranked)
                job.entries += len(made)
                yield from made
        if job.more_slices and not job.slices_done:
            job.entries += 1
            yield self._rest_of(job)

    def _rest_of(self, job: Job) -> _Entry:
        """From the first slice to the last, so that a run that is cut short is made again whole."""
        entry = _Entry(
            job.capture.id, self._commit.processor, WHOLE_CAPTURE, 0, Outcome.WAITING, None
        )
        entry.error, entry.reason = _REST_WAITS, Reason.SLICES
        entry.hold_back = job.pending_at(WHOLE_CAPTURE).hold_back
        return entry

    def _enter_result(self, job: Job, result: Result, ranked: list[RankedOutput]) -> list[_Entry]:
        first = self._retrying.get(result.id or "")
        # A failure counts even out of turn, or a long queue of them would die one at a time.
        behind = first and first[0] < (job.capture.id, result.position)
        if first and behind and (result.outcome == "output" or result.retry.unfinished):
            entry = self._entry(job, result, Outcome.WAITING)
            entry.error, entry.reason = WAITS_ITS_TURN, Reason.TURN
            # It fetches again in its turn, or it would follow a newer reply with an older one.
            job.replies.pop(result.reply or "", None)
            job.run_again(first[1])
            return [entry]
        if result.outputs:
            return self._enter_outputs(job, result, ranked)
        if result.outcome in ("dead", "retry"):
            return [self._enter_failure(job, result)]
        duplicate = result.outcome == "duplicate"
        return [self._entry(job, result, Outcome.DUPLICATE if duplicate else Outcome.FILTERED)]

    def _enter_outputs(self, job: Job, result: Result, ranked: list[RankedOutput]) -> list[_Entry]:
        capture_id, position, version = job.capture.id, result.position, result.version
        made, is_snapshot, page = [], job.capture.is_snapshot, job.capture.page
        overwrites = is_snapshot and bool(page and page.overwrites)
        # `forget` may have cancelled an earlier delete, so its own goes even to a deleted record.
        is_restatement = is_snapshot and not (page and page.is_erasure)
        for part, output in enumerate(result.outputs):
            entry = self._entry(job, result, Outcome.ROUTED if output.payloads else Outcome.KEPT)
            entry.part, entry.record_id = part, output.id
            made.append(entry)
            if output.deleted:
                json, own = None, version and version_of(version.parts, Tier.DELETE)
            else:
                json, own = output.as_json(), version
            one = RankedOutput(
                output, Rank(own, capture_id, position, part), json, result.event_type
            )
            one.repeats = bool(result.original)
            one.restates = is_restatement or one.repeats or bool(output.absorbed_by)
            ranked.append(one)
            if job.generation:
                earlier = self._earlier.ranks.get((capture_id, position, output.id))
                one.earlier = earlier and self._overwrites.apply(output.id, earlier)
                one.rank = self._overwrites.apply(output.id, one.rank)
            if version and not is_snapshot and (lowered := self._late.lowered(job, result, one)):
                one.rank, one.earlier, one.predates_read = lowered, one.earlier and lowered, True
            if originals := self._earlier.originals:
                entry.original = entry.original or originals.get((capture_id, position))
            one.overwrites = overwrites
            if result.fetched is not None and not one.predates_read:
                one.is_fetched = self._commit.pipeline.replies_restore
            if not output.payloads:
                entry.data = pack(json)
            if one.restates or one.is_fetched or page or version is None:
                self._unsettled.append((entry, one))
        return made

    def _enter_failure(self, job: Job, result: Result) -> _Entry:
        now, reason = self._commit.transaction.now, result.retry.unfinished
        entry = self._entry(job, result, Outcome.WAITING)
        entry.error, entry.reason = (
            scrub(result.error or "")[-_LONGEST_ERROR:],
            reason or result.reason,
        )
        if reason is not Reason.GAVE_WAY:
            self._commit.stats.note_error(entry.error)
            entry.data = None if result.record is None else pack(exact_json.dumps(result.record))
        wait, entry.attempts = result.retry.after(entry.attempts)
        if wait is None:
            entry.outcome = Outcome.DEAD
            entry.letter = result.letter = _letters.new(now)
            return entry
        job.run_again(now + wait)
        if result.id:
            mine = ((job.capture.id, result.position), now + wait)
            self._retrying[result.id] = min(mine, self._retrying.get(result.id, mine))
        return entry

    def _entry(self, job: Job, result: Result, outcome: Outcome) -> _Entry:
        capture_id, position, version = job.capture.id, result.position, result.version
        pending = job.pending_at(position)
        return _Entry(
            capture_id,
            self._commit.processor,
            position,
            0,
            outcome,
            # An earlier id finds what the record wrote when it had one.
            result.id or self._earlier.id_at.get((capture_id, position), result.apparent_id),
            version.stored if version else None,
            result.dedupe,
            result.event_type,
            pending.attempts,
            pending.hold_back,
            original=result.original,
        )
