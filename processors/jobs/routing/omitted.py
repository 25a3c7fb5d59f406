"""Clears a column whose field a listed thing no longer has, where no map would give it null.

Many APIs leave out a field that is empty. But a list may also lack a field that only webhooks
have, or that the sender has just dropped. So it counts only if another item of the page has it,
or if `note_stale_columns` has found that the last few have emptied it.
"""

from collections.abc import Collection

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
        output, records = item.output, self._commit.records
        if not (self._applies and (lacking := self._lacking(item.capture_id, output.data))):
            return False
        _, *older = records.load([output.id]).rows[output.id].layers
        return any(one.fields.get(name) is not None for one in older for name in lacking)

    def clear(
        self, plan: PlannedDelivery, layer: Layer, row: MergedRow, old: Layer | None = None
    ) -> PlannedDelivery:
        """Adds the nulls to the layer. `old` is the one that it gave in an earlier run."""
        if not (self._applies and layer.kind is Kind.UPSERT and layer.record_id):
            return plan
        if layer.rank.capture_id not in self._commit.listed_fields:
            return plan
        # A rerun may no longer have the page's other items, so what it had cleared stays so.
        before = old.fields if old and old.kind is Kind.UPSERT else {}
        gone = {name for name, value in before.items() if value is None}
        if lacking := self._lacking(layer.rank.capture_id, plan.ranked.output.data):
            gone.update(
                name
                for name, by in row.setters().items()
                if name in lacking and by.fields.get(name) is not None
                if (by.processor, by.record_id) == (layer.processor, layer.record_id)
                if layer.outranks(by)
            )
        given = set(map(name_digest, layer.fields)) if gone else ()
        if not (nulls := {name: None for name in sorted(gone) if name_digest(name) not in given}):
            return plan
        layer.set_fields(layer.fields | nulls)
        self._clear_in_record(layer, nulls)
        return replace(plan, payload=layer.json)

    def _clear_in_record(self, item: Layer, nulls: Fields) -> None:
        """Or a table that is built from the records would get the old values."""
        records = self._commit.records.load([item.record_id])
        for one in records.rows[item.record_id].layers[1:]:
            is_older = one.kind is Kind.UPSERT and item.rank.newer_than(one.rank)
            if is_older and not nulls.keys().isdisjoint(one.fields):
                one.set_fields({k: nulls.get(k, value) for k, value in one.fields.items()})
                records.update(item.record_id)

    def _lacking(self, page: str, item: object) -> Collection[str]:
        listed = self._commit.listed_fields.get(page)
        if not (listed and isinstance(item, dict)):
            return ()
        return listed - item.keys() - self._holders
