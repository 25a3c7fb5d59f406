"""How a processor has read a capture before, by which an erasure finds a record's copies.

A record's position counts the records before it, and a page's item may give any number of those.
So a page's job notes its `records`, which may later be edited or leave the config. A rerun replaces
the entries, so any job also notes the ids that it no longer gives.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, select

from forebay import exact_json
from forebay.database import Transaction
from processors.jobs.context import Commit
from processors.jobs.entries import EarlierRun
from processors.jobs.queue import Job
from processors.tables import jobs

_NOTED = select(jobs.c.capture_id, jobs.c.readings).where(
    jobs.c.processor == bindparam("by"), jobs.c.readings.is_not(None)
)


class Reading(Struct, array_like=True):
    selector: str  # empty for the default
    gave: list[tuple[int, str]] = []  # the positions and ids that its entries no longer have


def readings_of(stored: str | None) -> list[Reading]:
    """The latest is last. Release 0.2 noted none."""
    return msgspec.json.decode(stored or "[]", type=list[Reading])


def note_readings(commit: Commit, earlier: EarlierRun) -> None:
    transaction, own = commit.transaction, commit.pipeline.settings.records or ""
    runs = [job for job in commit.batch if (job.generation or job.capture.page) and job.whole]
    dropped = {job.capture.id: _dropped(job, earlier) for job in runs if job.generation}
    runs = [job for job in runs if job.capture.page or dropped[job.capture.id]]
    again = [job.capture.id for job in runs if job.generation]
    stored = dict(transaction.lookup(_NOTED, jobs.c.capture_id, again, by=commit.processor))
    noted = {
        job.capture.id: readings_of(stored.get(job.capture.id)) or [Reading(own)] for job in runs
    }
    edited = {id for id in again if noted[id][-1].selector != own}
    gave = defaultdict(set)
    for id, position, record_id in earlier.places() if edited or any(dropped.values()) else ():
        if id in edited or record_id in dropped.get(id, ()):
            gave[id].add((position, record_id))
    rows = []
    for id, readings in noted.items():
        readings[-1].gave = sorted(gave[id].union(readings[-1].gave))
        text = exact_json.dumps([*readings, Reading(own)] if id in edited else readings)
        rows.append({"capture_id": id, "processor": commit.processor, "readings": text})
    transaction.update(jobs, rows)


def given_earlier(
    transaction: Transaction, processor: str, ids: Collection[str]
) -> Iterator[tuple[str, int, str]]:
    """Each capture and position at which an earlier run gave one of these ids, with that id."""
    for capture_id, stored in transaction.run(_NOTED.where(jobs.c.generation > 1), by=processor):
        for reading in readings_of(stored):
            yield from ((capture_id, at, id) for at, id in reading.gave if id in ids)


def _dropped(job: Job, earlier: EarlierRun) -> set[str]:
    given = (one.id for result in job.results for one in result.outputs)
    apparent = (result.id or result.apparent_id for result in job.results if not result.outputs)
    return earlier.ids[job.capture.id].difference(given, apparent)
