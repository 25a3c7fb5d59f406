"""Gives up the work that something removed from the config has left waiting."""

from sqlalchemy import delete, select, union

from forebay.database import Store
from forebay.errors import ConfigError, ForebayError, suggest
from processors.delivery.outbox import discard_waiting
from processors.jobs.queue import IS_NEW, discard_jobs
from processors.plan import Plan
from processors.tables import (
    destinations,
    jobs,
    processors,
    registrations,
    subscriptions,
)

_AT_ONCE = 1000


def retire(store: Store, plan: Plan, name: str) -> int:
    """Its captures stay, and `reprocess` can still run them. Returns how much was discarded."""
    with store.read() as transaction:
        seen = union(select(processors.c.name), select(destinations.c.name))
        known = {*transaction.run(seen).scalars(), *plan.processors, *plan.destinations}
    if name not in known:
        raise ConfigError(f"There is no processor or destination {name!r}. {suggest(name, known)}")
    count = 0
    if name not in plan.processors:
        with store.write() as transaction:
            for table in (registrations, subscriptions):
                transaction.run(delete(table).filter_by(processor=name))
        while done := _discard_jobs(store, name):
            count += done
    if name not in plan.destinations:
        while done := _discard_deliveries(store, name):
            count += done
    if not count and (name in plan.processors or name in plan.destinations):
        raise ForebayError(f"{name} is still in {plan.file.name}. Remove it there first.")
    return count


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
        return discard_waiting(transaction, name, _AT_ONCE)
