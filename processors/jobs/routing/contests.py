"""Finds the outputs that must wait until a table's `on_key_change` is set.

Say ids 1 and 2 both write the key "ada". If they are two people, the row is the later one's alone.
If they are two events about one person, their versions compare and their fields merge. Where that
makes a difference, and the ids behave like things, the output is a dead letter.
"""

from collections import defaultdict
from functools import cached_property

from sqlalchemy import bindparam, exists, func, select

from capture.tables import pulled_among
from forebay import exact_json
from forebay.bulk import unindexed
from processors.destinations.sql.names import name_digest
from processors.jobs.context import RankedOutput
from processors.jobs.routing.holders import is_anothers, is_timed
from processors.jobs.routing.planned import PlannedDelivery
from processors.jobs.routing.table import TableRouter
from processors.rank import is_own
from processors.state.merging import Kind, Layer
from processors.tables import Outcome, entries, left_rows

_ANY_LEFT = select(exists().where(left_rows.c.target == bindparam("target")))
# Where an output has no version, its capture stands in.
_VERSIONS = select(func.coalesce(entries.c.version, entries.c.capture_id)).where(
    entries.c.record_id == bindparam("id"),
    unindexed(entries.c.processor) == bindparam("by"),
    unindexed(entries.c.outcome) == Outcome.ROUTED,
)
_VERSIONS = _VERSIONS.distinct().limit(2)
CONTESTED = (
    "Another record has its key, or has had it. If keys pass from one record to another, set "
    'on_key_change = "move". If the ids are of events about one row, set "keep". Then retry.'
)


class Contests:
    def __init__(self, router: TableRouter) -> None:
        self._commit, self._state, self._holders = router.commit, router.state, router.holders
        self._processor = router.processor
        self._may_delete = self._commit.pipeline.may_delete or router.table.unmatched == "delete"

    def is_contested(self, plan: PlannedDelivery) -> bool:
        """Whether another id has had its key, and it matters what `on_key_change` would say."""
        ranked = plan.ranked
        if not (self._holders.is_unsaid and ranked.is_newest):
            return False
        last = self._holders.last(plan)
        if not (last and is_anothers(last, ranked)) or last.rank.arrival > ranked.rank.arrival:
            return False
        if plan.action == "delete":
            would_go = last.kind is Kind.UPSERT and not _is_behind(ranked, last)
            return would_go and not ranked.repeats and self._has_been_live(ranked)
        return self._would_inherit(plan, last) or self._is_kept_behind(ranked, last)

    def _has_been_live(self, delete: RankedOutput) -> bool:
        """Then its id is a thing's, and the row that it names has passed to another."""
        id = delete.output.id
        record = self._commit.records.fetch([id])[id]
        was_live = record and not record.deleted and record.capture_id < delete.rank.capture_id
        if was_live or len(self._versions_in_commit[id]) > 1:
            return True
        return bool(delete.earlier) and len(self._versions_of(id)) > 1

    def _would_inherit(self, plan: PlannedDelivery, last: Layer) -> bool:
        """Values from an id that is plainly a thing's.

        No event's id is in a list, has two versions or rows, or both writes a row and deletes it.
        """
        if last.kind is Kind.DELETE or not self._leaves_values(plan, last):
            return False
        is_listed = plan.ranked.restates and not plan.ranked.repeats
        if last.kind is Kind.MARK or is_listed or self._has_another_row(last.record_id):
            return True
        was_listed = pulled_among(self._commit.transaction, [last.rank.capture_id], "state")
        return bool(was_listed) or len(self._versions_of(last.record_id)) > 1

    def _leaves_values(self, plan: PlannedDelivery, last: Layer) -> bool:
        given = set(map(name_digest, exact_json.loads(plan.payload or "{}")))
        return any(
            value is not None or one.kind is Kind.ERASED
            for one in self._holders.own_layers(plan.key)
            if one.has_values and one.record_id == last.record_id
            for name, value in one.fields.items()
            if name_digest(name) not in given
        )

    def _is_kept_behind(self, ranked: RankedOutput, last: Layer) -> bool:
        """By the higher version of an id that has left its key, or with a counter may yet."""
        if not _is_behind(ranked, last):
            return False
        id, has_left = last.record_id, last.kind is not Kind.UPSERT
        if is_timed(ranked.rank):
            return has_left and not ranked.restates and len(self._versions_of(id)) > 1
        if has_left:
            return not ranked.restates
        # That id's delete would leave it without a row.
        if self._may_delete or self._has_another_row(id):
            return True
        versions = self._versions_of(id)
        # An event has one version, and no webhook is so late that the next has been pruned.
        return len(versions) > 1 or not (versions or ranked.restates)

    def _versions_of(self, id: str) -> set[str]:
        stored = self._commit.transaction.run(_VERSIONS, id=id, by=self._processor).scalars()
        return self._versions_in_commit[id].union(stored)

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

    @cached_property
    def _versions_in_commit(self) -> dict[str, set[str]]:
        """By id. Their entries may have yet to be written."""
        found = defaultdict(set)
        for job, _ in self._commit.outputs:
            for result in job.results:
                version = result.version
                for output in result.outputs:
                    found[output.id].add(version.stored if version else job.capture.id)
        return found


def _is_behind(ranked: RankedOutput, last: Layer) -> bool:
    return is_own(ranked.rank.version) and last.rank.newer_than(ranked.rank)
