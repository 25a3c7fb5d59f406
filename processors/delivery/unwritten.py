"""Finds the rows of a table that are behind their state, since a delivery has yet to write them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from sqlalchemy import bindparam, exists, select

from forebay.bulk import among
from forebay.database import Transaction
from processors.state.merging import MergedRow
from processors.tables import BULK, DeliveryState, bundles, deliveries, is_

_KEYS = select(deliveries.c.key, deliveries.c.due_at).where(
    deliveries.c.destination == bindparam("name")
)
_WAITING = _KEYS.where(is_(deliveries.c.state, DeliveryState.WAITING))
_DEAD = _KEYS.where(is_(deliveries.c.state, DeliveryState.DEAD))
# The destination is compared afterwards, so that no planner prefers an index that starts with it.
_BUNDLED = select(*bundles.c["capture_id", "destination", "due_at"]).where(
    among(bundles.c.capture_id, "ids")
)
_ANY = select(
    exists(_WAITING.with_only_columns(deliveries.c.key)),
    exists(_DEAD.with_only_columns(deliveries.c.key)),
    exists().where(bundles.c.destination == bindparam("name"), bundles.c.due_at.is_not(None)),
)


class Unwritten:
    """The keys, among some rows, that wait or are dead at one destination.

    No index has the keys in a bundle. But a row's layers name their captures, so a row counts as
    waiting if a bundle of one of those does. That may take in a row which the bundle leaves alone.
    """

    def __init__(
        self,
        transaction: Transaction,
        name: str,
        keys: Collection[str],
        captures: Callable[[str], Iterable[str]],
    ) -> None:
        """`captures` gives those of the layers of a key's row."""
        self.waiting: set[str] = set()
        self.in_bulk: set[str] = set()  # those of them that give way to live events
        self.dead: set[str] = set()
        if not keys:
            return
        rows_wait, some_dead, bundles_wait = transaction.run(_ANY, name=name).one()
        if rows_wait:
            for key, due_at in transaction.lookup(_WAITING, deliveries.c.key, keys, name=name):
                self._add([key], due_at)
        if some_dead:
            found = transaction.lookup(_DEAD, deliveries.c.key, keys, name=name)
            self.dead.update(key for key, _ in found)
        if bundles_wait:
            by_capture: dict[str, list[str]] = defaultdict(list)
            for key in keys:
                for capture_id in captures(key):
                    by_capture[capture_id].append(key)
            for capture_id, destination, due_at in transaction.run(_BUNDLED, ids=by_capture):
                if destination == name and due_at is not None:
                    self._add(by_capture[capture_id], due_at)

    @classmethod
    def among(
        cls, transaction: Transaction, name: str, rows: Mapping[str, MergedRow]
    ) -> "Unwritten":
        return cls(transaction, name, rows, lambda key: [one.rank[1] for one in rows[key].layers])

    def _add(self, keys: Collection[str], due_at: float | None) -> None:
        self.waiting.update(keys)
        if due_at == BULK:
            self.in_bulk.update(keys)
