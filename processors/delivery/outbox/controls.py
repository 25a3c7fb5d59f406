"""What a person sets on a destination: a pause, and its end."""

from sqlalchemy import update

from forebay.database import Store
from processors.delivery.outbox import Outbox, add_destinations
from processors.tables import deliveries, destinations


def set_paused(store: Store, name: str, paused: bool, reason: str | None = None) -> None:
    """Holds on every host. Attempts in flight finish."""
    with store.write() as transaction:
        transaction.upsert(destinations, [{"name": name, "paused": paused, "pause_reason": reason}])


def retry_now(store: Store, name: str, *, resume: bool = False) -> bool:
    """Ends the waits that failures have brought, for when their cause has been mended.

    Returns False if nothing was held up.
    """
    with store.write() as transaction:
        add_destinations(transaction, [name])
        row = Outbox.lock(transaction, name).destination
        resumed = (
            {"paused": False, "pause_reason": None, "inherited_before": None} if resume else {}
        )
        transaction.upsert(destinations, [{"name": name, "hold_until": None, **resumed}])
        later = update(deliveries).filter_by(destination=name)
        later = later.where(deliveries.c.due_at > transaction.now)
        hurried = transaction.run(later.values(due_at=transaction.now)).rowcount
    return bool(hurried or (resume and row.paused) or (row.hold_until or 0) > transaction.now)
