"""Tells the store which processors and destinations this installation has."""

from collections.abc import Iterable, Mapping

from sqlalchemy import delete, select

from forebay.database import Store, Transaction
from processors.delivery.outbox import add_destinations
from processors.delivery.policies import open_outboxes
from processors.destinations.base import Destination
from processors.jobs.schedules import Schedule
from processors.settings import ProcessorSettings
from processors.tables import processors, registrations

# A host that has gone for good cannot withdraw its processors, so they lapse.
LAPSE = 7 * 86400


def add_rows(transaction: Transaction, names: Iterable[str], destinations: Iterable[str]) -> None:
    """Gives each of these processors and destinations the row that work on it locks."""
    transaction.upsert(processors, [{"name": name} for name in sorted(names)])
    add_destinations(transaction, destinations)


def register(
    store: Store,
    host: str,
    settings: Mapping[str, ProcessorSettings],
    destinations: Mapping[str, Destination],
) -> None:
    """Replaces what `host` declared before. Other hosts' processors stay, known here or not."""
    with store.write() as transaction:
        now = transaction.now
        add_rows(transaction, settings, destinations)
        rows = select(processors).where(processors.c.name.in_(settings)).order_by("name")
        for row in transaction.run(rows.with_for_update()).all():
            schedule = Schedule(row.name, settings[row.name])
            if row.schedule != schedule.text:
                change = {"schedule": schedule.text, "next_run_at": schedule.first(now)}
                transaction.update(processors, [{"name": row.name, **change}])
        gone = (registrations.c.host == host) | (registrations.c.seen_at < now - LAPSE)
        transaction.run(delete(registrations).where(gone))
        transaction.upsert(
            registrations,
            [
                {"host": host, "processor": name, "source": processor.source, "seen_at": now}
                for name, processor in settings.items()
            ],
        )
        for outbox in open_outboxes(transaction, destinations):
            outbox.flush()
