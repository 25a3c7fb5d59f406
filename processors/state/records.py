"""The records table: for each processor and id, its outputs merged as a table's row is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Any

from sqlalchemy import bindparam, select

from forebay import exact_json
from forebay.compression import pack
from forebay.database import Transaction
from processors.rank import Rank, load_version
from processors.state.merging import Kind, Layer, MergedRow
from processors.state.table_state import TableState
from processors.tables import records

_RECORDS = select(
    *records.c["id", "version", "capture_id", "position", "part"],
    *records.c["anonymous", "deleted", "event_type", "data", "layers", "lent_to"],
).where(records.c.processor == bindparam("processor"))
_PAGE = _RECORDS.where(records.c.id > bindparam("after")).order_by(records.c.id)
_PAGE = _PAGE.limit(bindparam("limit"))


class Records:
    """The records that have been loaded. To change any, the caller must have locked the processor.

    Unless the processor is `partial`, a record shows just its newest output. What only older ones
    set is kept all the same, for a table that has to be built from the records.
    """

    def __init__(self, transaction: Transaction, processor: str, *, partial: bool) -> None:
        self._transaction = transaction
        self._processor = processor
        self._partial = partial
        self.rows: dict[str, MergedRow] = {}
        self.shown: dict[str, str | None] = {}  # each record's data, as JSON
        self.were_deleted: set[str] = set()  # as they were loaded
        # With their data. They are in order, which keeps an index's writes together.
        self._changed: dict[str, str | None] = {}
        self._lent_to: dict[str, str | None] = {}  # for each loaded record that the store has
        self._fetched: dict[str, Any] = {}  # rows of the store, or None for an id that has none

    def fetch(self, ids: Iterable[str]) -> Mapping[str, Any]:
        """Their rows as stored, which is all that some callers need. `load` uses them too."""
        wanted = dict.fromkeys(filterfalse(self._fetched.__contains__, ids))
        found = self._transaction.lookup(_RECORDS, records.c.id, wanted, processor=self._processor)
        self._fetched |= wanted
        self._fetched |= {row[0]: row for row in found}
        return self._fetched

    def load(self, ids: Iterable[str]) -> "Records":
        wanted = list(filterfalse(self.rows.__contains__, ids))
        fetched = self.fetch(wanted)
        for id in wanted:
            if row := fetched[id]:
                self._take(row)
            else:
                self.rows[id], self.shown[id] = MergedRow([], False), None
        return self

    def load_page(self, after: str, limit: int) -> list[str]:
        """Loads the next records in the order of their ids, and returns those. Start after ""."""
        rows = self._transaction.run(_PAGE, processor=self._processor, after=after, limit=limit)
        return [self._take(row) for row in rows.all()]

    def shows(self, id: str, layer: Layer) -> bool:
        row = self.rows[id]
        return row.shows(layer) if self._partial else row.layers[0] is layer

    def update(self, id: str, *, merged: bool = False) -> None:
        """After a change to its layers. `merged` shows them all, as for a partial processor."""
        row, shown = self.rows[id], None
        if row.layers and row.layers[0].kind is Kind.UPSERT:
            merge = (merged or self._partial) and len(row.layers) > 1 and row.layers[0].fields
            shown = exact_json.dumps(row.values()) if merge else row.layers[0].json
        self.shown[id] = self._changed[id] = shown

    def update_after(self, id: str, layer: Layer) -> None:
        """Like `update`, after one layer was added. It does not read the others if it need not."""
        row, before = self.rows[id], self.shown[id]
        if (
            self._partial
            and before
            and before[0] == "{"
            and row.layers[0] is layer
            and layer.fields
        ):
            merged = dict.fromkeys(layer.fields) | exact_json.loads(before) | layer.fields
            self.shown[id] = self._changed[id] = exact_json.dumps(merged)
        else:
            self.update(id)

    @property
    def borrowers(self) -> set[str]:
        """The targets that `flush` may write, and which the caller must lock before it."""
        lists = {row[-1] for row in self._fetched.values() if row}
        return {target for ids in lists if ids for target in ids.split()}

    def flush(self, states: Iterable[TableState] = ()) -> None:
        """Once, along with these states, whose changed rows may borrow from the changed records."""
        by_target = {state.target: state for state in states}
        self._recall_loans(by_target)
        lent_to: dict[str, str] = {}
        for target, state in by_target.items():
            borrowed = state.flush(self._processor, self._changed)
            shared = {id: f"{lent_to[id]} {target}" for id in lent_to.keys() & borrowed}
            lent_to |= dict.fromkeys(borrowed, target) | shared
        stored = self._changed.keys() & self._lent_to
        self._transaction.remove(records.c.id, stored, processor=self._processor)
        kept = (self._stored(id, lent_to.get(id)) for id in self._changed if self.rows[id].layers)
        self._transaction.load(records, kept)

    def _recall_loans(self, states: dict[str, TableState]) -> None:
        """Has the rows that borrow from a changed record read, and written again."""
        loans = defaultdict(list)
        for id in self._changed.keys() & self._lent_to:
            for target in (self._lent_to[id] or "").split():
                loans[target].append(id)
        for target, keys in loans.items():
            state = states.setdefault(target, TableState(self._transaction, target)).load(keys)
            for key in keys:
                state.change(key)

    def _take(self, row: Any) -> str:
        id, version, capture_id, position, part, anonymous, deleted, event_type, data, more, _ = row
        record_id = "" if anonymous else id
        if deleted:
            self.were_deleted.add(id)
        if more:
            layers = [self._layer(one, data, record_id) for one in exact_json.loads(more)]
        else:
            layer = Layer(
                rank=Rank(load_version(version), capture_id, position, part),
                kind=Kind.DELETE if deleted else Kind.ERASED if data is None else Kind.UPSERT,
                json=data,
                processor=self._processor,
                record_id=record_id,
                event_type=event_type,
            )
            layers = [layer]
        self.rows[id], self.shown[id], self._lent_to[id] = MergedRow(layers, False), data, row[-1]
        return str(id)

    def _layer(self, stored: list[Any], data: str | None, record_id: str) -> Layer:
        rank, kind, json, event_type, covered = stored
        return Layer(
            rank=Rank.load(*rank),
            kind=Kind(kind),
            json=data if json is True else json,
            processor=self._processor,
            record_id=record_id,
            event_type=event_type,
            covered=covered,
        )

    def _stored(self, id: str, lent_to: str | None) -> tuple[Any, ...]:
        layers, data, more = self.rows[id].layers, self._changed[id], None
        if len(layers) > 1:
            more = pack(exact_json.dumps([_stored_layer(layer, data) for layer in layers]))
        newest = layers[0]
        version, capture_id, position, part = newest.rank
        return (
            self._processor,
            id,
            version and version.stored,
            capture_id,
            position,
            part,
            not newest.record_id,
            pack(data),
            newest.kind is Kind.DELETE,
            newest.event_type,
            more,
            lent_to,
        )


def insert_first_records(
    transaction: Transaction,
    processor: str,
    new: Iterable[tuple[str, Rank, bool, str | None, str | None]],
    lent_to: Mapping[str, str],
) -> None:
    """For ids that have no record. Each comes with its rank, anonymity, data and event type."""
    rows = (
        (
            processor,
            id,
            *rank.stored,
            anonymous,
            pack(data),
            False,
            event_type,
            None,
            lent_to.get(id),
        )
        for id, rank, anonymous, data, event_type in new
    )
    transaction.load(records, rows)


def _stored_layer(layer: Layer, data: str | None) -> tuple[object, ...]:
    """`true` stands for JSON that is the record's data, so that it is not stored twice."""
    json = True if data and layer.json == data else layer.json
    return layer.rank.stored, layer.kind, json, layer.event_type, layer.covered
