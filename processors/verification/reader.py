"""Reads a SQL destination's tables over the same connection and settings that write them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from forebay.errors import ForebayError
from forebay.pools import describe
from processors.destinations.sql.database import Database
from processors.destinations.sql.names import field_for, match
from processors.destinations.sql.settings import SqlSettings
from processors.destinations.sql.sink import SqlSink
from processors.destinations.sql.tables import Table
from processors.plan import Plan
from processors.verification.cells import cells_of, spelled
from processors.verification.comparison import Comparison, Expected, Findings, Wanted, refused

COUNT_SECONDS = 300  # counting reads a whole table, which `timeout` does not allow for
_MOST_NAMED = 100  # fields without a column


class UnreadableError(ForebayError):
    pass


class _RefusedError(Exception):
    """The database cannot read one of the expected values as its column's type."""


class TableReader(SqlSink):
    """Every call is a short transaction of its own, and looks the tables up again."""

    def __init__(self, plan: Plan, name: str, settings: SqlSettings) -> None:
        super().__init__(settings, name, plan.pools.for_destination(name), {}, plan.file.parent)
        self._columns: dict[tuple[str, str], None] = {}
        self._written: set[tuple[str, str]] = set()
        self._left_out: set[tuple[str, str]] = set()

    def count_rows(self) -> int:
        if not (parent := self._parent()):
            return 0
        with self._reading(COUNT_SECONDS) as database:
            return int(database.run(f"SELECT count(*) FROM {parent.sql}").scalar_one())

    def keys(self) -> set[str]:
        """Of all the table's rows, as those spell them."""
        if not (parent := self._parent()):
            return set()
        with self._reading(COUNT_SECONDS) as database:
            return set(map(spelled, cells_of(database).keys(parent)))

    def compare(self, expected: Expected) -> Findings:
        """A page with a value that the database refuses is halved until that row stands alone."""
        try:
            with self._reading(self._settings.timeout) as database:
                parent, children = self._table_set.reflect(database)
                comparison = Comparison(self._settings, database, self._written)
                findings = comparison.run(parent, children, expected)
        except _RefusedError as error:
            return self._compare_halves(expected, str(error))
        for table in filter(None, (parent, *children.values())):
            self._note_columns(table)
        return findings

    def other_columns(self) -> list[str]:
        return [self._name(*column) for column in self._columns if column not in self._written]

    def fields_without_column(self) -> list[str]:
        return sorted(self._name(*field) for field in self._left_out)

    def lacking(self, fields: Collection[str]) -> list[str]:
        """Those of these fields for which the table has no column, and would get none."""
        if not (parent := self._parent()) or parent.grows:
            return []
        lists = {field_for(name, tuple(fields)) for name in parent.lists}
        return sorted(set(fields) - match(fields, parent.columns).keys() - lists)

    def _parent(self) -> Table | None:
        with self._reading(self._settings.timeout) as database:
            return self._table_set.reflect(database)[0]

    def _compare_halves(self, expected: Expected, why: str) -> Findings:
        rows = list(expected.items())
        if rows[1:]:
            middle = len(rows) // 2
            one, other = self.compare(dict(rows[:middle])), self.compare(dict(rows[middle:]))
            return Findings(
                one.mismatches | other.mismatches,
                one.present | other.present,
                one.excused | other.excused,
                one.left_over | other.left_over,
            )
        [(key, wanted)] = rows
        if wanted.fields is None:  # it is the key that is refused, so no row has it
            return Findings({}, {}, {}, {})
        return Findings({key: [refused(key, why)]}, self.compare({key: Wanted()}).present, {}, {})

    def _note_columns(self, table: Table) -> None:
        self._columns |= dict.fromkeys((table.name, name) for name in table.columns)
        room = _MOST_NAMED - len(self._left_out)
        self._left_out.update((table.name, name) for name in sorted(table.left_out)[:room])

    def _name(self, table: str, column: str) -> str:
        return column if table == self._settings.table else f"{table}.{column}"

    @contextmanager
    def _reading(self, seconds: float) -> Iterator[Database]:
        try:
            with self._transaction(self.clock() + seconds, writing=False) as database:
                yield database
        except (SQLAlchemyError, ForebayError) as error:
            fault, why = self._classify(error), describe(error).rstrip(".?")
            if fault == "refused":
                raise _RefusedError(why) from None
            problem = f"Cannot read table {self._settings.table}: {why}."
            if fault == "slow":
                problem += " If nothing has locked it, raise the destination's timeout."
            elif isinstance(error, SQLAlchemyError):
                problem += " Check the url, the database and its privileges."
            raise UnreadableError(problem) from None
