"""The merged rows of a destination's table, as the store keeps them: a stored row a layer.

A layer mostly holds what its record does. It then borrows the record's data in place of a copy,
and `Records.flush` has it written anew before that data changes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, case, literal_column, select

from forebay.compression import AGAINST_BASE, pack, unpack
from forebay.database import Transaction
from forebay.encrypted import readable
from processors.rank import Rank, load_version
from processors.state.merging import Kind, Layer, MergedRow
from processors.tables import layers, records

_OF_TARGET = layers.c.target == bindparam("target")
_LENT = select(readable(records.c.data)).where(
    records.c.processor == layers.c.processor, records.c.id == layers.c.key
)
_LAYERS = select(
    *layers.c["key", "version", "capture_id", "position", "part", "kind"],
    *layers.c["processor", "owner", "destination", "added_at", "data"],
    case((layers.c.borrows, _LENT.scalar_subquery())).label("lent"),
).where(_OF_TARGET)
_NEWEST = select(
    *layers.c["key", "version", "capture_id", "position", "processor", "kind", "data", "borrows"]
).where(_OF_TARGET, layers.c.slot == 0)
_OWNED = select(layers.c.key).where(_OF_TARGET, layers.c.owner != literal_column("''"))
_PAGE = select(layers.c.key).where(_OF_TARGET, layers.c.key > bindparam("after"))
_PAGE = _PAGE.order_by(layers.c.key).limit(bindparam("limit"))
_KINDS = {kind.value: kind for kind in Kind}


class TableState:
    """The rows that have been loaded. To change any, the caller must have locked the target."""

    def __init__(self, transaction: Transaction, target: str) -> None:
        self._transaction = transaction
        self.target = target
        self.rows: dict[str, MergedRow] = {}
        self._stored: set[str] = set()  # the keys that have layers in the store
        self._owned: dict[str, set[str]] = defaultdict(set)  # keys, by the id of a record
        self._changed: dict[str, None] = {}  # in order, which keeps an index's writes together

    def load(self, keys: Iterable[str], record_ids: Collection[str] = ()) -> "TableState":
        """These rows, and those that these records have written."""
        wanted = {*keys, *record_ids}
        wanted.update(key for (key,) in self._lookup(_OWNED, layers.c.owner, record_ids))
        found: dict[str, list[Layer]] = {key: [] for key in wanted if key not in self.rows}
        for stored in self._lookup(_LAYERS, layers.c.key, found):
            key, layer = stored[0], _layer(stored)
            found[key].append(layer)
            self._stored.add(key)
            if layer.record_id != key:
                self._owned[layer.record_id].add(key)
        for key, some in found.items():
            self.rows[key] = row = MergedRow(some, True)
            if len(some) > 1:
                row.sort()
        return self

    def load_page(self, after: str, limit: int) -> list[str]:
        """Loads the next rows in the order of their keys, and returns those. Start after ""."""
        page = self._transaction.run(_PAGE, target=self.target, after=after, limit=limit)
        keys = list(dict.fromkeys(page.scalars()))
        self.load(keys)
        return keys

    def newest_layers(self, keys: Collection[str]) -> dict[str, Any]:
        """As stored, by key, for a comparison that needs no merged row."""
        return {row[0]: row for row in self._lookup(_NEWEST, layers.c.key, keys)}

    def written_by(self, processor: str, record_id: str) -> list[str]:
        """The keys of the rows that this record was the last of its processor's to write."""
        return [
            key
            for key in sorted({record_id, *self._owned.get(record_id, ())})
            if (layer := self.rows[key].newest_of(processor)) and layer.record_id == record_id
        ]

    def missed_by(self, delete: Layer) -> list[str]:
        """The keys of the rows that a deleted record has written, and that never had its delete."""
        processor, rows = delete.processor, self.rows
        return [
            key
            for key in self.written_by(processor, delete.record_id)
            if (held := rows[key].newest_of(processor)) and held.kind is Kind.UPSERT
            if delete.rank.newer_than(held.rank) and not rows[key].is_gone
        ]

    def add(self, key: str, layer: Layer) -> None:
        self._changed[key] = None
        self.rows[key].add(layer)
        if layer.record_id != key:
            self._owned[layer.record_id].add(key)

    def change(self, key: str) -> MergedRow:
        """A row that `flush` is to write."""
        self._changed[key] = None
        return self.rows[key]

    def flush(self, lender: str = "", data: Mapping[str, str | None] | None = None) -> list[str]:
        """`data` is what the processor `lender` is about to store in its records, by id.

        Returns the ids of those whose data a layer now borrows.
        """
        changed = self._changed
        self._transaction.remove(layers.c.key, self._stored & changed.keys(), target=self.target)
        stored = ((key, *slot) for key in changed for slot in enumerate(self.rows[key].layers))
        borrowed = self.insert(stored, lender, data or {})
        self._stored.update(changed)
        changed.clear()
        return borrowed

    def insert(
        self, new: Iterable[tuple[str, int, Layer]], lender: str, data: Mapping[str, str | None]
    ) -> list[str]:
        """Stores layers, each with its key and slot, for rows that have none. See `flush`."""

        def rows() -> Iterator[tuple[Any, ...]]:
            for key, slot, layer in new:
                owner = None if layer.record_id == key else layer.record_id
                lent = data.get(key) if owner is None and layer.processor == lender else None
                if lent and layer.json == lent:
                    packed, borrows = None, True
                else:
                    packed = pack(layer.json, (lent or "").encode())
                    borrows = bool(packed and packed.startswith(AGAINST_BASE))
                if borrows:
                    borrowed.append(key)
                version, capture_id, position, part = layer.rank
                yield (
                    self.target,
                    key,
                    slot,
                    version and version.stored,
                    capture_id,
                    position,
                    part,
                    layer.kind,
                    layer.processor,
                    owner,
                    layer.destination,
                    layer.added_at,
                    packed,
                    borrows,
                )

        borrowed: list[str] = []
        self._transaction.load(layers, rows())
        return borrowed

    def _lookup(self, query: Any, column: Any, keys: Collection[str]) -> Sequence[Any]:
        return self._transaction.lookup(query, column, keys, target=self.target)


def _layer(stored: Sequence[Any]) -> Layer:
    (
        key,
        version,
        capture_id,
        position,
        part,
        kind,
        processor,
        owner,
        destination,
        added_at,
        data,
        lent,
    ) = stored
    return Layer(
        rank=Rank(load_version(version), capture_id, position, part),
        kind=_KINDS[kind],
        json=lent if data is None else unpack(data, (lent or "").encode()),
        processor=processor,
        record_id=key if owner is None else owner,
        destination=destination,
        added_at=added_at,
    )
