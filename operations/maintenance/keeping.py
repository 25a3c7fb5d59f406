"""Prunes the records and state of the ids that have been unchanged for a processor's `keep`."""

from collections.abc import Callable, Collection

from sqlalchemy import delete, select

from capture.tables import stored_among
from forebay.clock import first_id_at
from forebay.database import Store, Transaction
from operations.locks import take_turn
from operations.maintenance.retention import lock_processors
from operations.tables import turns
from processors.delivery.outbox import Outbox
from processors.plan import Plan
from processors.state.answered import drop_spent_links
from processors.state.erased import Erased
from processors.state.records import Records
from processors.state.table_state import TableState
from processors.state.targets import lock_all_targets
from processors.tables import (
    PageState,
    destinations,
    erased,
    left_rows,
    merges,
    row_versions,
    sightings,
    targets,
    watermarks,
)

_BATCH = 1000
_DAY = 86400


def prune_ids(plan: Plan, store: Store) -> bool:
    """One batch. True if there may be more."""
    if not (ages := {name: one.keep for name, one in plan.processors.items() if one.keep}):
        return False
    with store.write() as transaction:
        sweeper = _Sweeper(transaction, ages)
        # Rows go before the records that they may borrow from.
        for table in transaction.run(select(targets.c.id).order_by("id")).scalars().all():
            if sweeper.step("rows", table, sweeper.prune_rows):
                return True
        for name in transaction.run(select(destinations.c.name).order_by("name")).scalars().all():
            if sweeper.step("marks", name, sweeper.prune_marks):
                return True
        return any(sweeper.step("records", name, sweeper.prune_records) for name in sorted(ages))


class _Sweeper:
    def __init__(self, transaction: Transaction, ages: dict[str, float]) -> None:
        self._transaction = transaction
        self._ages = ages
        self._before = {name: first_id_at(transaction.now - age) for name, age in ages.items()}

    def step(self, kind: str, name: str, prune: Callable[[str, str], str]) -> bool:
        """`prune` goes on after a key, and returns the last that it saw, or "" at the end."""
        transaction = self._transaction
        sweep, now = take_turn(transaction, turn := f"keep {kind} {name}"), transaction.now
        if not sweep.swept_to and now - sweep.taken_at < min(_DAY, *self._ages.values()) / 4:
            return False
        lock_processors(transaction)
        reached = {"name": turn, "swept_to": prune(name, sweep.swept_to), "taken_at": now}
        transaction.update(turns, [reached])
        return True

    def prune_rows(self, table: str, after: str) -> str:
        lock_all_targets(self._transaction)
        state = TableState(self._transaction, table)
        keys = state.load_page(after, _BATCH)
        old = self._old(
            {(one.processor, one.rank.capture_id) for key in keys for one in state.rows[key].layers}
        )
        for key in keys:
            layers = state.rows[key].layers
            stays = {
                one.processor for one in layers if (one.processor, one.rank.capture_id) not in old
            }
            if any(one.processor not in stays for one in layers):
                state.change(key).layers = [one for one in layers if one.processor in stays]
        state.flush()
        emptied = [key for key in keys if not state.rows[key].layers]
        for more in (left_rows, row_versions):
            self._transaction.remove(more.c.key, emptied, target=table)
        return keys[-1] if keys else ""

    def prune_marks(self, destination: str, after: str) -> str:
        Outbox.lock_all(self._transaction)
        page = select(*watermarks.c["key", "processor", "capture_id"]).filter_by(
            destination=destination
        )
        page = page.where(watermarks.c.key > after).order_by("key").limit(_BATCH)
        rows = self._transaction.run(page).all()
        old = self._old({row[1:] for row in rows})
        keys = [row.key for row in rows if row[1:] in old]
        self._transaction.remove(watermarks.c.key, keys, destination=destination)
        return rows[-1].key if rows else ""

    def prune_records(self, processor: str, after: str) -> str:
        transaction = self._transaction
        lock_all_targets(transaction)
        table = Records(transaction, processor, partial=False)
        ids = table.load_page(after, _BATCH)
        given = {
            id: {(processor, one.rank.capture_id) for one in table.rows[id].layers} for id in ids
        }
        old = self._old({one for some in given.values() for one in some})
        for id in (spent := [id for id in ids if given[id] <= old]):
            table.rows[id].layers = []
            table.update(id)
        table.flush()
        notes = Erased(transaction, processor)
        forgotten = () if notes.is_empty() else notes.find(spent)
        transaction.remove(merges.c.id, set(spent).difference(forgotten), processor=processor)
        drop_spent_links(transaction, {capture_id for _, capture_id in old})
        if not ids:
            listed = delete(sightings).filter_by(processor=processor, page=PageState.TRIMMED)
            transaction.run(listed.where(sightings.c.capture_id < self._before[processor]))
            # The notes of forgotten ids and keys stay. Those of single events go.
            noted = delete(erased).filter_by(processor=processor, received_before=None)
            transaction.run(
                noted.where(erased.c.erased_at < transaction.now - self._ages[processor])
            )
        return ids[-1] if ids else ""

    def _old(self, given: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
        """Of these processors' captures, those that are past `keep` and pruned.

        While one is stored, `forget` and `reprocess` must know what it has written.
        """
        old: set[tuple[str, str]] = set()
        for name, before in self._before.items():
            ids = {capture_id for by, capture_id in given if by == name and capture_id < before}
            ids -= stored_among(self._transaction, ids) if ids else set()
            old.update((name, capture_id) for capture_id in ids)
        return old
