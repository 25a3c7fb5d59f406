"""Which record has a table's key, where that passes from one to another, as a login does.

One id's version says nothing of another's. So a new holder's output is ranked just above what the
last one has left, and so are its later outputs. But ids may also be events about one row, whose
versions do compare. It therefore takes `on_key_change = "move"`, or a read that has listed the id
since the last holder was deleted.
"""

from collections import defaultdict
from functools import cached_property

from msgspec.structs import replace
from sqlalchemy import bindparam, exists, select

from forebay import exact_json
from forebay.bulk import unindexed
from processors.destinations.sql import SqlDestination
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit, RankedOutput
from processors.jobs.routing.planned import PlannedDelivery
from processors.pipeline.delete_keys import key_includes_id
from processors.rank import Rank, above, is_own, just_above
from processors.state.merging import Kind, Layer
from processors.state.table_state import TableState
from processors.tables import entries, left_rows

_ANY_LEFT = select(exists().where(left_rows.c.target == bindparam("target")))
_VERSIONS = select(entries.c.version).where(
    entries.c.record_id == bindparam("id"), unindexed(entries.c.processor) == bindparam("by")
)
_VERSIONS = _VERSIONS.distinct().limit(2)
_WITH_VALUES = (Kind.UPSERT, Kind.ERASED)  # in the table, whether or not they are still known
CONTESTED = (
    "Another record has had its key, at a higher version or with values that this one would "
    'inherit. If keys pass from one record to another, set on_key_change = "move". If the ids are '
    'of events about one row, set "keep". Then retry.'
)


class Holders:
    def __init__(self, commit: Commit, state: TableState, table: SqlDestination) -> None:
        self._commit = commit
        self._state = state
        self._processor = commit.processor
        self.moves = table.on_key_change == "move"
        self._may_pass = self.moves or not key_includes_id(table, commit.pipeline.settings)
        self.is_unsaid = self._may_pass and table.on_key_change is None
        self._may_delete = commit.pipeline.may_delete or table.unmatched == "delete"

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
        """Whether another id has had its key, and it matters what `on_key_change` would say."""
        ranked = plan.ranked
        if not (self.is_unsaid and ranked.is_newest and plan.action == "upsert"):
            return False
        last = self._last(plan)
        if not (last and _is_anothers(last, ranked)) or last.rank.arrival > ranked.rank.arrival:
            return False
        return self._would_inherit(plan, last) or self._is_kept_behind(ranked, last)

    def _would_inherit(self, plan: PlannedDelivery, last: Layer) -> bool:
        """Values from an id that is plainly a thing's.

        No event's id is in a list, writes two rows, or both writes a row and deletes it.
        """
        if last.kind is Kind.DELETE or not (
            last.kind is Kind.MARK or plan.ranked.restates or self._has_another_row(last.record_id)
        ):
            return False
        given = set(map(name_digest, exact_json.loads(plan.payload or "{}")))
        return any(
            value is not None or one.kind is Kind.ERASED
            for one in self._own_layers(plan.key)
            if one.kind in _WITH_VALUES and one.record_id == last.record_id
            for name, value in one.fields.items()
            if name_digest(name) not in given
        )

    def _is_kept_behind(self, ranked: RankedOutput, last: Layer) -> bool:
        """By the higher counter of an id that has left its key, or may yet."""
        rank = ranked.rank
        if not is_own(rank.version) or _is_time(rank) or not last.rank.newer_than(rank):
            return False
        if last.kind is not Kind.UPSERT:
            return not ranked.restates
        id = last.record_id
        # That id's delete would leave it without a row.
        if self._may_delete or self._has_another_row(id):
            return True
        stored = self._commit.transaction.run(_VERSIONS, id=id, by=self._processor).scalars()
        versions = self._versions_in_commit[id].union(stored)
        # An event has one version, and no webhook is so late that the next has been pruned.
        return len(versions) > 1 or not (versions or ranked.restates)

    def _has_another_row(self, id: str) -> bool:
        """It can have only if it has left one, before or in this commit."""
        if id not in self._state.rows:
            if not self.has_left_rows:
                return False
            self._state.load((), [id])
        return len(self._state.written_by(self._processor, id)) > 1

    @cached_property
    def has_left_rows(self) -> bool:
        return bool(self._commit.transaction.run(_ANY_LEFT, target=self._state.target).scalar())

    def cut_off(self, key: str, layer: Layer) -> Layer | None:
        """If another record has written its row: a delete for whichever of the two ranks lower.

        It clears the columns that only that one has set, and says whose turn it is next.
        """
        if not (self.moves and layer.kind is Kind.UPSERT):
            return None
        for other in self._own_layers(key):
            if other.kind in _WITH_VALUES and other.record_id not in ("", layer.record_id):
                loser = other if layer.outranks(other) else layer
                now = self._commit.transaction.now
                return replace(loser, kind=Kind.DELETE, json=None, parsed=None, added_at=now)
        return None

    def last_but_one(self, key: str) -> str | None:
        """The id of the record that had the key before its holder."""
        own = self._own_layers(key)
        return own[-1].record_id if own[1:] and own[-1].kind is Kind.DELETE else None

    @cached_property
    def _versions_in_commit(self) -> dict[str, set[str | None]]:
        """By id. Their entries may have yet to be written."""
        found = defaultdict(set)
        for _, outputs in self._commit.outputs:
            for one in outputs:
                found[one.output.id].add(one.rank.stored[0])
        return found

    def _own_layers(self, key: str) -> list[Layer]:
        return [one for one in self._state.rows[key].layers if one.processor == self._processor]

    def _last(self, plan: PlannedDelivery) -> Layer | None:
        return self._state.rows[plan.key].newest_of(self._processor)

    def _gives_way(self, last: Layer, ranked: RankedOutput, layer: Layer) -> bool:
        if last.record_id == layer.record_id:
            is_merged = self.moves and ranked.joined  # and so of the present, however late
            return not is_own(last.rank.version) or bool(is_merged and last.json != layer.json)
        if not (last.record_id and layer.kind is Kind.UPSERT):
            return False
        came_first = last.rank.arrival < layer.rank.arrival
        if last.kind is Kind.UPSERT:
            return self.moves and came_first and not _is_time(last.rank)
        return self.moves or (ranked.restates and came_first)


def raise_above(layer: Layer, other: Layer | None) -> None:
    if other and other.rank.newer_than(layer.rank):
        layer.rank = layer.rank._replace(version=above([other.rank.version, layer.rank.version]))
    if other and other.rank.newer_than(layer.rank):  # it was raised as far, and came later
        layer.rank = layer.rank._replace(version=just_above(layer.rank.version))


def _is_anothers(layer: Layer | None, ranked: RankedOutput) -> bool:
    output = ranked.output
    return bool(layer and layer.record_id not in ("", output.id) and not output.anonymous)


def _is_time(rank: Rank) -> bool:
    return bool(rank.version and not rank.version.is_counter)
