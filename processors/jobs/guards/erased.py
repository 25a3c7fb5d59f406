"""Lets nothing that has been erased come back.

Such a record is filtered, and its place in the capture is noted as `unwanted`. Pruning then erases
it there, as soon as the capture has no more work.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import bindparam, select

from forebay.bulk import among
from forebay.clock import time_of
from forebay.errors import DataError
from forebay.exact_json import Json
from processors.destinations.sql import as_table, row_keys
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.rank import compare, is_own, load_version, same_value, version_of
from processors.results import Reason, Result
from processors.state.erased import Erased, key_name, row_name
from processors.tables import unwanted

log = logging.getLogger(__name__)

_NOTED = select(unwanted.c.capture_id, unwanted.c.position).where(
    among(unwanted.c.capture_id, "ids"), unwanted.c.processor == bindparam("by")
)


def drop_erased(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    transaction, erased = commit.transaction, Erased(commit.transaction, commit.processor)
    if erased.is_empty():
        return
    results = ((job, one) for job in batch for one in job.results)
    named = [(job, one, [*_ids_of(one)], [*_keys_of(commit, one)]) for job, one in results]
    if not (found := erased.find(name for *_, ids, keys in named for name in ids + keys)):
        return
    reruns = [job.capture.id for job in batch if job.generation]
    noted = set(map(tuple, transaction.run(_NOTED, ids=reruns, by=commit.processor)))
    places = []
    for job, result, ids, keys in named:
        place = job.capture.id, result.position
        # Any other capture that is run again was not among those that were erased.
        is_new = not job.generation or place in commit.revived or place in noted
        if is_new and any(_is_no_newer(job, result, found[key]) for key in found.keys() & keys):
            _drop(job, result, keep_id=True)
            places.append(place)
            continue
        for id in found.keys() & ids:
            record = stored.get(id)
            absorbed = {one.id for one in result.outputs if one.absorbed_by == id}
            if found[id].blocked and absorbed - erased.find(absorbed).keys():
                log.warning(
                    "A blocked record in %s has absorbed other ids. Forget it again to erase those",
                    commit.processor,
                    extra={"capture": job.capture.id},
                )
            if found[id].blocked or (
                is_new and _is_old(commit, job, result, erased, found[id], record)
            ):
                _drop(job, result, keep_id=bool(record) or not found[id].blocked)
                places.append(place)
                break
    rows = [{"capture_id": id, "processor": commit.processor, "position": at} for id, at in places]
    transaction.upsert(unwanted, rows)


def _ids_of(result: Result) -> Iterator[str]:
    if id := result.id or result.apparent_id:
        yield id
    elif result.outcome != "retry":  # it will get no id, so only the event itself can be known
        yield from map(row_name, filter(None, [result.record, result.dedupe]))
    for output in result.outputs:
        if not output.deleted:
            yield output.id
        for payload in output.payloads.values() if output.anonymous else ():
            if not isinstance(payload, DataError):
                yield row_name(payload)


def _keys_of(commit: Commit, result: Result) -> Iterator[str]:
    for output in result.outputs:
        for name, payload in () if output.deleted else output.payloads.items():
            if table := as_table(commit.pipeline.destinations[name]):
                with suppress(DataError):  # which makes its dead letter later
                    yield key_name(table.table, row_keys.of(table, payload))


def _came_before(job: Job, row: Any) -> bool:
    """Whether `forget` would have erased it, had it been in the store by then."""
    return job.capture.received_at < (row.received_before or 0)


def _is_no_newer(job: Job, result: Result, row: Any) -> bool:
    mine = version_of(result.version)
    return _came_before(job, row) or (bool(mine) and compare(mine, load_version(row.version)) <= 0)


def _is_old(
    commit: Commit, job: Job, result: Result, erased: Erased, row: Any, record: Any
) -> bool:
    """`row` is the note of its erasure, and `record` what is stored under its id now."""
    if _came_before(job, row):
        return True
    is_back = record and record.data and time_of(record.capture_id) > row.erased_at
    mine, theirs = version_of(result.version), load_version(row.version)
    is_time_of_read = job.capture.is_snapshot and commit.pipeline.times_reads
    known = set(row.traces.split())
    if erased.digest(result.record) in known:
        if not is_back:  # whatever its version
            return True
        if not _shows_change_back(commit, job, result, record):
            log.warning(
                "An event in %s is the same as one that was erased, so it is erased too. If its "
                "record has changed back, run `forebay forget --unblock`, and have it sent again",
                commit.processor,
                extra={"capture": job.capture.id},
            )
            return True
    if mine and theirs and is_own(theirs) and not is_time_of_read:
        if not same_value(mine, theirs):
            return compare(mine, theirs) < 0
        if not is_back or compare(mine, load_version(record.version)) < 0:
            return True
    traces: list[Json] = [result.dedupe] if result.dedupe else []
    if not is_back:  # or its values may really have changed back
        traces += [one.data for one in result.outputs if not one.deleted]
    is_its_row = any(one.anonymous for one in result.outputs)
    return is_its_row or not known.isdisjoint(map(erased.digest, traces))


def _shows_change_back(commit: Commit, job: Job, result: Result, record: Any) -> bool:
    """Whether it may be more than a repeat: it is read just now, or has a mark of its own."""
    if job.capture.is_snapshot or commit.pipeline.settings.fetch or result.dedupe:
        return True
    return compare(version_of(result.version), load_version(record.version)) > 0


def _drop(job: Job, result: Result, *, keep_id: bool) -> None:
    """A delete still goes through, since it brings nothing back."""
    job.replies.pop(result.reply or "", None)
    result.outputs = [one for one in result.outputs if one.deleted]
    result.record, result.mapped = None, False
    if not result.outputs:
        result.outcome, result.error, result.reason = "filtered", None, Reason.ERASED
        if not keep_id:
            result.id = result.apparent_id = None
