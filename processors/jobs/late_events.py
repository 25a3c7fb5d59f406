"""Keeps a delayed or repeated webhook from undoing what a later read has found.

Say a thing is edited at 01:00 and removed at 01:30, and the read of 02:00 deletes it. The edit's
webhook then comes, with a higher version than the record had. If that version is a time, it shows
that the edit was before the read. A counter cannot tell it from a thing that was made again.
Nor does this apply if `covers` is a condition, where the edit may be why the list lost the thing.

Or a read finds other values at the version that a webhook gave, and that webhook comes again. It
would win the tie by arrival, but its first copy shows that it is the older.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from sqlalchemy import bindparam, select

from capture.tables import load_captures, pulled_among
from forebay.bulk import unindexed
from forebay.clock import time_of
from processors.jobs.context import Commit, RankedOutput
from processors.jobs.queue import Job, Place
from processors.jobs.records_table import LIST_LAG
from processors.rank import Rank, compare, is_time, just_below, version_of
from processors.results import Result
from processors.state.sightings import pages_with
from processors.tables import entries

_WITH_VERSION = select(entries.c.capture_id).where(
    entries.c.record_id == bindparam("id"),
    unindexed(entries.c.processor) == bindparam("by"),
    entries.c.version == bindparam("version"),
    unindexed(entries.c.capture_id) < bindparam("before"),
)
_WITH_VERSION = _WITH_VERSION.order_by(unindexed(entries.c.capture_id).desc()).limit(20)


class LateEvents:
    def __init__(
        self,
        commit: Commit,
        stored: Mapping[str, Any],
        earlier_ids: Mapping[str, set[str]],
        originals: dict[Place, str],
    ) -> None:
        """`stored` has the rows of a batch's records, as `Records.fetch` gives them.

        `earlier_ids` are those of each capture that is run again, and so has no entries just now.
        `originals` are the first copies that their entries named, which may since be pruned. It
        adds those that it finds.
        """
        self._originals = originals
        self._earlier_ids = earlier_ids
        self._transaction = commit.transaction
        self._pipeline = commit.pipeline
        self._stored = stored
        self._bodies: dict[str, int] = {}  # the hashes of those that have been read, by capture

    def lowered(self, job: Job, result: Result, event: RankedOutput) -> Rank | None:
        """For an event from before a read, the rank just below what that read found."""
        id, rank = event.output.id, event.rank
        if not ((record := self._stored.get(id)) and rank.version):
            return None
        if record.deleted:
            return self._below_delete(id, rank)
        is_tie = record.version == rank.version.stored and record.data != event.json
        # A reply is of the present, and a `dedupe` value that has passed shows a new event.
        is_news = result.fetched is not None or result.dedupe
        if not is_tie or is_news:
            return None
        place = job.capture.id, result.position
        if not (original := self._originals.get(place) or self._original_of(job, record)):
            return None
        self._originals[place] = original
        return rank._replace(version=just_below(rank.version))

    def _below_delete(self, id: str, rank: Rank) -> Rank | None:
        delete, version = self._deletes.get(id), rank.version
        if not (delete and delete.version and version and is_time(version.parts[0])):
            return None
        would_revive = rank.arrival > delete.arrival and compare(version, delete.version) > 0
        if would_revive and version.seconds < time_of(delete.capture_id) - LIST_LAG:
            return rank._replace(version=version_of(delete.version.parts))
        return None

    def _original_of(self, job: Job, record: Any) -> str | None:
        if not any(record.capture_id <= page < job.capture.id for page in self._pages[record.id]):
            return None
        its = {"id": record.id, "version": record.version, "before": record.capture_id}
        earlier = set(self._transaction.run(_WITH_VERSION, **its, by=self._pipeline.name).scalars())
        earlier.update(one for one in self._reruns[record.id] if one < record.capture_id)
        if unread := earlier - self._bodies.keys():
            self._bodies |= {
                one.id: hash(one.body) for one in load_captures(self._transaction, unread)
            }
        body = hash(job.capture.body)
        return min((id for id in earlier if self._bodies.get(id) == body), default=None)

    @cached_property
    def _reruns(self) -> dict[str, list[str]]:
        by_id = defaultdict(list)
        for capture_id, ids in self._earlier_ids.items():
            for id in ids:
                by_id[id].append(capture_id)
        return by_id

    @cached_property
    def _deletes(self) -> dict[str, Rank]:
        rows = () if self._pipeline.is_listed_in_part else self._stored.values()
        deleted = [row for row in rows if row and row.deleted and row.version]
        inferred = pulled_among(self._transaction, {row.capture_id for row in deleted}, "deletes")
        return {row.id: Rank.of(row) for row in deleted if row.capture_id in inferred}

    @cached_property
    def _pages(self) -> dict[str, list[str]]:
        """By id, the pulled pages that have written its record, or listed it as it stood."""
        found = [(row.id, row.capture_id) for row in self._stored.values() if row]
        found += pages_with(self._transaction, self._stored, self._pipeline.name)
        pulled = pulled_among(self._transaction, {page for _, page in found}, "state")
        by_id: dict[str, list[str]] = defaultdict(list)
        for id, page in found:
            by_id[id] += [page] if page in pulled else []
        return by_id
