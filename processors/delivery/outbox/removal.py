"""Discards deliveries, and removes them with their captures."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import ColumnElement, delete, literal_column, select, update

from capture.tables import stored_among
from forebay.bulk import among, found_by, unindexed
from forebay.database import Transaction
from processors.delivery.rows import NO_NOTICE, DeliveryRow
from processors.tables import DeliveryState, bundles, deliveries, is_, replies, watermarks

_REBUILT = deliveries.c.rebuilt == literal_column("true")  # as its partial index spells it


def discard_dead(transaction: Transaction, ids: Iterable[str]) -> int:
    dead = update(deliveries).where(
        is_(deliveries.c.state, DeliveryState.DEAD), among(deliveries.c.id, "ids")
    )
    return transaction.run(dead.values(state=DeliveryState.DISCARDED), ids=ids).rowcount


def discard_waiting(
    transaction: Transaction, name: str, limit: int, before: str | None = None
) -> tuple[int, Sequence[str]]:
    """Up to `limit` rows and as many bundles. Returns a count of deliveries, and rows' keys."""
    discarded = {"state": DeliveryState.DISCARDED, "due_at": None}
    waiting = select(deliveries.c.id).where(waiting_rows(name, before)).limit(limit)
    some = update(deliveries).where(found_by(deliveries.c.id, waiting))
    keys = transaction.run(some.values(discarded).returning(deliveries.c.key)).scalars().all()
    bundled = select(*bundles.c["capture_id", "id", "count"]).where(waiting_bundles(name, before))
    found = transaction.run(bundled.limit(limit)).all()
    transaction.update(bundles, [{"capture_id": of, "id": id, **discarded} for of, id, _ in found])
    return len(keys) + sum(members for _, _, members in found), keys


def waiting_rows(name: str, before: str | None = None) -> ColumnElement[bool]:
    waits = (deliveries.c.destination == name) & is_(deliveries.c.state, DeliveryState.WAITING)
    return waits & (unindexed(deliveries.c.id) < before) if before else waits


def waiting_bundles(name: str, before: str | None = None) -> ColumnElement[bool]:
    waits = (bundles.c.destination == name) & bundles.c.due_at.is_not(None)
    return waits & (bundles.c.id < before) if before else waits


def remove_deliveries(transaction: Transaction, capture_ids: Iterable[str]) -> None:
    """Along with their captures."""
    for table in (deliveries, bundles):
        transaction.run(delete(table).where(among(table.c.capture_id, "ids")), ids=capture_ids)


def remove_rebuilt(transaction: Transaction, before_id: str, limit: int) -> int:
    """Those that have finished. Their captures may be long gone, so they go by their own age."""
    unfinished = deliveries.c.state.in_((DeliveryState.WAITING, DeliveryState.DEAD))
    old = select(deliveries.c.id).where(_REBUILT, deliveries.c.id < before_id, ~unfinished)
    some = found_by(deliveries.c.id, old.limit(limit))
    gone = transaction.run(delete(deliveries).where(some).returning(deliveries.c.capture_id))
    ids = gone.scalars().all()
    if pruned := set(ids) - stored_among(transaction, ids) if ids else None:  # handlers' steps
        transaction.run(delete(replies).where(among(replies.c.capture_id, "ids")), ids=pruned)
    return len(ids)


def note_unsent(transaction: Transaction, cancelled: Collection[DeliveryRow]) -> None:
    """Has the next event or pull for their ids sent, even if that brings nothing new."""
    theirs = among(watermarks.c.key, "keys") & among(watermarks.c.delivery_id, "ids")
    unsent = update(watermarks).where(theirs).values(digest=NO_NOTICE, behind=True)
    keys, ids = {one.key for one in cancelled}, {one.id for one in cancelled}
    transaction.run(unsent, keys=keys, ids=ids)


def erase_digests(
    transaction: Transaction,
    keys: Collection[str] = (),
    capture_ids: Collection[str] = (),
) -> None:
    """Notices with these keys, or made from these stored captures, count as never sent."""
    made = select(deliveries.c.id).where(among(deliveries.c.capture_id, "ids"))
    meant = among(watermarks.c.key, "keys") | among(watermarks.c.capture_id, "ids")
    erase = update(watermarks).where(meant | watermarks.c.delivery_id.in_(made))
    transaction.run(erase.values(digest=NO_NOTICE), keys=keys, ids=capture_ids)
