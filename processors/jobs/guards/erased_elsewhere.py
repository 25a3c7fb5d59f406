"""Keeps a processor without an `id` from passing on what another of its source has forgotten.

Say `people` has blocked Ann, and `log` writes every event to a file. Only `people` can tell whose
an event is, and whether it is a repeat. So for one of Ann's, `log` goes by what `people` decides.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import bindparam, select

from forebay.bulk import among, unindexed
from forebay.database import Transaction
from processors.jobs.context import Commit
from processors.jobs.former_names import refuse_former_names
from processors.jobs.queue import Job, Place
from processors.pipeline.siblings import Sibling
from processors.results import Reason, Result, Retry
from processors.state.erased import Erased, with_erasures
from processors.tables import Outcome, entries, jobs, records, unwanted

_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 60  # seconds
_UNDECIDED = "It may be of a record that {0} has forgotten, and {0} has yet to deal with it."
_MIXED = (
    "Its request holds a record that {0} has forgotten, beside others, and this processor does not "
    "split it as {0} does. Retry it to send it as it is, or discard it."
)
_WITHOUT_VALUES = (Reason.ERASED, Reason.SAME_KEY, Reason.OTHER_IDS)
_UNWANTED = select(unwanted).where(among(unwanted.c.capture_id, "ids"))
_RUN = select(jobs.c.capture_id).where(
    among(jobs.c.capture_id, "ids"), jobs.c.processor == bindparam("by"), jobs.c.generation > 0
)
_UNFINISHED = select(*entries.c["capture_id", "position", "outcome"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.processor == bindparam("by"),
    unindexed(entries.c.outcome).in_((Outcome.WAITING, Outcome.DEAD)),
    # One that waits only for a sibling has had its own verdict, and two may wait for each other.
    entries.c.reason.is_distinct_from(Reason.SIBLING),
)
_WITH_OTHERS = select(*entries.c["capture_id", "position"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.processor == bindparam("by"),
    unindexed(entries.c.outcome).in_((Outcome.ROUTED, Outcome.KEPT, Outcome.DUPLICATE)),
    select(records.c.data.is_not(None))
    .where(records.c.processor == entries.c.processor, records.c.id == entries.c.record_id)
    .scalar_subquery(),
)


class _Verdict(NamedTuple):
    """On the sibling's records in one capture, by their positions."""

    every: set[int]
    erased: set[int]
    undecided: set[int]
    shared: set[int]  # those of the erased from which its transform has also made others


def drop_erased_elsewhere(commit: Commit, batch: list[Job]) -> Iterator[Place]:
    """Returns the places of those that it has dropped."""
    if not (siblings := {one.name: one for one in commit.pipeline.siblings}):
        return
    transaction = commit.transaction
    refuse_former_names(transaction, {"processor": siblings})  # whose erasures have moved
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
    """For the jobs that may have a record of a forgotten id."""
    theirs = [(job, sibling.ids_in(job.capture)) for job in batch]
    erased = Erased(transaction, sibling.name)
    notes = erased.find(id for _, ids in theirs for id in ids.values() if id)
    if not (notes or marked or sibling.is_opaque):
        return
    its = {"ids": [job.capture.id for job in batch], "by": sibling.name}
    run = set(transaction.run(_RUN, **its).scalars())
    unfinished = {(id, at): outcome for id, at, outcome in transaction.run(_UNFINISHED, **its)}
    may_split = bool(sibling.settings.transform)
    shared = set(map(tuple, transaction.run(_WITH_OTHERS, **its))) if may_split and marked else ()
    for job, ids in theirs:
        verdict = _Verdict(set(ids), set(), set(), set())
        for at, id in ids.items():
            place, note = (job.capture.id, at), notes.get(id or "")
            outcome = unfinished.get(place) if job.capture.id in run else Outcome.WAITING
            if (note and note.blocked and not may_split) or (place in marked and not outcome):
                verdict.erased.add(at)
                verdict.shared.update([at] if place in shared else [])
            elif place in marked or (outcome == Outcome.WAITING and (note or sibling.is_opaque)):
                verdict.undecided.add(at)
        if verdict.erased or verdict.undecided:
            yield job, verdict


def _follow(commit: Commit, sibling: Sibling, job: Job, verdict: _Verdict) -> Iterator[Place]:
    theirs = _their_positions(commit, sibling, job)
    age = commit.transaction.now - job.capture.received_at
    wait = min(max(age / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
    for result in job.results:
        at, its = result.position, theirs.get(result.position, verdict.every)
        has_values = result.outputs or (result.error and result.reason not in _WITHOUT_VALUES)
        if its and its <= verdict.erased - verdict.shared:
            _empty(job, result)
            result.outcome, result.error, result.reason = "filtered", None, Reason.ERASED
            yield job.capture.id, at
        elif has_values and not verdict.undecided.isdisjoint(its):
            _empty(job, result)
            result.outcome, result.error = "retry", _UNDECIDED.format(sibling.name)
            result.retry = Retry(free=wait, unfinished=Reason.SIBLING)
        elif has_values and not (verdict.erased.isdisjoint(its) or job.pending_at(at).released):
            _empty(job, result)
            result.retry = Retry()
            result.refuse(_MIXED.format(sibling.name), Reason.MIXED)


def _their_positions(commit: Commit, sibling: Sibling, job: Job) -> dict[int, set[int]]:
    """By a record's position, those of the sibling's records in it, where that is not all."""
    settings = commit.pipeline.settings
    if sibling.splits_like(settings):
        return {result.position: {result.position} for result in job.results}
    if not job.capture.page:
        return {}
    by_item: dict[bytes, set[int]] = defaultdict(set)
    for at, item in sibling.items_in(job.capture).items():
        by_item[item].add(at)
    own = replace(sibling, name=commit.processor, settings=settings).items_in(job.capture)
    return {at: by_item[item] for at, item in own.items()}


def _empty(job: Job, result: Result) -> None:
    job.replies.pop(result.reply or "", None)
    result.id, result.record, result.outputs, result.mapped = None, None, [], False
