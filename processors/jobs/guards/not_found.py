"""Holds the deletes of `not_found = "delete"` where an API may be saying 404 to everything.

A held delete is a dead letter. Retrying it fetches again, which also brings the change that the
event told of, if the record is there after all. That happens by itself once another event or a
pull has found or deleted the record.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, field
from sqlalchemy import bindparam, delete, func, select

from forebay.bulk import listed, unindexed
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.jobs.retrying import run_again
from processors.results import HELD_DELETES, Reason, Result
from processors.state.sightings import pull_of
from processors.tables import DEAD_RECORD, entries, processors, records, replies

_FEW = 10
_MOST_IN_A_ROW = 50  # a tenth of a large table is too much to lose before anyone is asked
_MINUTES = 60
_DISTRUST_SECONDS = 600
_CURE = (
    "If the API was at fault, mend that and retry. If the record is gone, retry with "
    "--confirm-deletes."
)
_EARLIER = (
    "To ask again about those that were deleted before it, run `forebay reprocess` with --since "
    "and --refetch."
)
_MANY = f"Its delete is held, since so many fetches have found nothing. {_CURE} {_EARLIER}"
_BEHIND = f"Its delete is held, as are earlier ones of which there were too many. {_CURE}"
_DOUBTED = "Its delete is held, since {}. " + _CURE
_LISTED = f"Its delete is held, since the list has it though its fetch finds nothing. {_CURE}"

_RECENT = select(processors.c.not_found).where(processors.c.name == bindparam("by"))
_HELD = select(*entries.c["capture_id", "position"]).where(
    DEAD_RECORD,
    unindexed(entries.c.processor) == bindparam("by"),
    entries.c.reason.in_(HELD_DELETES),
)
_HOLDS_ANY = select(_HELD.exists())
_HOLDS_MANY = select(_HELD.where(entries.c.reason == Reason.NOT_FOUND).exists())
_HELD_FOR = _HELD.where(listed(entries.c.record_id, "ids"))
_SOME_LIVE = select(records.c.id).where(records.c.processor == bindparam("by"), ~records.c.deleted)
_LIVE = select(func.count()).select_from(_SOME_LIVE.limit(bindparam("limit")).subquery())


class _Recent(Struct):
    in_a_row: int = 0  # fetches that found nothing, since the last that found something
    deleted_in_a_row: int = 0  # those of them that had a record to delete
    deleted: dict[int, int] = field(default_factory=dict)  # records, by the minute
    false_at: float = 0  # when a 404 for a live record last proved false
    refusal: str = ""  # the form of the last 404 that was believed
    may_hold: bool = False  # it spares most commits a search of the dead letters

    def doubt_about(self, result: Result, now: float) -> str | None:
        if now - self.false_at < _DISTRUST_SECONDS:
            return "the API has just answered 404 for a record that it then found"
        is_unlike = result.refusal == "page" and self.refusal == "data"
        if is_unlike or (result.refusal == "proxy" and self.refusal != "proxy"):
            return "its 404 is a web page, which may be a gateway's and not the API's"
        return None


def are_too_many(deletes: int, records: int) -> bool:
    return (deletes > _FEW and deletes > records / 10) or (deletes > 1 and deletes > records / 2)


def hold_doubtful_deletes(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    transaction, name = commit.transaction, commit.processor
    before = transaction.run(_RECENT, by=name).scalar() or "{}"
    recent = msgspec.json.decode(before, type=_Recent)
    minute = int(transaction.now // 60)
    recent.deleted = {at: n for at, n in recent.deleted.items() if minute - at <= _MINUTES}
    recovered = (stored.get(one.id or "") for job in batch for one in job.results if one.recovered)
    if any(record and not record.deleted for record in recovered):
        recent.false_at = transaction.now
    written: set[str] = set()  # by this batch
    doomed: set[str] = set()  # the ids of records that it would delete
    suspects, longest = [], 0
    for job in batch:
        for result in job.results:
            if not result.not_found:
                written.update(one.id for one in result.outputs if not one.deleted)
                if result.fetched is not None:
                    recent.in_a_row = recent.deleted_in_a_row = 0
            elif job.pending_at(result.position).confirmed:
                recent.refusal = result.refusal or recent.refusal
            elif _contradicts_list(commit, job, result, record := stored[result.id or ""], written):
                _hold(commit, job, result, _LISTED, Reason.LISTED_NOT_FOUND)
            elif _is_unjudged(job, result, record, written):
                if doubt := result.doubt or recent.doubt_about(result, transaction.now):
                    _hold(commit, job, result, _DOUBTED.format(doubt), Reason.UNPROVEN)
                    continue
                suspects.append((job, result))
                recent.refusal = result.refusal or recent.refusal
                recent.in_a_row += 1
                if result.id and (record or result.id in written):
                    doomed.add(result.id)
                    recent.deleted_in_a_row += 1
                longest = max(longest, recent.deleted_in_a_row)
    if suspects:
        gone = sum(recent.deleted.values())
        limit = 10 * (count := gone + len(doomed)) + 1
        known = transaction.run(_LIVE, by=name, limit=limit).scalar_one() + gone
        known += sum(not stored[id] for id in written)
        many = are_too_many(count, known) or longest > _MOST_IN_A_ROW
        # With no record to check them against, a second in a row may mean a mistyped `url`.
        many |= not known and recent.in_a_row > 1
        if many or transaction.run(_HOLDS_MANY, by=name).scalar():
            for job, result in suspects:
                _hold(commit, job, result, _MANY if many else _BEHIND, Reason.NOT_FOUND)
        elif doomed:
            recent.deleted[minute] = recent.deleted.get(minute, 0) + len(doomed)
    recent.may_hold = recent.may_hold and _retry_settled(commit, batch)
    recent.may_hold |= any(one.reason in HELD_DELETES for job in batch for one in job.results)
    if (after := msgspec.json.encode(recent).decode()) != before:
        transaction.update(processors, [{"name": name, "not_found": after}])


def _retry_settled(commit: Commit, batch: list[Job]) -> bool:
    """Retries the held deletes of the ids that this batch writes. Returns whether any is left."""
    transaction, name = commit.transaction, commit.processor
    ids = {one.id for job in batch for result in job.results for one in result.outputs}
    own = {job.capture.id for job in batch}  # this commit has yet to write their jobs
    held = transaction.run(_HELD_FOR, by=name, ids=ids).all()
    places = [(capture_id, position) for capture_id, position in held if capture_id not in own]
    run_again(transaction, name, places, hold_back=True, confirm=False)
    return bool(transaction.run(_HOLDS_ANY, by=name).scalar())


def _contradicts_list(
    commit: Commit, job: Job, result: Result, record: Any, written: set[str]
) -> bool:
    """For an item that was not found. An import's ids may well be out of date, unlike a pull's."""
    is_overtaken = record and record.capture_id > job.capture.id
    if not job.capture.is_snapshot or (job.generation and is_overtaken):
        return False
    if result.id in written or (record and not record.deleted):
        return _is_unjudged(job, result, record, written)
    is_forgotten = result.record is None
    if not job.capture.is_listing or is_forgotten or is_overtaken or _is_kept(job, result):
        return False
    # A page deletes by a 404 only on a person's word, which goes on counting for later pages.
    return not (record and pull_of(commit.transaction, record.capture_id))


def _is_unjudged(job: Job, result: Result, record: Any, written: set[str]) -> bool:
    """False if it has nothing left to delete."""
    if _is_kept(job, result):  # it has been believed before, unless `not_found` was another then
        return bool(record) and not record.deleted and record.capture_id <= job.capture.id
    return not record or result.id in written or bool(result.doubt) or not record.deleted


def _is_kept(job: Job, result: Result) -> bool:
    return not (result.doubt or result.reply in job.replies)


def _hold(commit: Commit, job: Job, result: Result, why: str, reason: Reason) -> None:
    """No reply stays, even from before a --refetch, so that any later run asks again."""
    result.refuse(why, reason)
    job.replies.pop(result.reply or "", None)
    if job.may_have_replies:
        its = (replies.c.url == (result.reply or "")) | (replies.c.position == result.position)
        of_job = delete(replies).filter_by(capture_id=job.capture.id, processor=commit.processor)
        commit.transaction.run(of_job.where(its))
