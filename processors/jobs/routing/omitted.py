"""Clears a column whose field a listed thing no longer has, where no map would give it null.

Many APIs leave out a field that is empty. But a list may also lack a field that only webhooks
have, or that the sender has just dropped. So it counts only if another item of the page has it.
"""

from collections.abc import Collection

from msgspec.structs import replace

from processors.destinations.sql import SqlDestination
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit, EqualItem
from processors.jobs.routing.planned import PlannedDelivery
from processors.state.merging import Kind, Layer, MergedRow


class OmittedFields:
    def __init__(self, commit: Commit, table: SqlDestination) -> None:
        self._commit = commit
        self._lists = {child.source.partition(".")[0] for child in table.children}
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
        if not (lacking := self._lacking(layer.rank.capture_id, plan.ranked.output.data)):
            return plan
        own = {
            name
            for name, by in row.setters().items()
            if (by.processor, by.record_id) == (layer.processor, layer.record_id)
            if by.fields.get(name) is not None and layer.outranks(by)
        }
        own.update(name for name, value in (old.fields if old else {}).items() if value is None)
        given = set(map(name_digest, layer.fields))
        if gone := sorted(one for one in own if one in lacking and name_digest(one) not in given):
            layer.set_fields(layer.fields | dict.fromkeys(gone))
            return replace(plan, payload=layer.json)
        return plan

    def _lacking(self, page: str, item: object) -> Collection[str]:
        listed = self._commit.listed_fields.get(page)
        if not (listed and isinstance(item, dict)) or len(item) == len(listed):
            return ()
        return listed - item.keys() - self._lists
