"""What becomes of a table's row when the record that wrote it writes another key."""

from itertools import takewhile

from msgspec.structs import replace
from sqlalchemy import bindparam, exists, select

from processors.delivery.policies.state import as_delete, queue_layer, queue_row
from processors.destinations.sql import row_keys
from processors.destinations.sql.names import fold
from processors.jobs.routing.holders import raise_above
from processors.jobs.routing.planned import PlannedDelivery
from processors.jobs.routing.table import TableRouter
from processors.state.merging import Kind, Layer
from processors.tables import left_rows

_ANY_LEFT = select(exists().where(left_rows.c.target == bindparam("target")))


class KeyChanges:
    def __init__(self, router: TableRouter) -> None:
        self._router = router
        self._state = router.state
        self._moves = router.holders.moves
        self._applies = self._moves or router.holders.is_unsaid
        self._ids: set[str] = set()

    def load(self, plans: list[PlannedDelivery]) -> None:
        if self._applies:
            self._ids = {plan.ranked.output.id for plan in plans if self._may_change_key(plan)}
            self._state.load((), self._ids)

    def before_writing(self, plan: PlannedDelivery) -> None:
        """The old row goes first, since the table may also have a unique index on the id."""
        id, rank = plan.ranked.output.id, plan.ranked.rank
        if not (self._moves and plan.action == "upsert" and id in self._ids):
            return
        # What the same record wrote in an earlier run is for `reprocess --retract`.
        others = {
            key: layer
            for key, layer in self._rows_of(id).items()
            if key != plan.key and layer.rank.arrival != rank.arrival
        }
        newer = [key for key, layer in others.items() if layer.rank.newer_than(rank)]
        if plan.ranked.is_newest:  # whatever rank its other row was raised to
            newer = []
        if newer:
            self._router.unmatched[rank.arrival] = replace(others[newer[0]], kind=Kind.DELETE)
            self._carry(newer[0], [self._router.layer_for(plan)], write=True)
        for key in () if newer else others:
            self._move(key, plan.key, self._router.layer_for(plan), write=False)

    def _move(self, old: str, new: str, newest: Layer, *, write: bool) -> None:
        router, row = self._router, self._state.rows[old]
        own = [one for one in row.layers if one.processor == router.processor]
        self._carry(new, own, write=write)
        version = router.table.version_in(newest.fields)
        raise_above(delete := as_delete(router.table, newest, version), own[0])
        self._state.add(old, delete)
        if row.shows(delete):
            queue_layer(router.outbox, router.table, old, delete, 0, bulk=router.in_bulk)

    def flush(self) -> None:
        """Notes which of these records' rows are left over, and which no longer are."""
        transaction, target = self._router.outbox.transaction, self._state.target
        left: list[dict[str, str]] = []
        for id in self._ids:
            if len(rows := self._rows_of(id)) > 1:
                del rows[self._newest_key(rows)]
                about = {"target": target, "processor": self._router.processor, "record_id": id}
                left += [about | {"key": key} for key in rows]
        if self._ids and transaction.run(_ANY_LEFT, target=target).scalar():
            judged = [key for key in self._state.rows if self._is_judged(key)]
            transaction.remove(left_rows.c.key, judged, target=target)
        transaction.upsert(left_rows, left)

    def move_left_rows(self, ids: set[str]) -> int:
        """Those that were left while `on_key_change` was not set. Returns how many went."""
        self._ids, moved = ids, 0
        self._state.load((), ids)
        for id in ids:
            if len(rows := self._rows_of(id)) > 1:
                newest = rows.pop(key := self._newest_key(rows))
                for old in rows:
                    self._move(old, key, newest, write=True)
                moved += len(rows)
        return moved

    @staticmethod
    def _newest_key(rows: dict[str, Layer]) -> str:
        newest = next(iter(rows))
        for key, layer in rows.items():
            newest = key if layer.rank.newer_than(rows[newest].rank) else newest
        return newest

    def _may_change_key(self, plan: PlannedDelivery) -> bool:
        """A transform shows by its ids whether they are the keys."""
        output = plan.ranked.output
        chosen_as_key = self._router.commit.pipeline.settings.transform and output.id == plan.key
        return not (output.anonymous or (chosen_as_key and not self._moves))

    def _rows_of(self, id: str) -> dict[str, Layer]:
        """By key, the newest layer of each row that this record has written, and that is there."""
        processor, rows = self._router.processor, self._state.rows
        return {
            key: layer
            for key in self._state.written_by(processor, id)
            if not (rows[key].deleted or rows[key].marks)
            if (layer := rows[key].newest_of(processor)) and layer.kind is Kind.UPSERT
        }

    def _is_judged(self, key: str) -> bool:
        layer = self._state.rows[key].newest_of(self._router.processor)
        return bool(layer and layer.record_id in self._ids)

    def _carry(self, key: str, layers: list[Layer], *, write: bool) -> None:
        """A partial output lacks the columns that the record has set under its other key."""
        router, row = self._router, self._state.rows[key]
        if not router.commit.pipeline.settings.partial:
            return
        named = set(map(fold, row_keys.fields_of(router.table, key)))
        carried = []
        for layer in takewhile(lambda one: one.kind is Kind.UPSERT, layers):
            fields = {name: one for name, one in layer.fields.items() if fold(name) not in named}
            if fields and not row.find(router.processor, layer.rank):
                carried.append(copy := replace(layer))
                copy.set_fields(fields)
                self._state.add(key, copy)
        if write and any(map(row.shows, carried)):
            queue_row(router.outbox, router.table, key, row)
        elif carried:
            router.written_whole.add(key)
