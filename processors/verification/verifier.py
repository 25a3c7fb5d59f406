"""Walks a table's state page by page, beside live traffic.

A page's state is read before and after the table is. A mismatch counts only if the row's state
stayed the same and no delivery for it waited at either time, so that none can have been under way.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from forebay.database import Store, Transaction
from forebay.errors import ConfigError
from processors.delivery.outbox import add_destinations
from processors.delivery.policies import open_outbox
from processors.delivery.policies.state import queue_row
from processors.delivery.rows import load_deliveries
from processors.delivery.unwritten import Unwritten
from processors.destinations.sql import SqlDestination, as_table
from processors.destinations.sql.names import fold
from processors.plan import Plan
from processors.state.merging import Kind, MergedRow
from processors.state.table_state import TableState
from processors.tables import DeliveryState, deliveries, destinations, is_, layers
from processors.verification.behind import count_behind
from processors.verification.comparison import Findings, Wanted
from processors.verification.reader import COUNT_SECONDS, TableReader
from processors.verification.report import Mismatch, Report
from processors.verification.restored import add_doubts

_PAGE = 1000
_OWN = deliveries.c.destination == bindparam("name")
_DEAD = select(deliveries.c.id).where(_OWN, is_(deliveries.c.state, DeliveryState.DEAD))
_REPAIRS_WAITING = select(func.count(deliveries.c.key.distinct())).where(
    _OWN,
    is_(deliveries.c.state, DeliveryState.WAITING),
    deliveries.c.rebuilt,
)


class _Checked(NamedTuple):
    """A page of keys."""

    keys: int
    rows_in_table: set[str]  # that they account for, by the keys as the table spells them
    wrong: list[list[Mismatch]]


def sql_destination(plan: Plan, name: str) -> SqlDestination:
    settings = plan.destination(name)
    if table := as_table(settings):
        return table
    if isinstance(settings, SqlDestination):
        does = "runs a statement" if settings.statement else "appends"
        raise ConfigError(
            f"{name} {does}, so Forebay does not know which rows there should be. "
            "`forebay audit` checks that each output was delivered."
        )
    raise ConfigError(
        f'{name} has type = "{settings.type}". Only a SQL destination has a table to verify.'
    )


class Verifier:
    def __init__(self, store: Store, plan: Plan, name: str) -> None:
        self._store = store
        self._plan = plan
        self._name = name
        self._settings = sql_destination(plan, name)
        tables = {key: as_table(one) for key, one in plan.destinations.items() if key != name}
        self._updating = {key for key, one in tables.items() if one and one.mode == "update"}
        with store.write() as transaction:
            add_destinations(transaction, [name])
            outbox = open_outbox(transaction, name, self._settings)
        self._unjudged_fields: set[str] = set()  # which are Forebay's all the same
        self._kept_fields: set[str] = set()
        self._unshaped = {
            key
            for key, one in plan.processors.items()
            if name in one.to and self._settings.map is None
            if plan.mapped_fields(key).has_column_for_each
        }
        self._was_restored = bool(outbox.destination.restored_to)
        self.target = outbox.destination.target or ""

    def count_keys(self) -> int:
        keys = select(func.count()).where(layers.c.target == self.target, layers.c.slot == 0)
        with self._store.read(within=COUNT_SECONDS) as transaction:
            return int(transaction.run(keys).scalar_one())

    def count_waiting_repairs(self) -> int:
        with self._store.read() as transaction:
            waiting = transaction.run(_REPAIRS_WAITING, name=self._name)
            return int(waiting.scalar_one())

    def run(
        self, advance: Callable[[int], None], *, repair: bool = False, restored: bool = False
    ) -> Report:
        """With `repair`, it queues a delivery for each wrong row.

        A `restored` store may have inserted rows that it no longer knows, so those are named.
        """
        report = Report()
        with self._reader() as reader:
            other_rows = reader.count_rows()
            unaccounted = reader.keys() if restored and self._settings.mode != "update" else set()
            for page in self._walk(reader, "", report, repair=repair):
                other_rows -= len(page.rows_in_table)
                unaccounted -= page.rows_in_table
                advance(page.keys)
        report.behind = sum(
            count_behind(self._store, self._plan, processor, self._name, self.target)
            for processor, one in self._plan.processors.items()
            if self._name in one.to
        )
        report.unaccounted, report.unaccounted_keys = len(unaccounted), sorted(unaccounted)[:_PAGE]
        report.other_rows = max(0, other_rows)
        report.other_columns = [
            name for name in reader.other_columns() if fold(name) not in self._unjudged_fields
        ]
        report.fields_without_column = reader.fields_without_column()
        report.kept_fields = sorted(self._kept_fields)
        return report

    def wrong_rows(
        self, after: str, limit: int, advance: Callable[[int], None]
    ) -> list[list[Mismatch]]:
        """The next wrong rows in the order of their keys, each with all that is wrong with it."""
        found: list[list[Mismatch]] = []
        with self._reader() as reader:
            for page in self._walk(reader, after, Report(), repair=False):
                found += page.wrong
                if len(found) >= limit:
                    break
                advance(page.keys)
        return found[:limit]

    @contextmanager
    def _reader(self) -> Iterator[TableReader]:
        reader = TableReader(self._plan, self._name, self._settings)
        try:
            yield reader
        finally:
            asyncio.run(reader.close())

    def _walk(
        self, reader: TableReader, after: str, report: Report, *, repair: bool
    ) -> Iterator[_Checked]:
        while True:
            with self._store.read() as transaction:
                state = TableState(transaction, self.target)
                if not (keys := state.load_page(after, _PAGE)):
                    return
                busy, dead = self._unwritten(transaction, state.rows)
            rows = {key: state.rows[key] for key in keys}
            yield self._check_page(reader, rows, busy, dead, report, repair=repair)
            after = keys[-1]

    def _check_page(
        self,
        reader: TableReader,
        rows: dict[str, MergedRow],
        busy: set[str],
        dead: set[str],
        report: Report,
        *,
        repair: bool,
    ) -> _Checked:
        unknown = {key for key, row in rows.items() if not self._is_known(row)} - busy
        unjudged = busy | unknown  # only looked for, so as not to pass for someone else's rows
        unread = (layer for key in unjudged for layer in rows[key].layers)
        self._unjudged_fields.update(fold(name) for layer in unread for name in layer.fields)
        for key in rows.keys() - unjudged if self._unshaped else ():
            self._kept_fields.update(self._kept_in(rows[key]))
        wanted = {
            key: Wanted() if key in unjudged else self._wanted(row, dead=key in dead)
            for key, row in rows.items()
        }
        if self._was_restored:
            judged = {key: row for key, row in rows.items() if key not in unjudged}
            with self._store.read() as transaction:
                add_doubts(transaction, self._settings, self._unshaped, judged, wanted)
        findings = reader.compare(wanted)
        excuses = [why for key, why in findings.excused.items() if key not in unjudged]
        report.newer += excuses.count("newer")
        report.absent += excuses.count("absent")
        suspects = {
            key: findings.mismatches[key]
            for key in rows
            if key in findings.mismatches and key not in unjudged
        }
        report.skipped += len(busy)
        report.unknown += len(unknown)
        report.right += len(rows) - len(unjudged) - len(suspects) - len(excuses)
        wrong = []
        if suspects:
            with self._store.write() if repair else self._store.read() as transaction:
                outbox = open_outbox(transaction, self._name, self._settings) if repair else None
                wrong = self._confirm(transaction, suspects, rows, findings, report)
                if outbox and wrong:
                    letters = transaction.lookup(_DEAD, deliveries.c.key, wrong, name=self._name)
                    for letter in load_deliveries(transaction, [id for (id,) in letters]):
                        outbox.supersede(letter)
                    for key in wrong:
                        cleared = findings.left_over.get(key, [])
                        queue_row(outbox, self._settings, key, rows[key], cleared)
                    outbox.flush()
        present = set(findings.present.values())
        return _Checked(len(rows), present, [suspects[key] for key in wrong])

    def _kept_in(self, row: MergedRow) -> Iterator[str]:
        """With no map, a field that is left out may be empty at the source, or only unsent."""
        if not row.layers[1:] or row.is_gone:
            return
        for name, by in row.setters().items():
            newest = row.newest_of(by.processor)
            is_older = newest and newest is not by and newest.record_id == by.record_id != ""
            if (
                is_older
                and by.processor in self._unshaped
                and by.fields.get(name) not in (None, [])
            ):
                yield name

    def _is_known(self, row: MergedRow) -> bool:
        if _is_one_output(row):
            return True
        if row.deleted and not (row.marks or self._settings.removes_rows):  # by another `on_delete`
            return False
        live = takewhile(lambda layer: layer.kind is not Kind.DELETE, row.layers)
        return not any(layer.kind is Kind.ERASED and row.shows(layer) for layer in live)

    def _wanted(self, row: MergedRow, *, dead: bool) -> Wanted:
        table, newest = self._settings, row.layers[0]
        if _is_one_output(row):
            has_nul = "\\u0000" in (newest.json or "")
            version, needs_row = table.version_in(newest.fields), self._was_inserted(row)
            return Wanted(newest.fields, version, needs_row=needs_row, has_nul=has_nul)
        if row.deleted:
            return Wanted(None, table.version_in(newest.fields))
        fields = row.values() | row.cleared_late()
        may_be_gone = row.marks and (table.mode == "update" or row.is_only_marked())
        needs_row = not may_be_gone and self._was_inserted(row)
        older = _older_fields(row) if table.version_column and not dead else ()
        return Wanted(fields, table.version_in(fields), row.undone(), needs_row, older)

    def _was_inserted(self, row: MergedRow) -> bool:
        """Not if only other destinations, which never insert, have written it since its delete."""
        if not self._updating:
            return True
        live = takewhile(lambda layer: layer.kind is not Kind.DELETE, row.layers)
        return any(one.has_values and one.destination not in self._updating for one in live)

    def _confirm(
        self,
        transaction: Transaction,
        suspects: dict[str, list[Mismatch]],
        before: dict[str, MergedRow],
        findings: Findings,
        report: Report,
    ) -> list[str]:
        """Counts each suspect, and returns the keys of those that are wrong."""
        spelled = {key: findings.present.get(key, key) for key in suspects}
        now = TableState(transaction, self.target).load({*suspects, *spelled.values()}).rows
        (busy, _), wrong = self._unwritten(transaction, now), []
        for key, mismatches in suspects.items():
            if key in busy or _history(now[key]) != _history(before[key]):
                report.skipped += 1
            elif spelled[key] != key and now[spelled[key]].layers:
                report.unknown += 1  # two keys share the row, which has the other's spelling
            else:
                report.add(mismatches)
                wrong.append(key)
        return wrong

    def _unwritten(
        self, transaction: Transaction, rows: dict[str, MergedRow]
    ) -> tuple[set[str], set[str]]:
        """The keys that wait at any destination that writes this table, and those dead at this.

        What waits at one that has left the config is not on its way.
        """
        writers = select(destinations.c.name).filter_by(target=self.target)
        names = self._plan.destinations.keys() & set(transaction.run(writers).scalars())
        found = {name: Unwritten.among(transaction, name, rows) for name in {self._name, *names}}
        return {key for one in found.values() for key in one.waiting}, found[self._name].dead


def _is_one_output(row: MergedRow) -> bool:
    """Most rows are, and have nothing to merge."""
    return len(row.layers) == 1 and row.layers[0].kind is Kind.UPSERT


def _older_fields(row: MergedRow) -> Collection[str]:
    """Those that no output of the row's highest version has set."""
    top = row.layers[0].rank.version
    *_, last = (layer for layer in row.layers if layer.rank.version == top)
    return row.values().keys() - row.values(down_to=last).keys()


def _history(row: MergedRow) -> list[object]:
    return [(layer.rank, layer.kind, layer.json, layer.added_at) for layer in row.layers]
