"""Keeps a processor without an `id` from passing on what another of its source has forgotten.

Say `people` has blocked Ann, and `log` writes every event to a file. Only `people` can tell whose
an event is, and whether it is a repeat. So for one of Ann's, `log` goes by what `people` decides.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import select

from forebay.bulk import among
from forebay.database import Transaction
from processors.jobs.context import Commit
from processors.jobs.queue import Job, Pending, Place
from processors.pipeline.siblings import Sibling
from processors.results import Reason, Result, Retry
from processors.state.erased import Erased, with_erasures
from processors.tables import Outcome, entries, jobs, unwanted

_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 5  # seconds
_UNDECIDED = "It may be of a record that {0} has forgotten, and {0} has yet to deal with it."
_MIXED = (
    "Its request holds a record that {0} has forgotten, beside others, and this processor does not "
    "split it as {0} does. Retry it to send it as it is, or discard it."
)
_UNWANTED = select(unwanted).where(among(unwanted.c.capture_id, "ids"))


class _Verdict(NamedTuple):
    """On the sibling's records in one capture, by their positions."""

    every: set[int]
    erased: set[int]
    undecided: set[int]


def drop_erased_elsewhere(commit: Commit, batch: list[Job]) -> Iterator[Place]:
    """Returns the places of those that it has dropped."""
    if not (siblings := {one.name: one for one in commit.pipeline.siblings}):
        return
    transaction = commit.transaction
    batch = [job for job in batch if not (job.capture.page and job.capture.page.processor)]
    # These outlast an id's note, which `--unblock` drops.
    marked: dict[str, set[Place]] = defaultdict(set)
    for id, name, position in transaction.run(_UNWANTED, ids=[job.capture.id for job in batch]):
        marked[name].add((id, position))
    for name in sorted(with_erasures(transaction, siblings) | (marked.keys() & siblings)):
        for job, verdict in _verdicts(transaction, siblings[name], batch, marked[name]):
            yield from _follow(commit, siblings[name], job, verdict)


def _verdicts(
    transaction: Transaction, sibling: Sibling, batch: list[Job], marked: set[Place]
) -> Iterator[tuple[Job, _Verdict]]:
    """For the jobs that have a record of a forgotten id."""
    erased = Erased(transaction, sibling.name)
    theirs = [(job, list(sibling.records_in(job.capture))) for job in batch]
    every = [one for _, some in theirs for one in some]
    notes = erased.find(one.apparent_id for one in every if one.apparent_id)
    links = erased.links_of(one.url for one in every if one.url)
    notes |= {url: link.owner for url, link in links.items() if link.owner}
    for job, some in theirs if notes or marked else ():
        noted = {one.position: notes.get(one.apparent_id or one.url or "") for one in some}
        gone = {at for at in noted if (job.capture.id, at) in marked}
        if not (gone or any(noted.values())):
            continue
        blocked = {at for at, note in noted.items() if note and note.blocked}
        undecided = gone.union(at for at, note in noted.items() if note) - blocked
        its = {"capture_id": job.capture.id, "processor": sibling.name}
        if transaction.run(select(jobs.c.generation).filter_by(**its)).scalar():
            unfinished = entries.c.outcome.in_((Outcome.WAITING, Outcome.DEAD))
            open_entries = select(entries.c.position).filter_by(**its).where(unfinished)
            undecided &= set(transaction.run(open_entries).scalars())
        yield job, _Verdict(set(noted), blocked | (gone - undecided), undecided)


def _follow(commit: Commit, sibling: Sibling, job: Job, verdict: _Verdict) -> Iterator[Place]:
    is_split_alike = sibling.splits_like(commit.pipeline.settings)
    age = commit.transaction.now - job.capture.received_at
    for result in job.results:
        at = result.position
        its = {at} if is_split_alike else verdict.every
        is_retried = not job.whole and job.pending_at(at).hold_back
        if its <= verdict.erased:
            _empty(job, result)
            result.outcome, result.error, result.reason = "filtered", None, Reason.ERASED
            yield job.capture.id, at
        elif (result.outputs or result.error) and not verdict.undecided.isdisjoint(its):
            _empty(job, result)
            result.outcome, result.error = "retry", _UNDECIDED.format(sibling.name)
            result.retry = Retry(free=min(max(age / 10, _SHORTEST_WAIT), _LONGEST_WAIT))
            job.pending = job.pending | {at: Pending()}  # so that its next run is nobody's retry
        elif result.outputs and not (verdict.erased.isdisjoint(its) or is_retried):
            _empty(job, result)
            result.refuse(_MIXED.format(sibling.name), Reason.ERASED)


def _empty(job: Job, result: Result) -> None:
    job.replies.pop(result.reply or "", None)
    result.id, result.record, result.outputs, result.mapped = None, None, [], False
