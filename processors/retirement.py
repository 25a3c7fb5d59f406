"""Gives up the work that something removed from the config has left waiting."""

from sqlalchemy import delete, select, union

from capture.tables import add_to_totals, inbox
from forebay.bulk import among
from forebay.database import Store
from forebay.errors import ConfigError, ForebayError, suggest
from processors.delivery.outbox import Outbox
from processors.delivery.outbox.removal import discard_waiting
from processors.jobs.queue import IS_NEW, add_jobs, discard_jobs
from processors.plan import Plan
from processors.tables import (
    destinations,
    jobs,
    processors,
    registrations,
    subscriptions,
)

_AT_ONCE = 1000
_UNTAKEN = {"error": "Its source was removed before any processor had taken it."}


def retire(store: Store, plan: Plan, name: str) -> int:
    """Its captures stay, and `reprocess` can still run them. Returns how much was discarded."""
    configured = {*plan.sources, *plan.processors, *plan.destinations}
    with store.read() as transaction:
        seen = union(select(inbox.c.source), select(processors.c.name), select(destinations.c.name))
        known = {*transaction.run(seen).scalars(), *configured}
        stored = set(transaction.run(select(destinations.c.name)).scalars())
    if name not in known:
        raise ConfigError(
            f"There is no source, processor or destination {name!r}. {suggest(name, known)}"
        )
    count = 0
    if name not in plan.sources:
        while done := _discard_untaken(store, name):
            count += done
    if name not in plan.processors:
        with store.write() as transaction:
            for table in (registrations, subscriptions):
                transaction.run(delete(table).filter_by(processor=name))
        while done := _discard_jobs(store, name):
            count += done
    if name not in plan.destinations:
        while done := _discard_deliveries(store, name):
            count += done
    elif name in stored:
        while done := _discard_inherited(store, name):
            count += done
    if not count and name in configured:
        raise ForebayError(f"{name} is still in {plan.file.name}. Remove it there first.")
    return count


def _discard_untaken(store: Store, source: str) -> int:
    """A capture that has left the inbox must have a job. It gets one in its source's name."""
    oldest = select(inbox.c.capture_id).filter_by(source=source).order_by("capture_id")
    some = delete(inbox).filter_by(source=source).where(among(inbox.c.capture_id, "ids"))
    with store.write() as transaction:
        found = transaction.run(oldest.limit(_AT_ONCE)).scalars().all()
        # Another host may still have the source, and take some of them first.
        ids = transaction.run(some.returning(inbox.c.capture_id), ids=found).scalars().all()
        add_to_totals(transaction, [source] * len(ids))
        add_jobs(transaction, ids, [source])
        added = select(jobs).filter_by(processor=source).where(among(jobs.c.capture_id, "ids"))
        discard_jobs(transaction, source, transaction.run(added, ids=ids).all(), _UNTAKEN)
    return len(ids)


def _discard_jobs(store: Store, name: str) -> int:
    with store.write() as transaction:
        rows = [
            row
            for waiting in (IS_NEW, jobs.c.retry_at.is_not(None))
            for row in transaction.run(
                select(jobs)
                .filter_by(processor=name)
                .where(waiting)
                .limit(_AT_ONCE)
                .with_for_update()
            )
        ]
        discard_jobs(transaction, name, rows)
    return len(rows)


def _discard_deliveries(store: Store, name: str) -> int:
    with store.write() as transaction:
        return discard_waiting(transaction, name, _AT_ONCE)[0]


def _discard_inherited(store: Store, name: str) -> int:
    """What a removed destination had left, when a new one took its name."""
    with store.write() as transaction:
        outbox = Outbox.lock(transaction, name)
        count = outbox.discard_inherited(_AT_ONCE)
        outbox.flush()
    return count
