"""Squares a processor's jobs with its source, after the one was away or the other has changed."""

from sqlalchemy import exists, select, update

from capture.tables import captures, inbox
from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.jobs.commit import lock_processor
from processors.jobs.queue import IS_NEW, IS_OF_SOURCE, add_jobs, discard_jobs, note_missed
from processors.results import Reason
from processors.tables import JobState, Outcome, entries, jobs, registrations, subscriptions

_AT_ONCE = 1000
_STRAY = {
    "reason": Reason.STRAY,
    "error": "The processor's `source` has changed, so it no longer takes this capture.",
}
_UNREGISTERED = ~exists().where(
    registrations.c.processor == subscriptions.c.processor,
    registrations.c.source == subscriptions.c.source,
)


def discard_strays(store: Store, name: str) -> None:
    """Ends its waiting jobs of any source that no host gives it any longer."""
    former = select(subscriptions.c.source).filter_by(processor=name).where(_UNREGISTERED)
    with store.read() as transaction:
        sources = transaction.run(former).scalars().all()
    for source in sources:
        for waiting in (IS_NEW, jobs.c.retry_at.is_not(None)):
            strays = select(jobs).filter_by(processor=name).where(waiting)
            while True:
                # This may go through a long backlog, so it holds no lock.
                with store.read(within=300) as transaction:
                    some = strays.where(IS_OF_SOURCE).limit(_AT_ONCE)
                    ids = [row.capture_id for row in transaction.run(some, source=source)]
                if not ids:
                    break
                with store.write() as transaction:
                    lock_processor(transaction, name)
                    if source not in transaction.run(former).scalars().all():
                        break
                    locked = strays.where(among(jobs.c.capture_id, "ids")).with_for_update()
                    discard_jobs(transaction, name, transaction.run(locked, ids=ids).all(), _STRAY)
                    note_missed(transaction, name, source, min(ids))


def catch_up(store: Store, name: str, source: str) -> None:
    """Gives it a job for each stored capture that went by while it did not have this source."""
    pair = {"source": source, "processor": name}
    missed_from = select(subscriptions.c.missed_from).filter_by(**pair)
    untaken = exists().where(inbox.c.source == source, inbox.c.capture_id == captures.c.id)
    taken = select(captures.c.id).filter_by(source=source).where(~untaken).order_by("id")
    while True:
        with store.write() as transaction:
            lock_processor(transaction, name)  # so that none is pruned meanwhile
            if not (first := transaction.run(missed_from).scalar()):
                return
            some = taken.where(captures.c.id >= first).limit(_AT_ONCE + 1)
            ids = list(transaction.run(some).scalars())
            rest = ids.pop() if len(ids) > _AT_ONCE else None
            add_jobs(transaction, ids, [name])
            _revive_strays(transaction, name, ids)
            transaction.update(subscriptions, [pair | {"missed_from": rest}])


def _revive_strays(transaction: Transaction, name: str, ids: list[str]) -> None:
    strays = (
        update(entries)
        .where(among(entries.c.capture_id, "ids"))
        .filter_by(processor=name, outcome=Outcome.DISCARDED, reason=Reason.STRAY)
        .values(outcome=Outcome.WAITING, error=None, reason=None, hold_back=True)
        .returning(entries.c.capture_id)
    )
    revived = set(transaction.run(strays, ids=ids).scalars())
    due = update(jobs).where(among(jobs.c.capture_id, "ids")).filter_by(processor=name)
    transaction.run(due.values(state=JobState.WAITING, retry_at=transaction.now), ids=revived)
