"""Keeps a processor without an `id` from passing on what another of its source has forgotten.

Say `people` has blocked Ann, and `log` writes every event to a file. Only `people` can tell whose
an event is, and whether it is a repeat. So for one of Ann's, `log` goes by what `people` decides.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import select

from processors.jobs.context import Commit
from processors.jobs.queue import Job, Place
from processors.pipeline.siblings import Sibling
from processors.results import Reason, Result, Retry
from processors.state.erased import Erased, with_erasures
from processors.tables import Outcome, entries, jobs, unwanted

_ASK_AGAIN = Retry(free=5)
_UNDECIDED = "It may be of a record that {0} has forgotten, so it waits for {0} to deal with it."
_MIXED = (
    "Its request holds a record that {0} has forgotten, beside others, and this processor does not "
    "split it as {0} does. Retry it to send it as it is, or discard it."
)


def drop_erased_elsewhere(commit: Commit, batch: list[Job]) -> Iterator[Place]:
    """Returns the places of those that it has dropped."""
    siblings = {one.name: one for one in commit.pipeline.siblings}
    for name in sorted(with_erasures(commit.transaction, siblings)):
        sibling, erased = siblings[name], Erased(commit.transaction, name)
        given = [job for job in batch if not (job.capture.page and job.capture.page.processor)]
        theirs = [(job, list(sibling.records_in(job.capture))) for job in given]
        every = [one for _, some in theirs for one in some]
        notes = erased.find(one.apparent_id for one in every if one.apparent_id)
        links = erased.links_of(one.url for one in every if one.url)
        notes |= {url: link.owner for url, link in links.items() if link.owner}
        for job, some in theirs if notes else ():
            noted = {one.position: notes.get(one.apparent_id or one.url or "") for one in some}
            if any(noted.values()):
                yield from _follow(commit, sibling, job, noted)


def _follow(commit: Commit, sibling: Sibling, job: Job, noted: dict[int, Any]) -> Iterator[Place]:
    """`noted` has each of the sibling's positions, with the note of any erasure of its id."""
    gone, undecided = _verdicts(commit, sibling.name, job, noted)
    is_split_alike = sibling.splits_like(commit.pipeline.settings)
    for result in job.results:
        place = job.capture.id, result.position
        its = {result.position} if is_split_alike else noted.keys()
        is_retried = job.generation and job.pending_at(result.position).hold_back
        if its <= gone:
            _empty(job, result)
            result.outcome, result.error = "filtered", None
            yield place
        elif (result.outputs or result.error) and not undecided.isdisjoint(its):
            _empty(job, result)
            result.outcome, result.retry = "retry", _ASK_AGAIN
            result.error = _UNDECIDED.format(sibling.name)
        elif result.outputs and not (gone.isdisjoint(its) or is_retried):
            _empty(job, result)
            result.refuse(_MIXED.format(sibling.name), Reason.ERASED)


def _verdicts(
    commit: Commit, sibling: str, job: Job, noted: dict[int, Any]
) -> tuple[set[int], set[int]]:
    """The positions that the sibling erases, and those of which it has yet to say."""
    run, its = commit.transaction.run, {"capture_id": job.capture.id, "processor": sibling}
    blocked = {at for at, note in noted.items() if note and note.blocked}
    undecided = {at for at, note in noted.items() if note} - blocked
    if run(select(jobs.c.generation).filter_by(**its)).scalar():
        unfinished = entries.c.outcome.in_((Outcome.WAITING, Outcome.DEAD))
        open_entries = select(entries.c.position).filter_by(**its).where(unfinished)
        undecided &= set(run(open_entries).scalars())
    erased = set(run(select(unwanted.c.position).filter_by(**its)).scalars())
    return blocked | (erased - undecided), undecided


def _empty(job: Job, result: Result) -> None:
    job.replies.pop(result.reply or "", None)
    result.id, result.record, result.outputs, result.mapped = None, None, [], False
    result.reason = Reason.ERASED
