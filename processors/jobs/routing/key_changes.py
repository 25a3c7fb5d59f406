"""What becomes of a table's row when the record that wrote it writes another key."""

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from forebay.bulk import listed, unindexed
from processors.delivery.policies.state import as_delete, queue_layer, queue_row
from processors.delivery.rows import load_deliveries
from processors.jobs.context import RankedOutput
from processors.jobs.routing.contests import Contests
from processors.jobs.routing.holders import raise_above
from processors.jobs.routing.planned import PlannedDelivery
from processors.jobs.routing.table import TableRouter
from processors.state.merging import Kind, Layer
from processors.tables import DEAD_DELIVERY, deliveries, left_rows

_KEYLESS = select(deliveries.c.id).where(
    DEAD_DELIVERY,
    deliveries.c.destination == bindparam("name"),
    deliveries.c.key == "",
    unindexed(deliveries.c.processor) == bindparam("by"),
    listed(deliveries.c.record_id, "ids"),
)


class KeyChanges:
    def __init__(self, router: TableRouter, contests: Contests) -> None:
        self._router = router
        self._contests = contests
        self._state = router.state
        self._moves = router.holders.moves
        self._applies = self._moves or router.holders.is_unsaid
        self._ids: set[str] = set()
        self._settled: set[str] = set()  # ids whose row, with "move", is written whole or deleted
        self._next_in_turn: set[tuple[str, str]] = set()  # ids, each with a key that was given up

    def load(self, plans: list[PlannedDelivery]) -> None:
        if self._applies:
            self._ids = {plan.ranked.output.id for plan in plans if self._may_change_key(plan)}
            self._state.load((), self._ids)
        if self._moves and self._router.commit.pipeline.settings.partial:
            whole = (one for one in plans if one.action == "delete" or not one.error)
            self._settled = {one.ranked.output.id for one in whole if one.ranked.is_newest}

    def before_writing(self, plan: PlannedDelivery) -> None:
        """The old row goes first, since the table may also have a unique index on the id."""
        id, rank = plan.ranked.output.id, plan.ranked.rank
        if self._moves and plan.action == "delete":
            self._note_given_up(plan.key)
        if not (self._moves and plan.action == "upsert" and id in self._ids):
            return
        # What the same record wrote in an earlier run is for `Rerun` to retract.
        others = {
            key: layer
            for key, layer in self._rows_of(id).items()
            if key != plan.key and layer.rank.arrival != rank.arrival
        }
        newer = [layer for layer in others.values() if layer.rank.newer_than(rank)]
        if newer and not plan.ranked.is_newest:  # whose other row may only have been raised
            self._router.unmatched[rank.arrival] = replace(newer[0], kind=Kind.DELETE)
            return
        for key in others:
            self._give_up(key, self._router.layer_for(plan))

    def flush(self) -> None:
        """Hands back the keys that were given up, and notes which rows are left over."""
        given_up = {(id, key) for id, key in self._next_in_turn if self._state.rows[key].is_gone}
        self._write_records(given_up)
        self._supersede_keyless()
        transaction, target = self._router.outbox.transaction, self._state.target
        left: list[dict[str, str]] = []
        for id in self._ids:
            if len(rows := self._rows_of(id)) > 1:
                del rows[self._newest_key(rows)]
                about = {"target": target, "processor": self._router.processor, "record_id": id}
                left += [about | {"key": key} for key in rows]
        if self._ids and self._contests.has_left_rows:
            judged = [key for key in self._state.rows if self._is_judged(key)]
            transaction.remove(left_rows.c.key, judged, target=target)
        transaction.upsert(left_rows, left)

    def move_left_rows(self, ids: set[str]) -> int:
        """Those that were left while `on_key_change` was not set. Returns how many went."""
        self._ids, moved, kept = ids, 0, set()
        self._state.load((), ids)
        for id in ids:
            if len(rows := self._rows_of(id)) > 1:
                newest = rows.pop(key := self._newest_key(rows))
                for old in rows:
                    self._give_up(old, newest)
                moved += len(rows)
                kept.add((id, key))
        if self._router.commit.pipeline.settings.partial:  # its other rows had some of its fields
            self._write_records(kept)
        return moved

    def _supersede_keyless(self) -> None:
        """Of a partial output that came before its key, and is now part of the whole record."""
        router, outbox = self._router, self._router.outbox
        if not self._settled:
            return
        mine = {"name": router.name, "by": router.processor}
        found = outbox.transaction.run(_KEYLESS, **mine, ids=self._settled).scalars().all()
        for letter in load_deliveries(outbox.transaction, found):
            outbox.supersede(letter)

    def _give_up(self, key: str, newest: Layer) -> None:
        router, row = self._router, self._state.rows[key]
        self._note_given_up(key)
        delete = as_delete(router.table, newest, router.table.version_in(newest.fields))
        raise_above(delete, row.newest_of(router.processor))
        self._state.add(key, delete)
        if row.shows(delete):
            queue_layer(router.outbox, router.table, key, delete, 0, bulk=router.in_bulk)

    def _note_given_up(self, key: str) -> None:
        """A late event may have taken it from a record that still has it."""
        if id := self._router.holders.last_but_one(key):
            self._next_in_turn.add((id, key))

    def _write_records(self, claims: set[tuple[str, str]]) -> None:
        """Writes each of these ids' rows from the records table, if it has that key there."""
        router = self._router
        if not claims or router.commit.pipeline.needs_capture(router.name):
            return
        records = router.commit.records.load(id for id, _ in claims)
        for id, key in sorted(claims):
            if not records.shown[id]:
                continue
            router.offer_kept(kept := RankedOutput.whole(id, records))
            for plan in router.plans_for([kept]):
                if (plan.action, plan.key) == ("upsert", key):
                    row, layer = self._state.rows[key], router.layer_for(plan)
                    raise_above(layer, row.newest_of(router.processor))
                    router.hold_key(key, layer)
                    queue_row(router.outbox, router.table, key, row)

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
            if not rows[key].is_gone
            if (layer := rows[key].newest_of(processor)) and layer.kind is Kind.UPSERT
        }

    def _is_judged(self, key: str) -> bool:
        row = self._state.rows[key]
        layer = row.newest_of(self._router.processor)
        return not row.layers or bool(layer and layer.record_id in self._ids)
