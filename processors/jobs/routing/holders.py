"""Which record has a table's key, where that passes from one to another, as a login does.

One id's version says nothing of another's. So a new holder's output is ranked just above what the
last one has left, and so are its later outputs. But ids may also be events about one row, whose
versions do compare. It therefore takes `on_key_change = "move"`, or a read that has listed the id
since the last holder was deleted.

The same goes for a row that another processor's record adds to, as a badge does to its holder's.
"""

from msgspec.structs import replace

from processors.destinations.sql import SqlDestination
from processors.jobs.context import Commit, RankedOutput
from processors.jobs.routing.planned import PlannedDelivery
from processors.pipeline.delete_keys import key_includes_id
from processors.rank import Rank, above, is_own, just_above
from processors.state.merging import Kind, Layer
from processors.state.table_state import TableState


class Holders:
    def __init__(self, commit: Commit, state: TableState, table: SqlDestination) -> None:
        self._commit = commit
        self._state = state
        self._processor = commit.processor
        self.moves = table.on_key_change == "move"
        self._may_pass = self.moves or not key_includes_id(table, commit.pipeline.settings)
        self.is_unsaid = self._may_pass and table.on_key_change is None

    def rank(self, plan: PlannedDelivery, layer: Layer, old: Layer | None = None) -> None:
        """Raises a record's newest output where it takes or keeps its key.

        `old` is the layer that the same output gave in an earlier run.
        """
        ranked, layers = plan.ranked, self._state.rows[plan.key].layers
        if ranked.restates and layers[1:]:
            self._restore(plan, layer)
        beside = [one for one in layers if _is_another_processors_thing(one, layer)]
        if not (layer.record_id and (beside or (self._may_pass and ranked.is_newest))):
            return
        if old and not is_own(old.rank.version) and not ranked.version_changed:
            raise_above(layer, old)
        if ranked.repeats or not ranked.is_newest:
            return
        if (last := self.last(plan)) and self._gives_way(last, ranked, layer):
            raise_above(layer, last)
        # Otherwise its ids may be events about the row, with the same counter as the others'.
        ends_row = plan.action == "delete" and not self._may_pass
        for other in beside if ends_row or self.moves else ():
            are_times = is_timed(other.rank) and is_timed(layer.rank)
            if other.rank.arrival < layer.rank.arrival and (ends_row or not are_times):
                raise_above(layer, other)

    def is_displaced(self, plan: PlannedDelivery) -> bool:
        """Whether it is a late output or a delete, and another record has had its key since."""
        is_current = plan.ranked.is_newest and plan.action != "delete"
        return self.moves and not is_current and is_anothers(self.last(plan), plan.ranked)

    def cut_off(self, key: str, layer: Layer) -> Layer | None:
        """If another record has written its row: a delete for whichever of the two ranks lower.

        It clears the columns that only that one has set, and says whose turn it is next.
        """
        if not (self.moves and layer.kind is Kind.UPSERT):
            return None
        for other in self.own_layers(key):
            if other.has_values and other.record_id not in ("", layer.record_id):
                loser = other if layer.outranks(other) else layer
                now = self._commit.transaction.now
                return replace(loser, kind=Kind.DELETE, json=None, parsed=None, added_at=now)
        return None

    def last_but_one(self, key: str) -> str | None:
        """The id of the record that had the key before its holder."""
        own = self.own_layers(key)
        return own[-1].record_id if own[1:] and own[-1].kind is Kind.DELETE else None

    def own_layers(self, key: str) -> list[Layer]:
        return [one for one in self._state.rows[key].layers if one.processor == self._processor]

    def last(self, plan: PlannedDelivery) -> Layer | None:
        return self._state.rows[plan.key].newest_of(self._processor)

    def _restore(self, plan: PlannedDelivery, layer: Layer) -> None:
        """Once a row is back after another processor's delete, a later read fills it again."""
        row, ranked = self._state.rows[plan.key], plan.ranked
        if plan.action != "upsert" or ranked.repeats or not ranked.is_newest or row.deleted:
            return
        for other in row.layers:
            is_theirs = other.kind is Kind.DELETE and other.processor != self._processor
            if is_theirs and other.rank.arrival < layer.rank.arrival:
                raise_above(layer, other)

    def _gives_way(self, last: Layer, ranked: RankedOutput, layer: Layer) -> bool:
        if last.record_id == layer.record_id:
            is_merged = self.moves and ranked.joined  # and so of the present, however late
            return not is_own(last.rank.version) or bool(is_merged and last.json != layer.json)
        if not (last.record_id and layer.kind is Kind.UPSERT):
            return False
        came_first = last.rank.arrival < layer.rank.arrival
        if last.kind is Kind.UPSERT:
            return self.moves and came_first and not is_timed(last.rank)
        return self.moves or (ranked.restates and came_first)


def raise_above(layer: Layer, other: Layer | None) -> None:
    if other and other.rank.newer_than(layer.rank):
        layer.rank = layer.rank._replace(version=above([other.rank.version, layer.rank.version]))
    if other and other.rank.newer_than(layer.rank):  # it was raised as far, and came later
        layer.rank = layer.rank._replace(version=just_above(layer.rank.version))


def _is_another_processors_thing(other: Layer, layer: Layer) -> bool:
    return other.processor != layer.processor and other.record_id not in ("", layer.record_id)


def is_anothers(layer: Layer | None, ranked: RankedOutput) -> bool:
    output = ranked.output
    return bool(layer and layer.record_id not in ("", output.id) and not output.anonymous)


def is_timed(rank: Rank) -> bool:
    return bool(rank.version and not rank.version.is_counter)
