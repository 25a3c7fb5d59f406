"""Keeps the times in the store meaningful when its clock is set back.

A step forward needs nothing: what was waiting is due early, and every commit checks its lease.
"""

import logging

from sqlalchemy import Column, Double, Table, case, select, update

from forebay.database import Key, Store, Transaction, metadata

log = logging.getLogger(__name__)

# The `info` of a column that moves with the clock: how many seconds it is left at the least.
DUE = {"moves": 0.0}
LEASE = {"moves": 15.0}  # it may have been taken since the step, and must last until it is renewed

CHECK_SECONDS = 1
_SMALLEST_STEP = 5

readings = Table(
    "forebay_clock",
    metadata,
    Column("id", Key, primary_key=True),
    Column("seen_at", Double, nullable=False),
)


def follow_clock(store: Store) -> None:
    """Notes the time. If it is before the last noted, moves every wait back by as much."""
    with store.read(within=5) as transaction:
        seen = transaction.run(select(readings.c.seen_at)).scalar()
    if seen is not None and abs(transaction.now - seen) < _SMALLEST_STEP:
        return
    with store.write() as transaction:
        if seen is None:
            transaction.upsert(readings, [{"id": "store", "seen_at": transaction.now}])
            return
        note = update(readings).filter_by(seen_at=seen).values(seen_at=transaction.now)
        first = transaction.run(note).rowcount  # of several hosts, one moves the waits
        if first and (step := seen - transaction.now) > 0:
            log.warning("The store's clock went back by %d s. What waits has been moved too", step)
            _move_back(transaction, step)


def _move_back(transaction: Transaction, step: float) -> None:
    for table in metadata.tables.values():
        for column in table.c:
            if "moves" in column.info:
                least = transaction.now + column.info["moves"]
                moved = case((column - step > least, column - step), else_=least)
                transaction.run(update(table).where(column > least).values({column: moved}))
