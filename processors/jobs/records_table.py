"""The records table: the newest output of each processor and id."""

from collections import defaultdict
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, null, select

from forebay.bulk import among
from processors.jobs.context import Commit, RankedOutput, same_json
from processors.jobs.queue import Job
from processors.jobs.stats import RECORDS_TABLE
from processors.rank import Rank, newest
from processors.tables import records

_MINE = records.c.processor == bindparam("processor")
_HEAD = (*records.c["id", "version", "capture_id", "position", "part"], records.c.data.is_(None))
_WITHOUT_DATA = select(*_HEAD, null()).where(_MINE, among(records.c.id, "ids"))
_WITH_DATA = select(*_HEAD, records.c.data).where(_MINE, among(records.c.id, "ids"))
# The processor is compared afterwards, or a planner might walk all its records by the primary key.
_OF_CAPTURES = select(*records.c["processor", "capture_id", "id"]).where(
    among(records.c.capture_id, "ids")
)
_REMOVE = delete(records).where(_MINE, among(records.c.id, "ids"))


class _Held(NamedTuple):
    rank: Rank
    deleted: bool
    json: str | None  # read only where there is something to compare


def keep_records(commit: Commit) -> None:
    table = _Table(commit)
    for job, ranked in commit.outputs:
        if job.generation:
            table.revise(job, ranked)
        for one in ranked:
            table.offer(job, one)
    table.write()


class _Table:
    def __init__(self, commit: Commit) -> None:
        self._commit = commit
        self._counts = commit.stats.places[RECORDS_TABLE]
        self._changed: dict[str, dict[str, Any]] = {}
        self._retracted: set[str] = set()
        self._earlier: dict[str, set[str]] = defaultdict(set)  # the ids that each capture holds
        transaction, name = commit.transaction, commit.processor
        ids = {one.output.id for _, ranked in commit.outputs for one in ranked}
        if reruns := commit.reruns:
            for processor, capture_id, id in transaction.run(_OF_CAPTURES, ids=reruns).all():
                if processor == name:
                    self._earlier[capture_id].add(id)
                    ids.add(id)
        query = _WITH_DATA if reruns or commit.options.on_change else _WITHOUT_DATA
        self._held = {
            id: _Held(Rank(*rank), deleted, json)
            for id, *rank, deleted, json in transaction.run(query, processor=name, ids=ids).all()
        }

    def revise(self, job: Job, ranked: list[RankedOutput]) -> None:
        """Where this capture gave the newest record, its new result replaces its old version."""
        ranks = defaultdict(list)
        for one in ranked:
            ranks[one.output.id].append(one.rank)
        for id in self._earlier[job.capture.id]:
            held = self._held[id]
            if held.rank.capture_id != job.capture.id or not job.covers(held.rank.position):
                continue
            if id in ranks:
                self._held[id] = revised = held._replace(rank=newest(ranks[id]))
                if revised.rank.version != held.rank.version:
                    self._commit.stats.contested.add(id)
            elif not held.deleted and job.settled(held.rank.position):
                self._not_produced(job, id)

    def _not_produced(self, job: Job, id: str) -> None:
        self._commit.changed(RECORDS_TABLE, job, id, self._held[id].json, None)
        self._counts["retracted" if self._commit.options.retract else "not produced"] += 1
        if self._commit.options.retract:
            del self._held[id]
            self._retracted.add(id)
            self._commit.stats.contested.add(id)

    def offer(self, job: Job, ranked: RankedOutput) -> None:
        id, json = ranked.output.id, ranked.json
        held = self._held.get(id)
        if held and held.rank.newer_than(ranked.rank):
            ranked.buried = held.deleted
            self._counts["superseded"] += 1
            return
        if held and held.deleted == ranked.output.deleted and same_json(held.json, json):
            self._counts["unchanged"] += 1
        else:
            self._counts["changed"] += 1
            self._commit.changed(RECORDS_TABLE, job, id, held.json if held else None, json)
        self._held[id] = _Held(ranked.rank, ranked.output.deleted, json)
        self._changed[id] = ranked.rank._asdict() | {
            "processor": self._commit.processor,
            "id": id,
            "anonymous": ranked.output.anonymous,
            "data": json,
        }

    def write(self) -> None:
        if self._retracted:
            self._commit.transaction.run(
                _REMOVE, processor=self._commit.processor, ids=self._retracted
            )
        self._commit.transaction.upsert(records, list(self._changed.values()))
