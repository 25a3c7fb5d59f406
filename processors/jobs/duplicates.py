"""Tells whether another capture has already given a processor an event."""

from collections import defaultdict

from sqlalchemy import bindparam, select

from capture.tables import stored_among
from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.jobs.queue import Job
from processors.pipeline.pipeline import Candidate, Pipeline
from processors.results import Result
from processors.tables import DeliveryState, Outcome, deliveries, entries

# The processor is compared afterwards, or a planner might walk all entries by the primary key.
_SEEN = select(*entries.c["dedupe", "capture_id", "position", "outcome", "processor"]).where(
    among(entries.c.dedupe, "values"), entries.c.dedupe.is_not(None)
)
_SEEN = _SEEN.where(entries.c.original.is_(None))
# Asked once for all: asked for each entry, it would read all its capture's deliveries each time.
_UNDELIVERED = select(deliveries.c.capture_id, deliveries.c.position).where(
    among(deliveries.c.capture_id, "ids"),
    deliveries.c.processor == bindparam("processor"),
    deliveries.c.state.in_((DeliveryState.DEAD, DeliveryState.DISCARDED)),
    ~deliveries.c.replaced,
)
_WERE_DUPLICATES = select(*entries.c["capture_id", "position", "dedupe", "original"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.processor == bindparam("processor"),
    (entries.c.outcome == Outcome.DUPLICATE) | entries.c.original.is_not(None),
)


class Duplicates:
    def __init__(
        self, store: Store, pipeline: Pipeline, batch: list[Job], values: set[str]
    ) -> None:
        self._pipeline = pipeline
        self._processor = pipeline.name
        # For each dedupe value, the captures that had it and did not end dead.
        self._originals: dict[str, set[str]] = defaultdict(set)
        # Duplicates that have outlived their originals, by place: their value and that capture.
        self._orphans: dict[tuple[str, int], tuple[str | None, str | None]] = {}
        if values:
            with store.read() as transaction:
                self._load_originals(transaction, values)
                if reruns := [job.capture.id for job in batch if job.generation]:
                    self._load_orphans(transaction, reruns)

    def check(self, job: Job, candidate: Candidate) -> Result | None:
        """One in an ordered feed is run again, since its place there may change which is newest.

        That would not help a processor that fetches, since each reply is of the present.
        """
        if not candidate.dedupe:
            return None
        if duplicate := self._match(job, candidate.position, candidate.dedupe):
            page, settings = job.capture.page, self._pipeline.settings
            if page and page.ordered and duplicate.original and not settings.fetch:
                candidate.original = duplicate.original
                return None
            self._pipeline.note_whose(duplicate, candidate)
        return duplicate

    def _match(self, job: Job, position: int, value: str) -> Result | None:
        id = job.capture.id
        if self._orphans and (orphan := self._orphans.get((id, position))):
            # Format 0001 kept no value. Its original is taken for pruned unless one is found.
            earlier, original = orphan
            if earlier == value or (earlier is None and value not in self._originals):
                return Result(position, "duplicate", dedupe=value, original=original)
        if others := self._originals.get(value, set()) - {id}:
            self._originals[value].discard(id)
            return Result(position, "duplicate", dedupe=value, original=min(others))
        return None

    def remember(self, job: Job) -> None:
        """For the rest of the batch, which is judged before this job is committed."""
        for result in job.results:
            if result.dedupe and result.outcome != "duplicate" and not result.original:
                self._originals[result.dedupe].add(job.capture.id)
        for result in job.results:
            if result.dedupe and result.outcome == "dead":
                self._originals[result.dedupe].discard(job.capture.id)

    def _load_originals(self, transaction: Transaction, values: set[str]) -> None:
        rows = [
            row[:4]
            for row in transaction.run(_SEEN, values=values)
            if row[4] == self._processor and row[3] != Outcome.DUPLICATE
        ]
        if not (ids := {capture_id for _, capture_id, _, _ in rows}):
            return
        dead = set(map(tuple, transaction.run(_UNDELIVERED, ids=ids, processor=self._processor)))
        for value, capture_id, _, _ in rows:
            self._originals[value].add(capture_id)
        for value, capture_id, position, outcome in rows:
            if outcome in (Outcome.DEAD, Outcome.DISCARDED) or (capture_id, position) in dead:
                self._originals[value].discard(capture_id)

    def _load_orphans(self, transaction: Transaction, ids: list[str]) -> None:
        rows = transaction.run(_WERE_DUPLICATES, ids=ids, processor=self._processor).all()
        stored = stored_among(transaction, {row.original for row in rows if row.original})
        self._orphans = {
            (capture_id, position): (value, original)
            for capture_id, position, value, original in rows
            if original not in stored
        }
