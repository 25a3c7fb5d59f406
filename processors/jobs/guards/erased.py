"""Lets nothing that has been erased come back.

Such a record is filtered, and its place in the capture is noted as `unwanted`. Pruning then erases
it there, as soon as the capture has no more work. One that may just as well be news is a dead
letter, and is erased if that is discarded.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import bindparam, delete, select

from forebay.bulk import among
from forebay.clock import time_of
from forebay.errors import DataError
from forebay.exact_json import Json, as_text
from processors.destinations.sql import as_table, row_keys
from processors.jobs.context import Commit
from processors.jobs.queue import Job, Place
from processors.rank import compare, is_own, load_version, same_value, version_of
from processors.results import Reason, Result
from processors.state.erased import Erased, key_name, row_name
from processors.state.merges import merged_with, survivors_of
from processors.tables import unwanted

_NOTED = select(unwanted.c.capture_id, unwanted.c.position).where(
    among(unwanted.c.capture_id, "ids"), unwanted.c.processor == bindparam("by")
)
_CURE = "run `forebay forget ID --processor {} --unblock` and retry. Otherwise discard it"
_SAME_EVENT = (
    f"It is the same as an event that was erased. If it is no repeat, {_CURE}, which erases it."
)
_FORMER_ID = (
    "Its id was merged into a record that is forgotten. If that merge has been undone, "
    f"{_CURE}, which erases it, or use --block for later ones too."
)


def drop_erased(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    transaction, erased = commit.transaction, Erased(commit.transaction, commit.processor)
    reruns = [job.capture.id for job in batch if job.generation]
    rows = transaction.run(_NOTED, ids=reruns, by=commit.processor) if reruns else ()
    noted: set[Place] = {(capture_id, position) for capture_id, position in rows}
    places = set() if erased.is_empty() else _Judge(commit, erased, batch, stored).unwanted(noted)
    mine = {"processor": commit.processor}
    transaction.upsert(unwanted, [mine | {"capture_id": id, "position": at} for id, at in places])
    if retried := noted & commit.revived - places:
        taken = {
            (job.capture.id, one.position) for job in batch for one in job.results if one.outputs
        }
        for id, at in retried & taken:
            transaction.run(delete(unwanted).filter_by(**mine, capture_id=id, position=at))


class _Judge:
    def __init__(
        self, commit: Commit, erased: Erased, batch: list[Job], stored: Mapping[str, Any]
    ) -> None:
        self._commit = commit
        self._erased = erased
        self._stored = stored
        results = [(job, one) for job in batch for one in job.results]
        self._named = [
            (job, one, [*_ids_of(one)], [*_keys_of(commit, one)]) for job, one in results
        ]
        self._found = erased.find(name for *_, ids, keys in self._named for name in ids + keys)
        self._owners = erased.owners_of(one.url for _, one in results if one.url)
        survivors = survivors_of(commit.transaction, commit.processor, self._found)
        self._former = {id for id, survivor in survivors.items() if survivor}

    def unwanted(self, noted: set[Place]) -> set[Place]:
        """Drops or holds those results, and returns their places. `noted` are of earlier runs."""
        places = set()
        for job, result, ids, keys in self._named if self._found or self._owners else ():
            place = job.capture.id, result.position
            # Any other capture that is run again was not among those that were erased.
            is_new = not job.generation or place in self._commit.revived or place in noted
            self._follow_url(result)
            if self._stops(job, result, ids, keys, is_new=is_new):
                places.add(place)
        return places

    def _follow_url(self, result: Result) -> None:
        """A fetch shows whose its URL is now."""
        if result.url and result.id and result.fetched is not None:
            row, owner = self._found.get(result.id), self._owners.get(result.url)
            if (row and row.digest) != (owner and owner.digest):
                self._erased.note_url(result.url, result.id if row else None)
                self._owners[result.url] = row

    def _stops(
        self, job: Job, result: Result, ids: list[str], keys: list[str], *, is_new: bool
    ) -> bool:
        found = self._found
        if is_new and any(_is_no_newer(job, result, found[key]) for key in found.keys() & keys):
            _drop(job, result, keep_id=True)
            return True
        owner = None if result.id else self._owners.get(result.url or "")
        if owner and (owner.blocked or (is_new and _came_before(job, owner))):
            if result.outcome != "retry":  # or its fetch may yet show that it is another's
                _drop(job, result, keep_id=False)
            result.record = None
            return True
        for id in found.keys() & ids:
            row, record = found[id], self._stored.get(id)
            if row.blocked:
                _drop(job, result, keep_id=bool(record))
                return True
            is_old = is_new and self._is_old(job, result, row, record)
            if is_new and self._may_be_unmerged(job, id, is_old=is_old):
                _hold(job, result, _FORMER_ID.format(self._commit.processor))
            elif is_old:
                _drop(job, result, keep_id=True)
            elif is_new and self._is_repeat(result, row) and not _is_news(job, result, row, record):
                _hold(job, result, _SAME_EVENT.format(self._commit.processor))
            else:
                continue
            return True
        return False

    def _may_be_unmerged(self, job: Job, id: str, *, is_old: bool) -> bool:
        """Whether a forgotten record's former id may be another person's again."""
        if id not in self._former or _came_before(job, self._found[id]):
            return False
        if is_old:  # but a list has it as it stands now
            return job.capture.is_listing
        survivors = merged_with(self._commit.transaction, self._commit.processor, [id]).survivors
        return any(row.blocked for row in self._erased.find(survivors).values())

    def _is_repeat(self, result: Result, row: Any) -> bool:
        return self._erased.digest(result.record) in row.traces.split()

    def _is_old(self, job: Job, result: Result, row: Any, record: Any) -> bool:
        """`row` is the note of its erasure, and `record` what is stored under its id now."""
        if _came_before(job, row):
            return True
        is_back, mine = _is_back(row, record), version_of(result.version)
        is_behind = not is_back or (bool(mine) and compare(mine, load_version(record.version)) < 0)
        if self._is_repeat(result, row) and result.outcome != "retry":
            may_differ = result.fetched is not None or not is_behind
            if not (may_differ and result.outputs):  # whatever its version
                return True
        theirs = load_version(row.version)
        is_time_of_read = job.capture.is_snapshot and self._commit.pipeline.times_reads
        if mine and theirs and is_own(theirs) and not is_time_of_read:
            if not same_value(mine, theirs):
                return compare(mine, theirs) < 0
            if is_behind:
                return True
        traces: list[Json] = [result.dedupe] if result.dedupe else []
        if not is_back:  # or its values may really have changed back
            traces += [one.data for one in result.outputs if not one.deleted]
        is_its_row = any(one.anonymous for one in result.outputs)
        return is_its_row or not {*row.traces.split()}.isdisjoint(map(self._erased.digest, traces))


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


def _is_back(row: Any, record: Any) -> bool:
    return bool(record and record.data and time_of(record.capture_id) > row.erased_at)


def _is_no_newer(job: Job, result: Result, row: Any) -> bool:
    mine = version_of(result.version)
    return _came_before(job, row) or (bool(mine) and compare(mine, load_version(row.version)) <= 0)


def _is_news(job: Job, result: Result, row: Any, record: Any) -> bool:
    """For the same body as an erased one: whether anything shows it to be more than a repeat."""
    if job.capture.is_snapshot or result.dedupe:
        return True
    if not _is_back(row, record):
        return False
    if result.fetched is None:
        return compare(version_of(result.version), load_version(record.version)) > 0
    # Its reply is of the present, so only what its body says besides could be old.
    values = result.record.values() if isinstance(result.record, dict) else [result.record]
    return {*map(as_text, values)} <= {result.id, result.event_type}


def _hold(job: Job, result: Result, why: str) -> None:
    """Its values then stay only in its capture."""
    if not result.error and all(one.deleted for one in result.outputs):
        _drop(job, result, keep_id=True)
        return
    job.replies.pop(result.reply or "", None)
    result.record, result.mapped = None, False
    if not result.error:
        result.refuse(why, Reason.ERASED)


def _drop(job: Job, result: Result, *, keep_id: bool) -> None:
    """A delete still goes through, since it brings nothing back."""
    job.replies.pop(result.reply or "", None)
    result.outputs = [one for one in result.outputs if one.deleted]
    result.record, result.mapped = None, False
    if not result.outputs:
        result.outcome, result.error, result.reason = "filtered", None, Reason.ERASED
        if not keep_id:
            result.id = result.apparent_id = None
