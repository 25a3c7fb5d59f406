"""Holds back a restored store's work, since its destinations may have had newer."""

from collections.abc import Collection

from sqlalchemy import func, select, update

from forebay.database import Transaction
from processors.delivery.bundles import unbundle_waiting
from processors.tables import DeliveryState, Scope, deliveries, destinations, is_, watermarks

SET_ASIDE = (
    "Set aside by a restore: the table may hold something newer. Once senders have replayed what "
    "came after the backup, retry it, which writes only what nothing newer has set."
)


def pause_restored(transaction: Transaction, reason: str, last_capture: str) -> None:
    """Every destination. Whoever held a lease did so in the store that is lost."""
    free = {"lease": None, "lease_until": None, "in_flight": "[]"}
    held = {"paused": True, "pause_reason": reason, "restored_to": last_capture}
    transaction.run(update(destinations).values(free | held))


def doubt_watermarks(transaction: Transaction, names: Collection[str]) -> None:
    """The next pull sends each id's record to these destinations again, even if it is unchanged."""
    theirs = update(watermarks).where(watermarks.c.destination.in_(names))
    transaction.run(theirs.values(behind=True))


def set_aside(transaction: Transaction) -> int:
    """What waits for a table becomes a dead letter, which if retried writes from the state."""
    tables = select(destinations.c.name).filter_by(policy="state")
    for name in transaction.run(tables).scalars().all():
        unbundle_waiting(transaction, name)
    waiting = update(deliveries).where(
        is_(deliveries.c.state, DeliveryState.WAITING), deliveries.c.destination.in_(tables)
    )
    dead = {"state": DeliveryState.DEAD, "due_at": None, "error": SET_ASIDE}
    scope = func.coalesce(deliveries.c.scope, Scope.NEWER)
    return transaction.run(waiting.values(**dead, scope=scope)).rowcount


def end_restore(transaction: Transaction, target: str) -> None:
    """This table no longer counts as further on than the store."""
    transaction.run(update(destinations).filter_by(target=target).values(restored_to=None))
