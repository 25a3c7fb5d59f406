"""Runs stored captures through today's config."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, bindparam, exists, func, select, union

from capture.tables import captures, inbox, stored_among
from forebay.bulk import among
from forebay.clock import first_id_at
from forebay.errors import ForebayError
from processors.jobs.commit import commit_results, lock_processor
from processors.jobs.context import Options
from processors.jobs.evaluation import Evaluator
from processors.jobs.id_rules import IdRules
from processors.jobs.queue import (
    IS_NEW,
    IS_OF_SOURCE,
    JOB_COUNTS,
    SIZE,
    Job,
    Pending,
    add_jobs,
    load_jobs,
    take,
)
from processors.jobs.registry import add_rows
from processors.jobs.reprocessing.rebuild import follow_outdated, rebuild
from processors.jobs.reprocessing.unsettled import captures_of_records, captures_of_rows
from processors.jobs.stats import RECORDS_TABLE, RunStats
from processors.pipeline.pipeline import Pipeline
from processors.results import WHOLE_CAPTURE
from processors.state.sightings import pages_with
from processors.tables import DISCARDED_LETTER, Outcome, deliveries, entries, is_, jobs

_DISCARDED = select(entries.c.capture_id, entries.c.position).where(
    among(entries.c.capture_id, "ids"),
    entries.c.processor == bindparam("processor"),
    DISCARDED_LETTER,
)


@dataclass(frozen=True)
class Extent:
    """The captures that a selection took at one moment."""

    total: int
    last: str
    listed: frozenset[str] | None  # if they were chosen by id, or for their dead letters


@dataclass(frozen=True)
class Selection:
    """Captures that meet every condition given. With none, all of the source's."""

    since: float | None = None
    until: float | None = None
    ids: tuple[str, ...] = ()  # of captures or of records
    failed: bool = False
    shown: Extent | None = None  # by a preview, beyond which nothing is taken


class Reprocessing:
    """Each batch commits alone, so it may be interrupted, and live runs go on between batches."""

    def __init__(
        self,
        evaluator: Evaluator,
        selection: Selection,
        options: Options,
        neighbours: Sequence[Pipeline],
        *,
        dry_run: bool,
    ) -> None:
        """`neighbours` are the other processors that write one of its tables."""
        self._neighbours = neighbours
        self.stats = RunStats()
        self._evaluator = evaluator
        self._store = evaluator.store
        self._pipeline = evaluator.pipeline
        self._name = evaluator.pipeline.name
        self._source = evaluator.pipeline.settings.source
        self._options = options
        self._dry_run = dry_run
        self._overtaken: set[str] = set()
        self._settled: set[object] = set()
        self._where = [captures.c.source == self._source]
        shown = selection.shown
        self._only = shown.listed if shown else self._listed(selection)
        if shown:
            self._where.append(captures.c.id <= shown.last)
        if selection.since is not None:
            self._where.append(captures.c.id >= first_id_at(selection.since))
        if selection.until is not None:
            self._where.append(captures.c.id < first_id_at(selection.until))
        listed = [] if self._only is None else [among(captures.c.id, "ids")]
        with self._store.read(within=300) as transaction:
            extent = select(func.count(), func.max(captures.c.id)).where(*self._where, *listed)
            self.total, last = transaction.run(extent, ids=self._only or ()).one()
        if shown and self.total > shown.total:
            raise ForebayError(
                "Captures have been stored late in this period since the preview, so nothing was "
                "reprocessed. Look at the diff again."
            )
        self.extent = Extent(self.total, last or "", self._only)
        self._where.append(captures.c.id <= (last or ""))  # what arrives meanwhile is live traffic
        # Pruned captures are older than stored ones, so a selection from the start takes them in.
        from_the_start = replace(selection, until=None, shown=None) == Selection()
        self._rebuilds = from_the_start and (selection.until is None or self.total > 0)
        self._takes_all = from_the_start and selection.until is None

    def run(self, progress: Callable[[int], None]) -> RunStats:
        with self._store.write(commit=not self._dry_run) as transaction:
            IdRules(transaction, self._pipeline.id_rules()).admit(self._name)
        while not self._dry_run and take(self._store, self._name, self._source):
            pass
        self._rebuild(before_captures=True)
        for count in self._pass(self._where, self._only, self._options, self.stats):
            progress(count)
        # A dry run has changed nothing, so it cannot see who would take an unsettled id.
        while not self._dry_run and (again := self._overtaken | self._unsettled_captures()):
            self._overtaken = set()
            options = replace(self._options, resend=False)
            follow_up = RunStats(
                unsettled_ids=self.stats.unsettled_ids,
                unsettled_rows=self.stats.unsettled_rows,
                outdated=self.stats.outdated,
            )
            for _ in self._pass([captures.c.source == self._source], again, options, follow_up):
                pass
            for place, counts in follow_up.places.items():
                self.stats.places[place]["changed"] += counts["changed"]
        self._rebuild(before_captures=False)
        if not self._dry_run:
            follow_outdated(
                self._store, self._pipeline, self._options, self.stats, of_all=self._takes_all
            )
        return self.stats

    def _rebuild(self, *, before_captures: bool) -> None:
        if self._rebuilds:
            rebuild(
                self._store,
                self._pipeline,
                self._neighbours,
                self._options,
                self.stats,
                dry_run=self._dry_run,
                before_captures=before_captures,
            )

    def _listed(self, selection: Selection) -> frozenset[str] | None:
        chosen = []
        with self._store.read() as transaction:
            if selection.failed:
                dead = (
                    select(table.c.capture_id).where(
                        is_(state, Outcome.DEAD), table.c.processor == self._name
                    )
                    for table, state in (
                        (entries, entries.c.outcome),
                        (deliveries, deliveries.c.state),
                    )
                )
                chosen.append(set(transaction.run(union(*dead)).scalars()))
            named: set[str] = set()
            for id in selection.ids:
                query = union(
                    select(captures.c.id).filter_by(id=id, source=self._source),
                    select(entries.c.capture_id).filter_by(record_id=id, processor=self._name),
                )
                listed = [page for _, page in pages_with(transaction, [id], self._name)]
                if not (found := [*transaction.run(query).scalars(), *listed]):
                    raise ForebayError(
                        f"{self._name} has no capture or record with the id {id!r}. "
                        f"See `forebay captures` and `forebay records {self._name}`."
                    )
                named.update(found)
        chosen += [named] if named else []
        return frozenset(set.intersection(*chosen)) if chosen else None

    def _pass(
        self,
        where: list[ColumnElement[bool]],
        only: Collection[str] | None,
        options: Options,
        stats: RunStats,
    ) -> Iterator[int]:
        limit = self._pipeline.settings.batch
        unseen = exists().where(
            inbox.c.source == captures.c.source, inbox.c.capture_id == captures.c.id
        )
        mine = (jobs.c.capture_id == captures.c.id) & (jobs.c.processor == self._name)
        query = (
            select(captures.c.id.label("capture_id"), SIZE, *JOB_COUNTS, unseen.label("unseen"))
            .select_from(captures.outerjoin(jobs, mine))
            .order_by(captures.c.id)
            .limit(limit)
        )
        ids = sorted(only or ())
        scopes = [[captures.c.id.in_(ids[at : at + limit])] for at in range(0, len(ids), limit)]
        for scope in [[]] if only is None else scopes:
            after = ""
            while True:
                with self._store.read() as transaction:
                    rows = transaction.run(query.where(*where, *scope, captures.c.id > after)).all()
                    batch = load_jobs(transaction, rows)
                if not batch:
                    break
                after = batch[-1].capture.id
                self._commit(self._prepare(batch, rows, options, stats), options, stats)
                yield len(batch)

    def _prepare(self, batch: list[Job], rows: Any, options: Options, stats: RunStats) -> list[Job]:
        live = {row.capture_id for row in rows if row.unseen or row.generation == 0}
        for job in batch:
            if job.capture.id not in live:
                job.pending = {WHOLE_CAPTURE: Pending(hold_back=True)}
        # What was never processed is owed to every destination, and in its turn. Where it could
        # not have that here, it is left to its run.
        left = live if self._options.to else self._out_of_turn(live)
        batch = [job for job in batch if job.capture.id not in left]
        return batch if options.resend else self._without_discarded(batch, stats)

    def _without_discarded(self, batch: list[Job], stats: RunStats) -> list[Job]:
        positions = defaultdict(set)
        with self._store.read() as transaction:
            ids = [job.capture.id for job in batch]
            for id, position in transaction.run(_DISCARDED, ids=ids, processor=self._name):
                positions[id].add(position)
                stats.places[RECORDS_TABLE]["discarded"] += 1
        for job in batch:
            job.discarded = positions.get(job.capture.id, ())
        return [job for job in batch if WHOLE_CAPTURE not in job.discarded]

    def _out_of_turn(self, live: set[str]) -> set[str]:
        if not live or self._dry_run:
            return set()
        waiting = select(jobs.c.capture_id).filter_by(processor=self._name).where(IS_NEW)
        waiting = waiting.where(IS_OF_SOURCE).order_by("capture_id").limit(len(live))
        with self._store.read() as transaction:
            head = transaction.run(waiting, source=self._source).scalars()
            skipped = next((id for id in head.all() if id not in live), None)
        return {id for id in live if skipped and id > skipped}

    def _commit(self, batch: list[Job], options: Options, stats: RunStats) -> None:
        for group in self._evaluator.run(batch):
            with self._store.write(commit=not self._dry_run) as transaction:
                if self._dry_run:  # which registers nothing, yet may be of something new
                    add_rows(transaction, [self._name], self._pipeline.destinations)
                lock_processor(transaction, self._name)
                # One that was pruned or forgotten meanwhile gets no job, and so is left out.
                new = [job.capture.id for job in group if not job.generation]
                add_jobs(transaction, stored_among(transaction, new), [self._name])
                done = commit_results(transaction, self._pipeline, group, options, stats)
            self._overtaken |= {job.capture.id for job in group} - {job.capture.id for job in done}

    def _unsettled_captures(self) -> set[str]:
        """The captures with an output for an unsettled id or row. Each is looked at once."""
        ids, rows = (
            self.stats.unsettled_ids - self._settled,
            self.stats.unsettled_rows - self._settled,
        )
        self._settled |= ids | rows
        return captures_of_records(self._store, self._name, ids) | captures_of_rows(
            self._store, self._name, rows
        )
