"""Compares a processor's records with what the latest complete read of a pull listed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, select, true

from forebay import exact_json
from forebay.bulk import unindexed
from forebay.clock import first_id_at
from forebay.database import Transaction
from forebay.errors import DataError
from processors.expressions import Origin, Scope
from processors.pipeline.paging import compile_covers
from processors.plan import Plan
from processors.pulls.caps import Caps
from processors.pulls.passes import pages_of_run
from processors.state.sightings import listed_by, unchanged_since
from processors.tables import (
    Doubt,
    JobState,
    Outcome,
    comparisons,
    entries,
    jobs,
    pulls,
    records,
    sightings,
)

_IDS_AT_ONCE = 250_000
_LOOKED_UP_AT_ONCE = 1000

_DONE = select(jobs.c.capture_id).where(
    jobs.c.processor == bindparam("by"), jobs.c.state == JobState.DONE
)
_FAILED = select(func.count()).where(
    entries.c.processor == bindparam("by"), entries.c.outcome.in_((Outcome.DEAD, Outcome.DISCARDED))
)
_NAMELESS = _FAILED.where(unindexed(entries.c.record_id).is_(None))
_FILTERED = select(entries.c.record_id).where(
    entries.c.processor == bindparam("by"),
    unindexed(entries.c.outcome) == Outcome.FILTERED,
    unindexed(entries.c.reason).is_(None),
)
_UNFINISHED = select(entries.c.record_id).where(
    unindexed(entries.c.processor) == bindparam("by"),
    unindexed(entries.c.outcome).in_((Outcome.DEAD, Outcome.WAITING)),
)
_MINE = records.c.processor == bindparam("by")
_LIVE = select(records.c.id, records.c.capture_id).where(
    _MINE, records.c.id > bindparam("after"), ~records.c.deleted, ~records.c.anonymous
)
_LIVE = _LIVE.order_by(records.c.id).limit(_IDS_AT_ONCE)
_DATA = select(records.c.id, records.c.data).where(_MINE)


@dataclass
class Comparison:
    feeds: bool  # false if the pull's items are all for other processors
    failed: bool = False  # an item failed without showing its id
    listed: int = 0  # the live records that the read had
    cap: Doubt | None = None  # set if a limit of the API may have cut others off
    whole: bool = False  # the config says that the list always is
    ends: str | None = None  # as JSON, by which the next read judges that
    written: set[str] = field(default_factory=set)  # those that it lacked, and that are newer
    # The live records that no pull has now, and nothing has written since, with their captures.
    absent: dict[str, str] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)  # those of them that this list has had
    covered: set[str] = field(default_factory=set)  # those that it should have
    unlisted: set[str] = field(default_factory=set)  # those that no list has ever had
    filtered: set[str] = field(default_factory=set)  # those that it has, but as `when` drops them


class Comparer:
    def __init__(self, transaction: Transaction, plan: Plan, pull: Any, processor: str) -> None:
        """`pull` is the pull's row."""
        self._transaction = transaction
        self._pull = pull
        self._processor = processor
        self._settings = settings = plan.pulls[pull.name]
        self._has_transform = bool(plan.processors[processor].transform)
        self._has_filter = plan.processors[processor].when is not None
        self.read_from = first_id_at(pull.started_at)
        stored = transaction.run(select(comparisons).filter_by(processor=processor))
        self.earlier = {row.pull: row for row in stored}
        # One that has not been compared yet may still prove to have this processor's records.
        self.other_pulls = [
            name
            for name, other in plan.pulls.items()
            if other.deletes and other.source == settings.source and name != pull.name
            if name not in self.earlier or self.earlier[name].feeds
        ]

    def is_due(self) -> bool:
        """Whether this read is still to be compared."""
        last = self.earlier.get(self._pull.name)
        return not last or bool(last.read_from != self.read_from)

    def has_finished(self) -> bool:
        """Whether the processor has done all the read's pages."""
        return bool(len(self._of_pages(_DONE, jobs.c.capture_id)) >= self._pull.pages)

    def compare(self) -> Comparison:
        found = Comparison(self._feeds())
        after = ""
        while found.feeds and (
            live := dict(self._transaction.run(_LIVE, by=self._processor, after=after).all())
        ):
            after = next(reversed(live))
            self._compare_some(live, found)
        found.whole, last = self._settings.total is False, self.earlier.get(self._pull.name)
        ends = last.ends if last else None
        caps = Caps(self._transaction, self._processor, self._pull, ends, whole=found.whole)
        found.ends = exact_json.dumps(caps.ends)
        if found.absent:
            found.cap = caps.doubt(found.lost)
            # A transform may give other ids than the record's own.
            query = _FAILED if self._has_transform else _NAMELESS
            found.failed = any(count for (count,) in self._of_pages(query, entries.c.capture_id))
        return found

    def _compare_some(self, live: dict[str, str], found: Comparison) -> None:
        absent = self._without(set(live), self._pull.name, self.read_from)
        if filtered := self._filtered.intersection(live):
            found.filtered |= self._without(
                filtered, self._pull.name, self.read_from, given_only=True
            )
            absent |= found.filtered & filtered
        listed = live.keys() - absent
        found.listed += len(listed)
        found.written.update(id for id in absent if live[id] > self.read_from)
        absent -= found.written
        for ids in unchanged_since(self._transaction, self._processor, self.read_from):
            if not absent:
                return
            absent.difference_update(ids)
        for name in self.other_pulls:
            last = self.earlier.get(name)
            absent = self._without(absent, name, last.read_from if last else "")
        found.absent |= {id: live[id] for id in absent}
        unlisted = absent
        for name, since in self._readers():
            unlisted = self._without(unlisted, name, since, given_only=True)
        found.lost |= {id: live[id] for id in absent - unlisted - found.filtered}
        covers = self._settings.covers
        if isinstance(covers, str):
            covered = set(self._covered(absent))
            if absent - covered and not (covered or found.covered):
                self._refuse_useless_covers(listed)
            # An event that is dead or waiting may say that its record is no longer covered.
            by = self._processor
            behind = self._transaction.lookup(_UNFINISHED, entries.c.record_id, covered, by=by)
            found.covered |= covered.difference(id for (id,) in behind)
        else:
            found.covered |= absent if covers else absent - unlisted
        if covers is None:
            for name in self.other_pulls:
                unlisted = self._without(unlisted, name, "", given_only=True)
            found.unlisted |= unlisted

    @cached_property
    def _filtered(self) -> set[str]:
        rows = self._of_pages(_FILTERED, entries.c.capture_id) if self._has_filter else ()
        return {id for (id,) in rows}

    def _refuse_useless_covers(self, listed: set[str]) -> None:
        if listed and not any(self._covered(set(islice(listed, _LOOKED_UP_AT_ONCE)))):
            raise DataError(
                f"pulls.{self._pull.name}.covers holds for none of the listed records of "
                f"{self._processor}, so it would delete nothing. It reads the mapped output."
            )

    def _readers(self) -> Iterator[tuple[str, str]]:
        """The pulls that read this list or once did, each with the id from which on it has."""
        yield self._pull.name, ""
        same = select(pulls.c.name, pulls.c.list_from).filter_by(list=self._pull.list or "")
        yield from self._transaction.run(same.where(pulls.c.name != self._pull.name))

    def _feeds(self) -> bool:
        for name, since in self._readers():
            if any(ids for ids, _ in self._pages_of(name, since)):
                return True
        last = self.earlier.get(self._pull.name)
        return not self._pull._mapping["items"] and (not last or last.feeds)

    def _without(
        self, ids: set[str], pull: str, since: str, *, given_only: bool = False
    ) -> set[str]:
        """An item that was filtered or failed counts as listed, though it gave nothing."""
        left = set(ids)
        for given, others in self._pages_of(pull, since) if left else ():
            left.difference_update(given, () if given_only else others)
            if not left:
                break
        return left

    def _pages_of(self, pull: str, since: str) -> Iterator[tuple[list[str], list[str]]]:
        chosen: ColumnElement[bool] = sightings.c.capture_id >= since if since else true()
        return listed_by(self._transaction, self._processor, pull, chosen)

    def _covered(self, ids: set[str]) -> Iterator[str]:
        """Those for whose output `covers` holds."""
        holds, ordered = compile_covers(self._pull.name, self._settings), sorted(ids)
        for at in range(0, len(ordered), _LOOKED_UP_AT_ONCE):
            some = ordered[at : at + _LOOKED_UP_AT_ONCE]
            for id, data in self._transaction.lookup(_DATA, records.c.id, some, by=self._processor):
                output = exact_json.loads(data or "null")
                try:
                    if (
                        holds
                        and output is not None
                        and holds(output, Scope(Origin.blank(), output))
                    ):
                        yield id
                except DataError as error:
                    raise DataError(f"pulls.{self._pull.name}.{error}") from None

    def _of_pages(self, query: Any, column: Any) -> Any:
        ids = pages_of_run(self._transaction, self._pull.name, self._pull.started_at)
        return self._transaction.lookup(query, column, ids, by=self._processor)
