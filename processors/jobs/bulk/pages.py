"""What a commit notes about pages: the ids that they listed, and the dead letters that they end."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, filterfalse
from typing import Any

from sqlalchemy import bindparam, exists, select, update

from capture.tables import pages
from forebay import exact_json
from forebay.bulk import among, unindexed
from forebay.database import Transaction
from processors.jobs.context import Commit
from processors.jobs.entries import EarlierRun
from processors.jobs.queue import Job
from processors.rank import Rank
from processors.state.sightings import Item, items_of, of_captures
from processors.tables import DEAD_RECORD, Outcome, PageState, entries, jobs, sightings

_EFFECTS = ("added", "changed", "older", "lagging")
# A dead letter of an earlier page of a pull. The page is a value and not a join, so that the
# planner starts from the dead letters.
_ITS_PULL = select(pages.c.pull).where(pages.c.capture_id == entries.c.capture_id)
_DEAD_ITEM = (
    DEAD_RECORD
    & (_ITS_PULL.where(pages.c.kind == "state").scalar_subquery() == bindparam("pull"))
    & (unindexed(entries.c.capture_id) < bindparam("before"))
)
_ANY_DEAD = select(exists().where(_DEAD_ITEM))
_DISCARD = update(entries).values(outcome=Outcome.DISCARDED)
_DISCARD_LETTERS = _DISCARD.where(DEAD_RECORD, among(entries.c.letter, "ids"))
_SPARED = select(jobs.c.capture_id, jobs.c.spared).where(
    jobs.c.processor == bindparam("by"), jobs.c.spared.is_not(None)
)
_WITH_ID = select(entries.c.letter).where(_DEAD_ITEM, entries.c.processor == bindparam("by"))


def discard_earlier_items(transaction: Transaction, pull: str, before: str) -> None:
    """After a complete read, whose pages have each of those items again if it still exists."""
    transaction.run(_DISCARD.where(_DEAD_ITEM), pull=pull, before=before)


def spared_in(
    transaction: Transaction, processor: str, capture_ids: Collection[str]
) -> dict[str, set[str]]:
    """By page, the ids of records that it can no longer give, since their item was erased."""
    rows = transaction.lookup(_SPARED, jobs.c.capture_id, capture_ids, by=processor)
    return {page: set(exact_json.loads(ids)) for page, ids in rows}


class Pages:
    def __init__(self, commit: Commit, batch: list[Job], earlier: EarlierRun) -> None:
        """Adds to `earlier` the unchanged items of the pages that are run again, whole."""
        self._commit = commit
        self._jobs = [job for job in batch if job.capture.page and job.capture.page.kind == "state"]
        self._noted: dict[str, set[str]] = defaultdict(set)  # by page, the ids that gave an output
        self._also_noted: dict[str, set[str]] = defaultdict(set)
        self._rerun: list[Any] = []  # the sightings whose unchanged items get entries now
        reruns = {job.capture.id: job for job in self._jobs if job.generation}
        for row in of_captures(commit.transaction, reruns):
            if row.processor != commit.processor:
                continue
            self._noted[row.capture_id].update(exact_json.loads(row.ids))
            self._also_noted[row.capture_id].update(exact_json.loads(row.other_ids))
            if row.unchanged and reruns[row.capture_id].whole:
                self._rerun.append(row)
                reruns[row.capture_id].entries -= row.unchanged
                for item in items_of(row._mapping["items"]):
                    earlier.add(item.id, Rank.load(item.version, row.capture_id, item.position, 0))
                    commit.relisted.add(item.id)
        again = {job.capture.id: job for job in batch if job.capture.page and job.generation}
        for page, ids in spared_in(commit.transaction, commit.processor, again).items():
            given = (one.id for result in again[page].results for one in result.outputs)
            again[page].spared = spared = ids.difference(given)
            earlier.ids[page] -= spared
        commit.listed_before = {id: earlier.ids.get(id, set()) for id in reruns}

    def note(self, unchanged: Mapping[str, Mapping[int, Item]]) -> None:
        transaction, processor = self._commit.transaction, self._commit.processor
        for row in self._rerun:
            key = {
                "capture_id": row.capture_id,
                "processor": processor,
                "generation": row.generation,
            }
            transaction.run(update(sightings).filter_by(**key).values(unchanged=0, items=None))
        if count := sum(map(len, unchanged.values())):
            self._commit.stats.records[Outcome.DUPLICATE] += count
        rows = [self._sighting(job, unchanged.get(job.capture.id, {})) for job in self._jobs]
        transaction.insert(sightings, [row for row in rows if row])

    def _sighting(self, job: Job, unchanged: Mapping[int, Item]) -> dict[str, Any] | None:
        """An item that was filtered or failed gives nothing, but its id is not missing."""
        capture = job.capture
        pull = capture.page.pull if capture.page else None
        if pull:
            noted = self._noted[capture.id]
            named = [
                one.id
                for result in job.results
                for one in result.outputs
                if not (one.anonymous or one.absorbed_by)
            ]
            given = dict.fromkeys(filterfalse(noted.__contains__, named))
            seen = {result.id or result.apparent_id or "" for result in job.results}
            others = seen.difference(given, noted, self._also_noted[capture.id], [""])
            if not job.generation:
                self._discard_relisted(pull, capture.id, chain(given, others))
        else:  # no delete goes by an import, so only what has no entry is kept
            given, others = dict.fromkeys(item.id for item in unchanged.values()), set()
        if not (given or others):
            return None
        job.entries += len(unchanged)
        return {
            "capture_id": capture.id,
            "processor": self._commit.processor,
            "generation": job.generation + job.slices_done,
            "pull": pull or "",
            "page": PageState.STORED,
            "timed": self._commit.pipeline.times_reads,
            "unchanged": len(unchanged),
            "ids": exact_json.dumps(list(given)),
            "other_ids": exact_json.dumps(list(others)),
            "items": exact_json.dumps(list(unchanged.values())) if unchanged else None,
            **{name: self._commit.effects[capture.id][name] for name in _EFFECTS},
        }

    def _discard_relisted(self, pull: str, page: str, ids: Iterable[str]) -> None:
        """An item has one dead letter however often it is read, and none once it is mended."""
        transaction, earlier = self._commit.transaction, {"pull": pull, "before": page}
        if transaction.run(_ANY_DEAD, **earlier).scalar():
            by = self._commit.processor
            found = transaction.lookup(_WITH_ID, entries.c.record_id, set(ids), by=by, **earlier)
            transaction.run(_DISCARD_LETTERS, ids=[letter for (letter,) in found])
