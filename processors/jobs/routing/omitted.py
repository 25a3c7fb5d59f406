"""Clears a column whose field a listed thing no longer has, where no map would give it null.

Many APIs leave out a field that is empty. But a list may also lack a field that only webhooks
have, or that the sender has just dropped. So `note_stale_columns` says which fields count.
"""

from msgspec.structs import replace

from processors.destinations.sql import SqlDestination
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit, EqualItem
from processors.jobs.routing.planned import PlannedDelivery
from processors.state.merging import Fields, Kind, Layer, MergedRow


class OmittedFields:
    def __init__(self, commit: Commit, table: SqlDestination) -> None:
        self._commit = commit
        # The state keeps nested lines in a field of their own, which a null here would not reach.
        self._holders = {one.source.split(".")[0] for one in table.children if "." in one.source}
        settings = commit.pipeline.settings
        is_shaped = settings.transform or settings.map is not None or table.map is not None
        self._applies = not (is_shaped or settings.partial)

    def may_clear(self, item: EqualItem) -> bool:
        """Whether an older output of its record has a value that its row may thus lose."""
        page, id, data = item.capture_id, item.output.id, item.output.data
        clearable = self._commit.clearable.get(page) if self._applies else None
        if not (clearable and isinstance(data, dict)) or clearable <= set(map(name_digest, data)):
            return False
        _, *older = self._commit.records.load([id]).rows[id].layers
        names = (name for one in older for name, value in one.fields.items() if value is not None)
        return any(self._clears(page, data, name) for name in names)

    def clear(
        self, plan: PlannedDelivery, layer: Layer, row: MergedRow, old: Layer | None = None
    ) -> PlannedDelivery:
        """Adds the nulls to the layer. `old` is the one that it gave in an earlier run."""
        if not (self._applies and layer.kind is Kind.UPSERT and layer.record_id):
            return plan
        page, data = layer.rank.capture_id, plan.ranked.output.data
        if page not in self._commit.clearable or not isinstance(data, dict):
            return plan
        # A rerun no longer finds the values that it has cleared.
        before = old.fields if old and old.kind is Kind.UPSERT else {}
        gone = {name for name, value in before.items() if value is None}
        if any(one.fields.keys() - data.keys() for one in row.layers):
            gone.update(
                name
                for name, by in row.setters().items()
                if self._clears(page, data, name) and by.fields.get(name) is not None
                if (by.processor, by.record_id) == (layer.processor, layer.record_id)
                if layer.outranks(by)
            )
        given = set(map(name_digest, layer.fields)) if gone else ()
        if not (nulls := {name: None for name in sorted(gone) if name_digest(name) not in given}):
            return plan
        layer.set_fields(layer.fields | nulls)
        if self._clear_in_record(layer, nulls) and plan.ranked.redundant == "equal":
            self._commit.effects[page]["changed"] += 1
        return replace(plan, payload=layer.json)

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

    def _clears(self, page: str, item: Fields, name: str) -> bool:
        is_listed = name_digest(name) in self._commit.clearable[page]
        return is_listed and name not in item and name not in self._holders
