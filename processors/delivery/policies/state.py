"""A table ends as if every output had been written once, in order.

Deliveries are written in the order queued, as they are. One that goes out of turn, as a retry or
a late output does, writes from the table's state, so that it undoes nothing newer.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace
from sqlalchemy import bindparam

from forebay import exact_json
from forebay.errors import DataError
from forebay.exact_json import Json
from processors.delivery.attempts import Claim
from processors.delivery.breaker import Breaker
from processors.delivery.bundles import load_stored
from processors.delivery.due import OLDEST_FIRST, RETRIES, Lookup
from processors.delivery.outbox import Outbox
from processors.delivery.policies.base import Policy, backlog
from processors.delivery.policies.other_writers import hand_out, note_found, older_fields
from processors.delivery.rows import (
    DESTINATION_ROWS,
    DeliveryRow,
    DestinationRow,
    NewDelivery,
)
from processors.destinations.base import Action
from processors.destinations.sql import SqlDestination, row_keys
from processors.destinations.sql.address import Address
from processors.destinations.sql.names import fold
from processors.destinations.sql.spellings import folder
from processors.state.merging import Fields, Kind, Layer, MergedRow
from processors.state.table_state import TableState
from processors.state.targets import find_target, keying_of, move_target
from processors.tables import Scope, destinations

_SHARING = DESTINATION_ROWS.where(
    destinations.c.target == bindparam("target"), destinations.c.name != bindparam("name")
)
_REQUEUED = "It was queued before the destination's type or table changed. Retry it."


class _Write(NamedTuple):
    action: Action
    fields: Fields
    reset: tuple[str, ...] = ()


def state_of(outbox: Outbox) -> TableState:
    assert outbox.destination.target  # `adopt` has given it one
    return TableState(outbox.transaction, outbox.destination.target)


def as_delete(table: SqlDestination, layer: Layer, version: Json = None) -> Layer:
    """A layer with this one's rank and owner, for a delete as the table takes them."""
    kind = Kind.MARK if table.is_soft else Kind.DELETE
    delete = replace(layer, kind=kind, json=None, parsed=None, event_type=None)
    versioned = {} if version is None else {table.version_column: version}
    if fields := table.marks(layer.rank.capture_id) | versioned:
        delete.set_fields(fields)
    return delete


def queue_row(
    outbox: Outbox, table: SqlDestination, key: str, row: MergedRow, cleared: Collection[str] = ()
) -> None:
    """Has a whole row written again from the state, whether or not its captures are stored.

    It also empties the `cleared` fields, unless an output sets them meanwhile.
    """
    size = sum(len(one.json or "") for one in row.layers)
    queue_layer(outbox, table, key, row.layers[0], size, cleared=cleared)


def queue_layer(
    outbox: Outbox,
    table: SqlDestination,
    key: str,
    layer: Layer,
    size: int,
    *,
    bulk: bool = True,
    cleared: Collection[str] = (),
) -> None:
    action: Action = "delete" if layer.kind in (Kind.DELETE, Kind.MARK) else "upsert"
    new = NewDelivery(
        processor=layer.processor,
        record_id=layer.record_id or key,
        rank=layer.rank,
        key=key,
        action=action,
        event_type=layer.event_type,
        payload=exact_json.dumps(row_keys.fields_of(table, key) | dict.fromkeys(cleared)),
        size=size,
        scope=Scope.ROW,
        rebuilt=True,
        bulk=bulk,
    )
    outbox.enqueue(new)


class StatePolicy(Policy):
    one_batch_at_a_time = True  # or rows that are handed back could follow newer ones

    @property
    def table(self) -> SqlDestination:
        return cast(SqlDestination, self.settings)

    def adopt(self, outbox: Outbox, address: Address | None) -> None:
        transaction, old, wanted = outbox.transaction, outbox.destination, self.table.address()
        if old.target and address and address.is_same_table(wanted):
            if address != wanted and wanted.database:
                outbox.record_policy(
                    "state", move_target(transaction, old.name, old.target, wanted)
                )
                outbox.flush()
            return
        outbox.record_policy("state", find_target(transaction, wanted))
        outbox.flush()
        for page in backlog(outbox):
            self._refile(outbox, page, from_table=old.policy == "state")

    def lookups(self, breaker: Breaker, room: int) -> list[Lookup]:
        if breaker.opened_at:
            return super().lookups(breaker, room)
        # Blocked rows are retried without end, so they must leave room for the others.
        return [Lookup(RETRIES, (room + 1) // 2), Lookup(OLDEST_FIRST, room, with_bundles=True)]

    def probes(self, breaker: Breaker, room: int) -> Lookup:
        return Lookup(OLDEST_FIRST, room if breaker.streak else min(room, 1), with_bundles=True)

    def claim(self, outbox: Outbox, due: list[DeliveryRow]) -> list[Claim] | None:
        shared, busy = self._others(outbox)
        free = [row for row in due if row.key not in busy]
        out_of_turn = {
            row.id: row.key
            for row in free
            if shared or row.history or (row.scope and (row.replaced or not row.whole))
        }
        if not (out_of_turn or self.table.version_column):
            return list(map(Claim.of, free))
        state = state_of(outbox).load(out_of_turn.values())
        claims, regrouped, older = [], False, {}
        for row in sorted(free, key=_was_blocked):  # last, so that they get only the time left over
            claim = Claim.of(row)
            if row.id in out_of_turn:
                if not (write := self._write(row, state.rows[row.key])):
                    outbox.supersede(row)
                    regrouped |= bool(row.bundle)
                    continue
                claim.delivery.action, claim.delivery.reset = write.action, write.reset
                claim.delivery.body = exact_json.encode(write.fields)
                if self.table.version_column and state.rows[row.key].layers:
                    older[row.id] = older_fields(state.rows[row.key])
            claims.append(claim)
        # A bundle that has lost a member is stored under a new key, so it must be found again.
        if regrouped or (free and not claims):
            return None
        if self.table.version_column:
            hand_out(outbox, self.table, claims, older)
        return claims

    def settle(self, outbox: Outbox, ended: Sequence[Claim], breaker: Breaker) -> int:
        if self.table.version_column:
            note_found(outbox, ended)
        return super().settle(outbox, ended, breaker)

    def retry(self, outbox: Outbox, dead: list[DeliveryRow], *, resend: bool) -> Counter[str]:
        state = state_of(outbox).load(letter.key for letter in dead)
        counts: Counter[str] = Counter()
        for letter in dead:
            if self._write(letter, state.rows[letter.key]):
                outbox.requeue(letter)
                counts["queued"] += 1
            else:
                outbox.supersede(letter)
                counts["superseded"] += 1
        return counts

    def _others(self, outbox: Outbox) -> tuple[bool, set[str]]:
        """Whether other destinations write this table, and the keys that they have in flight."""
        transaction = outbox.transaction
        rows = transaction.run(_SHARING, target=outbox.destination.target, name=outbox.name).all()
        others = [DestinationRow(*row) for row in rows]
        ids = {id for other in others if other.is_leased(transaction.now) for id in other.claimed}
        return bool(others), {row.key for row in load_stored(transaction, ids)}

    def _write(self, delivery: DeliveryRow, row: MergedRow) -> _Write | None:
        """What it has left to write: its own output and all newer ones, or the whole row."""
        key = row_keys.fields_of(self.table, delivery.key)
        own = row.find(delivery.processor, delivery.rank)
        layer = next((one for one in own if one.destination == delivery.destination), None)
        whole = delivery.scope == Scope.ROW
        if not (whole or (layer and layer.kind is not Kind.ERASED and row.shows(layer))):
            return None
        if not row.layers and delivery.action == "delete":
            return _Write("delete", key)
        if row.deleted:
            version = self.table.version_in(row.layers[0].fields)
            return _Write(
                "delete", key | ({} if version is None else {self.table.version_column: version})
            )
        fields, reset = row.values(None if whole else layer), row.undone()
        if layer and layer.kind is Kind.DELETE:
            fields |= row.cleared_by(layer)
        elif whole and row.layers:  # a retraction or a repair names the columns that it clears
            nulls = exact_json.loads(delivery.payload or "{}").items()
            marked = set(map(fold, self.table.marked_columns))
            for name in row.unset({name: None for name, value in nulls if value is None}):
                (reset if fold(name) in marked else fields)[name] = None
            fields |= row.cleared_late()
        if not fields:
            return None
        named = set(map(fold, fields))  # only the newest layer is sure to have the key
        fields = {name: text for name, text in key.items() if fold(name) not in named} | fields
        # A soft delete with fields sets them in a row that is there, and asks for no other.
        only_marks = row.is_only_marked() if whole else layer in row.marks
        no_row_needed = only_marks or (row.marks and self.table.mode == "update")
        return _Write("delete" if no_row_needed else "upsert", fields, tuple(reset))

    def _refile(self, outbox: Outbox, page: list[DeliveryRow], *, from_table: bool) -> None:
        deleted = {row.record_id for row in page if row.action == "delete"}
        state = state_of(outbox)
        folded = folder(keying_of(outbox.transaction, state.target).folding)
        spelled = {row.id: self._key_in_payload(row, from_table=from_table) for row in page}
        keys = {id: key and folded(key) for id, key in spelled.items()}
        state.load(filter(None, keys.values()), deleted)
        for row in page:
            key, payload, layer = keys[row.id], row.payload, _layer_of(row, outbox)
            if row.action == "delete":
                layer = as_delete(self.table, layer)
                key = next(iter(state.written_by(row.processor, row.record_id)), key)
                payload = key and exact_json.dumps(row_keys.fields_of(self.table, key))
            if row.rebuilt or row.replaced:  # it stands for a row of the old table
                outbox.supersede(row)
            elif key:
                state.add(key, layer)
                outbox.refile(row, key, payload, Scope.NEWER)
            else:
                outbox.drop_payload(row, _REQUEUED)
        state.flush()
        outbox.flush()

    def _key_in_payload(self, row: DeliveryRow, *, from_table: bool) -> str | None:
        if row.action == "upsert" or from_table:  # the id in an event's delete is not a key
            try:
                return row_keys.of(self.table, exact_json.loads(row.payload or "{}"))
            except DataError:
                return None
        return None


def _was_blocked(row: DeliveryRow) -> bool:
    return bool(row.history) and row.past_attempts[-1]["outcome"] == "blocked"


def _layer_of(row: DeliveryRow, outbox: Outbox) -> Layer:
    return Layer(
        rank=row.rank,
        kind=Kind.UPSERT,
        json=row.payload,
        processor=row.processor,
        record_id=row.record_id,
        destination=outbox.name,
        added_at=outbox.transaction.now,
    )
