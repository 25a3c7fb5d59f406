"""Compares one page of expected rows with the tables, inside one of their transactions."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from forebay import exact_json
from forebay.errors import DataError
from forebay.exact_json import Json, equal
from forebay.secrets import scrub
from processors.destinations.sql import row_keys
from processors.destinations.sql.changes import lines_of
from processors.destinations.sql.database import Database
from processors.destinations.sql.names import match
from processors.destinations.sql.settings import Children, SqlSettings
from processors.destinations.sql.tables import Column, Row, Table
from processors.state.merging import Fields
from processors.verification.cells import cells_of, spelled
from processors.verification.report import Mismatch, Problem


class Wanted(Struct, gc=False):
    fields: Fields | None = None  # None for a row that is deleted
    version: Json = None
    undone: Fields | None = None  # what a soft delete had set, before the row came back
    needs_row: bool = True
    older: Collection[str] = ()  # fields that only outputs of a lower version have set
    has_nul: bool = True  # False if no text in it can have a NUL character
    unset: Collection[str] = ()  # fields that should be empty, though no output has cleared them


Expected = Mapping[str, Wanted]  # by key
Excuse = Literal["newer", "absent"]

REFUSED = "a value that the table refuses"

_LONGEST_SHOWN = 200


class Findings(NamedTuple):
    mismatches: dict[str, list[Mismatch]]
    present: dict[str, str]  # the keys that found a row, each with the key as that row spells it
    excused: dict[str, Excuse]  # rows that are not as Forebay wrote them, and rightly so
    left_over: dict[str, list[str]]  # by key, what a repair must empty, unless an output sets it

    def note(self, key: str, found: list[Mismatch]) -> None:
        """Of a row that is missing, or should be, nothing more is worth saying."""
        known = self.mismatches.get(key, [])
        if found and (not known or known[0].problem == "differing"):
            self.mismatches[key] = known + found


class _Read(Struct, gc=False):
    """For one key in one table. The rows lack the key's columns."""

    wanted: list[Row]
    found: list[Row]
    refusal: str | None = None
    spelled: str = ""  # the key, as the row that was found has it


class Comparison:
    def __init__(
        self, settings: SqlSettings, database: Database, written: set[tuple[str, str]]
    ) -> None:
        """Adds each table and column that is given a value to `written`."""
        self._settings = settings
        self._database = database
        self._cells = cells_of(database)
        self._written = written

    def run(
        self, parent: Table | None, children: Mapping[str, Table], expected: Expected
    ) -> Findings:
        findings = Findings({}, {}, {}, {})
        wanted = {key: [] if one.fields is None else [one.fields] for key, one in expected.items()}
        has_nul = any(one.has_nul for one in expected.values())
        for key, read in self._read(parent, wanted, has_nul=has_nul).items():
            if read.found:
                findings.present[key] = read.spelled
            if found := _row_mismatches(key, read, deleted=not wanted[key]):
                if parent and _may_be_edited(parent, read, expected[key].older):
                    findings.excused[key] = "newer"
                else:
                    findings.note(key, found)
        for child in self._settings.children:
            lines = self._lines(child, expected, findings)
            for key, read in self._read(children.get(child.table), lines, has_nul=has_nul).items():
                findings.note(key, _lines_mismatches(key, child, read, deleted=not wanted[key]))
        if unset := {key: one.unset for key in findings.present if (one := expected[key]).unset}:
            assert parent
            self._find_left_values(parent, unset, findings)
            self._find_left_lines(children, unset, findings)
        for key, one in expected.items():
            if parent and (one.undone or key in findings.mismatches):
                with suppress(DataError):  # the table refuses a value, which has been noted
                    self._judge(parent, key, one, findings)
            elif not (parent or one.needs_row):
                findings.mismatches.pop(key, None)
            if key in findings.mismatches:  # by its lines or its marks
                findings.excused.pop(key, None)
        return findings

    def _find_left_values(
        self, table: Table, unset: Mapping[str, Collection[str]], findings: Findings
    ) -> None:
        names = {key: set(match(some, table.columns).values()) for key, some in unset.items()}
        every = (table.columns[name] for name in sorted(set().union(*names.values())))
        columns = [one for one in every if self._database.defaults_to_null(table, one)]
        keys = list(unset)
        links = [self._link(table, key) for key in keys]
        for at, *cells in self._cells.find(table, columns, links) if columns else ():
            for column, value in zip(columns, cells, strict=True):
                if value is not None and column.name in names[key := keys[at]]:
                    found = Mismatch("differing", key, column.name, "null", _shown(value))
                    findings.note(key, [found])
                    findings.left_over.setdefault(key, []).append(column.name)

    def _find_left_lines(
        self,
        children: Mapping[str, Table],
        unset: Mapping[str, Collection[str]],
        findings: Findings,
    ) -> None:
        for child in self._settings.children:
            none: dict[str, list[Fields]] = {key: [] for key in unset if child.source in unset[key]}
            for key, read in self._read(children.get(child.table), none, has_nul=False).items():
                if found := _lines_mismatches(key, child, read, deleted=False):
                    findings.note(key, found)
                    findings.left_over.setdefault(key, []).append(child.source)

    def _judge(self, table: Table, key: str, wanted: Wanted, findings: Findings) -> None:
        """Allows for what others may do to the table, and looks for marks that should be undone."""
        if wanted.undone and (mismatch := self._still_marked(table, key, wanted.undone)):
            findings.note(key, [mismatch])
            findings.left_over.setdefault(key, []).extend(self._settings.marked_columns)
        if not (found := findings.mismatches.get(key)):
            return
        if found[0].problem == "missing":
            if wanted.needs_row and self._settings.on_missing != "skip":
                return
            if wanted.needs_row:
                findings.excused[key] = "absent"
        elif table.version and self._database.is_newer(
            table, self._link(table, key), table.convert(table.version, wanted.version)
        ):
            findings.excused[key] = "newer"
        else:
            return
        del findings.mismatches[key]

    def _still_marked(self, table: Table, key: str, marks: Fields) -> Mismatch | None:
        for field, name in match(marks, table.columns).items():
            column = table.columns[name]
            self._written.add((table.name, name))
            value = table.convert(column, marks[field])
            if self._database.is_left_at(table, self._link(table, key), column, value):
                return Mismatch("differing", key, name, "its default", _shown(marks[field]))
        return None

    def _link(self, table: Table, key: str) -> list[Any]:
        return table.key_values(row_keys.texts_of(self._settings, key))

    def _lines(
        self, child: Children, expected: Expected, findings: Findings
    ) -> dict[str, list[Fields]]:
        """Of the rows whose lines Forebay has written."""
        found = {}
        for key, one in expected.items():
            try:
                if (lines := [] if one.fields is None else lines_of(child, one.fields)) is not None:
                    found[key] = lines
            except DataError as error:
                findings.note(key, [refused(key, str(error))])
        return found

    def _read(
        self, table: Table | None, wanted: Mapping[str, list[Fields]], *, has_nul: bool
    ) -> dict[str, _Read]:
        if not table:
            return {key: _Read([Row((), []) for _ in some], []) for key, some in wanted.items()}
        reads: dict[str, _Read] = {}
        links: dict[str, list[Any]] = {}
        # Unlike other fields, a soft delete's must have a column, or the row looks alive.
        marks = frozenset(
            self._settings.marked_columns if table.name == self._settings.table else ()
        )
        for key, some in wanted.items():
            rows = []
            try:
                links[key] = link = self._link(table, key)
                for fields in some:
                    rows.append(table.row(link, fields, marks, has_nul=has_nul))
                reads[key] = _Read(rows, [])
            except DataError as error:  # a key that the table cannot hold is rightly absent
                reads[key] = _Read([], [], str(error) if some else None)
        size = len(table.key)
        columns = self._convert([row for read in reads.values() for row in read.wanted], size)
        self._written.update((table.name, column.name) for column in (*table.key, *columns))
        if keys := list(links):
            for found in self._cells.find(table, table.key + columns, list(links.values())):
                read = reads[keys[found[0]]]
                read.found.append(Row(columns, found[size + 1 :]))
                read.spelled = spelled(found[1 : size + 1])
        return reads

    def _convert(self, rows: Sequence[Row], key_size: int) -> tuple[Column, ...]:
        """Takes off the rows' keys, and leaves their values as they would be read back.

        Returns the columns that any of them sets.
        """
        alike: dict[tuple[Column, ...], list[Row]] = defaultdict(list)
        for row in rows:
            alike[row.columns].append(row)
        for with_key, some in alike.items():
            columns, stored = with_key[key_size:], [row.values[key_size:] for row in some]
            if columns:
                stored = self._cells.as_stored(columns, stored)
            for row, values in zip(some, stored, strict=True):
                row.columns, row.values = columns, values
        return tuple(dict.fromkeys(column for columns in alike for column in columns[key_size:]))


def refused(key: str, why: str) -> Mismatch:
    return Mismatch("differing", key, None, REFUSED, scrub(why))


def _may_be_edited(table: Table, read: _Read, older: Collection[str]) -> bool:
    """A partial output raises the row's version, which hides another writer's edit before it."""
    if not (older and read.wanted and read.found):
        return False
    differing = {column.name for column in _differing(read.wanted[0], read.found[0])}
    return differing <= set(match(older, table.columns).values())


def _row_mismatches(key: str, read: _Read, *, deleted: bool) -> list[Mismatch]:
    if read.refusal:
        return [refused(key, read.refusal)]
    if deleted:
        return [Mismatch("should_be_deleted", key)] if read.found else []
    if not read.found:
        return [Mismatch("missing", key)]
    return _cell_mismatches(key, "", read.wanted[0], read.found[0])


def _lines_mismatches(key: str, child: Children, read: _Read, *, deleted: bool) -> list[Mismatch]:
    """Lines have no key and no order, so each expected one takes any stored one that fits."""
    if read.refusal:
        return [refused(key, read.refusal)]
    if len(read.wanted) != len(read.found):
        counts = (f"{len(some)} line{'s' * (len(some) != 1)}" for some in (read.wanted, read.found))
        problem: Problem = "should_be_deleted" if deleted else "differing"
        return [Mismatch(problem, key, child.table, *counts)]
    free, unmatched = list(read.found), []
    for line in sorted(read.wanted, key=lambda row: -len(row.columns)):
        fitting = (n for n, stored in enumerate(free) if not _differing(line, stored))
        if (place := next(fitting, None)) is None:
            unmatched.append(line)
        else:
            del free[place]
    if not unmatched:
        return []
    nearest = min(free, key=lambda stored: len(_differing(unmatched[0], stored)))
    return _cell_mismatches(key, f"{child.table}.", unmatched[0], nearest)


def _differing(wanted: Row, found: Row) -> dict[Column, tuple[Any, Any]]:
    """By column, the value that is wanted and the other one that was found."""
    if wanted.columns == found.columns and equal(wanted.values, found.values):
        return {}
    cells = dict(zip(found.columns, found.values, strict=True))
    pairs = zip(wanted.columns, wanted.values, strict=True)
    return {one: (value, cells[one]) for one, value in pairs if not equal(value, cells[one])}


def _cell_mismatches(key: str, prefix: str, wanted: Row, found: Row) -> list[Mismatch]:
    if not (differing := _differing(wanted, found)):
        return []
    return [
        Mismatch("differing", key, prefix + column.name, *map(_shown, values))
        for column, values in differing.items()
    ]


def _shown(value: Any) -> str:
    if isinstance(value, str):  # binary data may have been read as text
        value = value.encode(errors="backslashreplace").decode()
    is_json = value is None or isinstance(value, str | int | Decimal | list | dict)
    text = scrub(exact_json.dumps(value) if is_json else str(value))
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
