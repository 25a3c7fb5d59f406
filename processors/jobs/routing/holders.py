"""Which record has a table's key, where that passes from one to another, as a login does.

One id's version says nothing of another's. So a new holder's output is ranked just above what the
last one has left, and so are its later outputs. But ids may also be events about one row, whose
versions do compare. It therefore takes `on_key_change = "move"`, or a read that has listed the id
since the last holder was deleted.
"""

from processors.destinations.sql import SqlDestination
from processors.jobs.context import RankedOutput
from processors.jobs.routing.planned import PlannedDelivery
from processors.pipeline.delete_keys import key_includes_id
from processors.pipeline.pipeline import Pipeline
from processors.rank import Rank, above, is_own, may_be_time
from processors.state.merging import Kind, Layer
from processors.state.table_state import TableState

CONTESTED = (
    "Another record had its key at a higher version, and was deleted or has written another key. "
    'If keys pass from one record to another, set on_key_change = "move". If ids are those of '
    'events about one row, set "keep". Then retry.'
)


class Holders:
    def __init__(self, state: TableState, table: SqlDestination, pipeline: Pipeline) -> None:
        self._state = state
        self._processor = pipeline.name
        self.moves = table.on_key_change == "move"
        self._may_pass = self.moves or not key_includes_id(table, pipeline.settings)
        self.is_unsaid = self._may_pass and table.on_key_change is None

    def rank(self, plan: PlannedDelivery, layer: Layer, old: Layer | None = None) -> None:
        """Raises a record's newest output where it takes or keeps its key.

        `old` is the layer that the same output gave in an earlier run.
        """
        ranked = plan.ranked
        if not (self._may_pass and ranked.is_newest and layer.record_id):
            return
        if old and not is_own(old.rank.version) and not ranked.version_changed:
            raise_above(layer, old)
        last = self._last(plan)
        if last and not ranked.repeats and self._gives_way(last, ranked, layer):
            raise_above(layer, last)

    def is_displaced(self, plan: PlannedDelivery) -> bool:
        """Whether it is a late output or a delete, and another record has had its key since."""
        is_current = plan.ranked.is_newest and plan.action != "delete"
        return self.moves and not is_current and _is_anothers(self._last(plan), plan.ranked)

    def is_contested(self, plan: PlannedDelivery) -> bool:
        """Whether a counter puts it behind an id that has left its key, and it may not be late."""
        ranked, rank = plan.ranked, plan.ranked.rank
        if not (self.is_unsaid and ranked.is_newest and plan.action == "upsert"):
            return False
        last = self._last(plan)
        if not (last and _is_anothers(last, ranked) and is_own(rank.version)) or _is_time(rank):
            return False
        if last.rank.arrival > rank.arrival or not last.rank.newer_than(rank):
            return False
        if last.kind is not Kind.UPSERT:
            return not ranked.restates
        id = last.record_id
        return len(self._state.load((), [id]).written_by(self._processor, id)) > 1

    def _last(self, plan: PlannedDelivery) -> Layer | None:
        return self._state.rows[plan.key].newest_of(self._processor)

    def _gives_way(self, last: Layer, ranked: RankedOutput, layer: Layer) -> bool:
        if last.record_id == layer.record_id:
            return not is_own(last.rank.version)  # it was raised
        if not (last.record_id and layer.kind is Kind.UPSERT):
            return False
        came_first = last.rank.arrival < layer.rank.arrival
        if last.kind is Kind.UPSERT:
            return self.moves and came_first and not _is_time(last.rank)
        return self.moves or (ranked.restates and came_first)


def raise_above(layer: Layer, other: Layer) -> None:
    if other.rank.newer_than(layer.rank):
        layer.rank = layer.rank._replace(version=above([other.rank.version, layer.rank.version]))


def _is_anothers(layer: Layer | None, ranked: RankedOutput) -> bool:
    output = ranked.output
    return bool(layer and layer.record_id not in ("", output.id) and not output.anonymous)


def _is_time(rank: Rank) -> bool:
    return bool(rank.version and may_be_time(rank.version.parts[0]))
