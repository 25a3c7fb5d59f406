"""Decides what becomes of the ids that a complete read did not list.

Say an id moves from the list `open` to the list `shut`. When `open` misses it, it waits. The next
read of `shut` then has it, and its delete lapses. Had `shut` missed it too, it might have moved
back meanwhile. So it goes once `open` has missed it again, unless a read gave cause for doubt.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import bindparam, literal_column, select, update

from capture.messages import Page
from capture.pages import store_page
from forebay.clock import Ids
from forebay.database import Transaction
from processors.jobs.guards.not_found import are_too_many
from processors.plan import Plan
from processors.pulls.comparing import Comparer
from processors.tables import Doubt, Missing, comparisons, missing, records, watermarks

_PER_PAGE = 1000
_OF_ONE_ID = (Doubt.UNLISTED, Doubt.FILTERED)  # these say nothing about the read

Row = dict[str, Any]  # of `tables.missing`

_BEHIND = select(watermarks.c.key).where(
    watermarks.c.processor == bindparam("by"), watermarks.c.behind == literal_column("true")
)
_DELETED = select(records.c.id).where(records.c.processor == bindparam("by"), records.c.deleted)


class Deletes:
    """For one processor that has finished the pages of a complete read."""

    def __init__(
        self, transaction: Transaction, comparer: Comparer, pull: Any, processor: str, reading: str
    ) -> None:
        """`pull` is the pull's row, and `reading` a digest of what it reads, and how."""
        self._transaction = transaction
        self._comparer = comparer
        self._pull = pull
        self._processor = processor
        self._reading = reading
        self._found = found = comparer.compare()
        stored = transaction.run(select(missing).filter_by(processor=processor))
        self._stored: dict[str, Row] = {row.id: row._asdict() for row in stored}
        self._rows = {
            id: dict(row)
            for id, row in self._stored.items()
            if not found.feeds or self._stands(row)
        }
        self._new = (found.covered | found.unlisted) - self._rows.keys()
        self._now_due = False
        self._add_new()
        self._going = [id for id, row in sorted(self._rows.items()) if self._goes(row)]

    @property
    def has_news(self) -> bool:
        """Whether it would delete or hold anything that it has not before."""
        return bool(self._new or self._going or self._now_due)

    def commit(self, plan: Plan) -> list[str]:
        """Queues the deletes that go, and returns their ids."""
        transaction, pull, processor = self._transaction, self._pull, self._processor
        for id in self._going:
            del self._rows[id]
        transaction.remove(missing.c.id, self._stored.keys() - self._rows, processor=processor)
        transaction.upsert(
            missing, [row for id, row in self._rows.items() if row != self._stored.get(id)]
        )
        compared = {"processor": processor, "pull": pull.name, "feeds": self._found.feeds}
        compared |= {"read_from": self._comparer.read_from, "settings": self._reading}
        transaction.upsert(comparisons, [compared | {"ends": self._found.ends}])
        ids, page_ids = self._going + self._deleted_but_sent(), Ids()
        page = Page("deletes", pull.name, processor=processor)
        for at in range(0, len(ids), _PER_PAGE):
            some, source = ids[at : at + _PER_PAGE], plan.processors[processor].source
            store_page(transaction, source, page, some, pull.started_at, page_ids)
        return self._going

    def _stands(self, row: Row) -> bool:
        """False once its id has come back, or its pull no longer covers it."""
        id, found = row["id"], self._found
        if row["state"] == Missing.DISMISSED:
            return id in found.absent or id in found.written
        if found.absent.get(id) != row["written_by"]:
            return False
        if row["pull"] != self._pull.name:
            return row["pull"] in self._comparer.other_pulls
        if found.whole and row["doubt"] in (Doubt.PUSHED_OUT, Doubt.NEW_FIELD):
            return False  # so it is judged anew
        return id in (found.unlisted if row["doubt"] == Doubt.UNLISTED else found.covered)

    def _add_new(self) -> None:
        doubt = self._doubt() if self._new or self._rows else None
        for id in self._new:
            self._rows[id] = {
                "processor": self._processor,
                "id": id,
                "pull": self._pull.name,
                "state": Missing.WAITING,
                "doubt": self._own_doubt(id) or doubt,
                "missed_from": self._comparer.read_from,
                "written_by": self._found.absent[id],
            }
        for row in self._rows.values():
            is_own = row["pull"] == self._pull.name
            is_next = row["state"] == Missing.WAITING or (is_own and row["state"] == Missing.DUE)
            if is_next and self._all_have_missed(row):
                row["doubt"] = row["doubt"] or doubt
                row["state"] = Missing.HELD if row["doubt"] else Missing.DUE
                self._now_due |= not row["doubt"]

    def _own_doubt(self, id: str) -> Doubt | None:
        if id in self._found.unlisted:
            return Doubt.UNLISTED
        return Doubt.FILTERED if id in self._found.filtered else None

    def _doubt(self) -> Doubt | None:
        """While the pull holds deletes, what made it doubt may still be so."""
        mine = [row for row in self._rows.values() if row["pull"] == self._pull.name]
        dismissed = {row["id"] for row in mine if row["state"] == Missing.DISMISSED}
        doubts = (
            Doubt(row["doubt"]) for row in mine if row["doubt"] and row["id"] not in dismissed
        )
        count = len(self._found.covered - self._found.filtered - dismissed)
        many = Doubt.MANY if are_too_many(count, self._found.listed + count) else None
        standing = next((doubt for doubt in doubts if doubt not in _OF_ONE_ID), None)
        return self._doubt_of_read() or many or self._found.cap or standing

    def _doubt_of_read(self) -> Doubt | None:
        if self._found.failed:
            return Doubt.FAILED
        earlier = self._comparer.earlier
        last = earlier.get(self._pull.name)
        return Doubt.EDITED if last and not self._reading.startswith(last.settings) else None

    def _all_have_missed(self, row: Row) -> bool:
        """In reads that began after the first one without it, since it may have moved just then."""
        earlier = self._comparer.earlier
        reads = {name: last.read_from for name, last in earlier.items()}
        reads[self._pull.name] = self._comparer.read_from
        pulls = [self._pull.name, *self._comparer.other_pulls]
        return all(reads.get(name, "") >= row["missed_from"] for name in pulls)

    def _goes(self, row: Row) -> bool:
        return row["pull"] == self._pull.name and row["state"] in (Missing.DUE, Missing.CONFIRMED)

    def _deleted_but_sent(self) -> list[str]:
        """The deleted ids of which an event destination has since been sent a late output."""
        keys = self._transaction.run(_BEHIND, by=self._processor).scalars()
        ids = {key.removeprefix(f"{self._processor}:") for key in keys}
        found = self._transaction.lookup(_DELETED, records.c.id, ids, by=self._processor)
        return sorted(id for (id,) in found)


def change_state(
    transaction: Transaction, pull: str, old: Missing, new: Missing, ids: Collection[str] = ()
) -> int:
    """Of these ids, or else of all."""
    changing = update(missing).filter_by(pull=pull, state=old).values(state=new)
    return transaction.run(changing.where(missing.c.id.in_(ids)) if ids else changing).rowcount
