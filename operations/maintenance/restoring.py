"""A restored store is behind its destinations, which have had work that it knows nothing of."""

from sqlalchemy import func, select, update

from capture.tables import captures, inbox
from forebay.clock import first_id_at, instant
from forebay.database import Store, Transaction
from processors.delivery.outbox import add_destinations, restores
from processors.delivery.policies import open_outboxes
from processors.jobs.queue import IS_NEW
from processors.plan import Plan
from processors.tables import destinations, jobs, layers, processors

_FIRST = first_id_at(0)  # for a backup that has no capture


def hold_back(transaction: Transaction, plan: Plan) -> int:
    """Pauses every destination, and returns how many deliveries to tables were set aside."""
    add_destinations(transaction, plan.destinations)
    for opened in open_outboxes(transaction, plan.destinations):  # which tells the tables apart
        opened.flush()
    ids = (captures.c.id, layers.c.capture_id)  # a layer outlives its capture
    last = max(transaction.run(select(func.max(column))).scalar() or _FIRST for column in ids)
    reason = (
        f"Paused by a restore at {instant(transaction.now)[:19]}Z: it may have been sent newer "
        "records than the backup holds. Have senders replay those, then resume it."
    )
    restores.pause_restored(transaction, reason, last)
    in_step = [name for name, one in plan.destinations.items() if one.send == "latest"]
    restores.doubt_watermarks(transaction, in_step)
    behind = {"has_gaps": True, "restored_at": transaction.now}
    transaction.run(update(processors).values(lease=None, **behind))
    return restores.set_aside(transaction)


def may_be_ahead(store: Store, target: str) -> bool:
    """Whether this table may hold newer rows than the store, which has been restored."""
    with store.read() as transaction:
        return _restored_to(transaction, target) is not None


def note_in_step(store: Store, target: str) -> None:
    """The table is as the store has it, which settles it once the backup's captures are done."""
    with store.read() as transaction:
        if not (last := _restored_to(transaction, target)):
            return
        unfinished = [select(inbox).where(inbox.c.capture_id <= last)] + [
            select(jobs).where(waiting, jobs.c.capture_id <= last)
            for waiting in (IS_NEW, jobs.c.retry_at.is_not(None))
        ]
        if any(transaction.run(query.limit(1)).first() for query in unfinished):
            return
    trust_store(store, target)


def trust_store(store: Store, target: str) -> None:
    with store.write() as transaction:
        restores.end_restore(transaction, target)


def _restored_to(transaction: Transaction, target: str) -> str | None:
    query = select(func.max(destinations.c.restored_to)).where(destinations.c.target == target)
    return transaction.run(query).scalar()
