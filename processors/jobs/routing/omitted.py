"""Clears a column whose field a listed thing no longer has, where no map would give it null.

Many APIs leave out a field that is empty. But a list may also lack a field that only webhooks
have, or that the sender has just dropped. So `note_stale_columns` says which fields count.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from processors.destinations.sql import SqlDestination
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit, EqualItem
from processors.jobs.routing.planned import PlannedDelivery
from processors.state.merging import Fields, Kind, Layer, MergedRow
from processors.state.table_state import TableState


class OmittedFields:
    def __init__(self, commit: Commit, table: SqlDestination, target: str) -> None:
        self._commit = commit
        self._target = target
        self._applies = table.map is None
        # The state keeps these lines in a field of their own, which the records lack.
        self._nested = {one.source for one in table.children if "." in one.source}

    def keys_to_clear(self, keyed: Iterable[tuple[str | None, EqualItem]]) -> set[str]:
        """The keys whose row or record still has a value that their item lacks."""
        if not (self._applies and self._commit.clearable):
            return set()
        lacking = {key: item for key, item in keyed if key and self._may_lack(item)}
        rows = TableState(self._commit.transaction, self._target).load(lacking).rows
        records = self._commit.records.load(one.output.id for one in lacking.values()).rows
        return {
            key
            for key, item in lacking.items()
            for row in (rows[key], records[item.output.id])
            if row.layers and any(self._lost(item.capture_id, row.layers[0], row))
        }

    def clear(
        self, plan: PlannedDelivery, layer: Layer, row: MergedRow, old: Layer | None = None
    ) -> PlannedDelivery:
        """Adds the nulls to the layer. `old` is the one that it gave in an earlier run."""
        page = layer.rank.capture_id
        if not (self._applies and page in self._commit.clearable):
            return plan
        if layer.kind is not Kind.UPSERT or not layer.record_id:
            return plan
        # A rerun no longer finds the values that it has cleared.
        before = old.fields if old and old.kind is Kind.UPSERT else {}
        gone = {name for name, value in before.items() if value == self._emptied(name)}
        gone.update(self._lost(page, layer, row))
        # Its record may have given a value under another key.
        record = self._commit.records.rows[layer.record_id]
        is_newest = plan.ranked.is_newest and record.layers
        elsewhere = dict.fromkeys(self._lost(page, record.layers[0], record) if is_newest else ())
        given = set(map(name_digest, layer.fields)) if gone else ()
        lacking = sorted(name for name in gone if name_digest(name) not in given)
        nulls = {name: self._emptied(name) for name in lacking}
        had_any = (nulls or elsewhere) and self._clear_in_record(layer, elsewhere | nulls)
        if not nulls:
            return plan
        layer.set_fields(layer.fields | nulls)
        if had_any and plan.ranked.redundant == "equal":
            self._commit.effects[page]["changed"] += 1
        return replace(plan, payload=layer.json)

    def _may_lack(self, item: EqualItem) -> bool:
        clearable, data = self._commit.clearable.get(item.capture_id), item.output.data
        if not (clearable and (item.has_older or self._nested) and isinstance(data, dict)):
            return False
        return not clearable <= set(map(name_digest, data))

    def _lost(self, page: str, item: Layer, row: MergedRow) -> Iterator[str]:
        """Its list's fields that it lacks, and that an older output of its record has filled."""
        if not any(one.fields.keys() - item.fields for one in row.layers):
            return
        for name, by in row.setters().items():
            if name in item.fields or name_digest(name) not in self._commit.clearable[page]:
                continue
            is_its_own = (by.processor, by.record_id) == (item.processor, item.record_id)
            is_filled = by.fields.get(name) not in (None, self._emptied(name))
            if is_its_own and is_filled and item.outranks(by):
                yield name

    def _emptied(self, name: str) -> list[object] | None:
        return [] if name in self._nested else None

    def _clear_in_record(self, item: Layer, nulls: Fields) -> bool:
        """Or a table that is built from the records would get the old values. False if none."""
        records, had_any = self._commit.records.load([item.record_id]), False
        for one in records.rows[item.record_id].layers[1:]:
            is_older = one.kind is Kind.UPSERT and item.rank.newer_than(one.rank)
            if is_older and any(one.fields.get(name) is not None for name in nulls):
                had_any = True
                one.set_fields({k: nulls.get(k, value) for k, value in one.fields.items()})
                records.update(item.record_id)
        return had_any
