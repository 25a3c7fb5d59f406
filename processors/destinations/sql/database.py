"""What the SQL destination needs from a database, with the SQL that is the same on most."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, ClassVar, Literal

from sqlalchemy import Connection, CursorResult
from sqlalchemy.exc import DBAPIError

from processors.destinations.sql.names import LONGEST_NAME
from processors.destinations.sql.settings import Mode
from processors.destinations.sql.tables import Column, Row, Table

Kind = Literal["text", "integer", "number", "boolean", "instant", "date", "json", "unknown"]
Fault = Literal["refused", "failed", "blocked", "slow"]
Rows = Sequence[Sequence[Any]]

# Comments in the database itself, so that they outlast a rename and the store.
MADE = "Made by Forebay"
UNTYPED = "Forebay: no value yet"
LINE_ID = "forebay_line"  # the primary key of a child table
DELIVERY_ID = "forebay_delivery"  # tells an appended row from a repeated attempt
LOCK_WAIT = 1  # seconds. While an ALTER TABLE waits for its lock, the table's readers wait too

TEXTS, NUMBERS, BOOLEANS = (str,), (int, Decimal), (bool,)
_ORDERED = re.compile(r"(\w*int(eger)?|numeric|decimal|double|timestamp|date(time)?)\b[^[]*$")


class Database(ABC):
    """One transaction. Every statement first calls `check_time`, which raises if it is up."""

    types: ClassVar[Mapping[Kind, str]]  # for the columns of a new table
    line_id: ClassVar[str | None]  # the type of a primary key that numbers itself
    tables_sql: ClassVar[str]  # lists the user's tables, as `reflect` takes their names
    undoes_create: ClassVar[bool] = True  # a rollback takes back a CREATE TABLE
    most_columns: ClassVar[int] = 1000
    mark: ClassVar[str] = "%s"
    for_update: ClassVar[str] = " FOR UPDATE"

    def __init__(self, connection: Connection, check_time: Callable[[], None]) -> None:
        self._connection = connection
        self._check_time = check_time
        self.quote = connection.dialect.identifier_preparer.quote_identifier

    @staticmethod
    @abstractmethod
    def prepare(driver: Any) -> None:
        """Sets up a new connection."""

    @staticmethod
    @abstractmethod
    def classify(error: Any) -> Fault:
        """What an error of the driver's says about the rows being written.

        A trigger can raise any code, so none proves an outage. `probe` tells that.
        """

    @abstractmethod
    def begin(self, seconds: float, *, writing: bool) -> None:
        """Has the server give up by itself, so that abandoned work does not keep its locks."""

    @abstractmethod
    def limit_lock_wait(self, seconds: float) -> None:
        """For the rest of the transaction, as nearly as the database allows."""

    def stop_deferring(self) -> None:  # noqa: B027
        """Has constraints that wait for the commit checked at each statement, where it can."""

    def probe(self, table: Table, mode: Mode) -> None:
        """Writes no row, so it fails only if the whole table cannot be written."""
        first = self.quote(table.key[0].name if table.key else next(iter(table.columns)))
        if mode == "append":
            none = "SELECT NULL FROM (SELECT 1) AS one WHERE 1 = 0"
            self.run(f"INSERT INTO {table.sql} ({first}) {none}")
        elif mode == "update":  # the user may have no right to set the key, even to itself
            self.run(f"SELECT 1 FROM {table.sql} WHERE 1 = 0{self.for_update}")
        else:
            self.run(f"UPDATE {table.sql} SET {first} = {first} WHERE 1 = 0")

    @abstractmethod
    def parameters(self, pieces: Sequence[str]) -> list[Column]:
        """What a statement takes between these pieces of it, found without running it."""

    def call(self, pieces: Sequence[str], values: Sequence[Any]) -> None:
        escaped = (piece.replace("%", "%%") if "%" in self.mark else piece for piece in pieces)
        self.finish(self.run(self.mark.join(escaped), *values))

    def finish(self, result: CursorResult[*tuple[Any, ...]]) -> None:
        """Reads a statement's results to the end, since it may fail or act as late as that."""
        if result.returns_rows:
            result.all()

    @abstractmethod
    def reflect(self, name: str) -> Table | None: ...

    @abstractmethod
    def upsert(self, table: Table, columns: Sequence[Column], rows: Rows) -> None:
        """Sets these columns and no others. No two of the rows have the same key."""

    @abstractmethod
    def create(
        self, name: str, kinds: Mapping[str, Kind], key: Sequence[str], unique: bool
    ) -> None:
        """Makes a table marked as `MADE`, with an index on its key.

        Unless the key is unique, the primary key is `LINE_ID`, where one is needed.
        """

    @contextmanager
    def altering(self, name: str) -> Iterator[None]:
        """Keeps other workers from altering the table. In SQLite, any writer already does."""
        yield

    def add_columns(self, table: Table, kinds: Mapping[str, Kind]) -> None:
        added = (f"ADD COLUMN {self.quote(name)} {self.types[kinds[name]]}" for name in kinds)
        self.run(f"ALTER TABLE {table.sql} {', '.join(added)}")

    def set_type(self, table: Table, column: str, kind: Kind) -> None:
        """Gives an `UNTYPED` column its type."""
        self.run(f"ALTER TABLE {table.sql} MODIFY {self.quote(column)} {self.types[kind]}")

    def is_empty(self, table: Table, column: str) -> bool:
        filled = f"SELECT 1 FROM {table.sql} WHERE {self.quote(column)} IS NOT NULL LIMIT 1"
        return not self.run(filled).first()

    def equates(self, table: Table, column: Column, one: str, other: str) -> bool:
        """Whether the column takes these for one value. A union has its type and collation."""
        none = f"SELECT {self.quote(column.name)} AS cell FROM {table.sql} WHERE 1 = 0"
        both = f"{none} UNION SELECT {self.mark} UNION SELECT {self.mark}"
        self.run(none)  # so that a lock or a missing privilege is not taken for an answer
        try:
            with self._connection.begin_nested():
                return self.run(f"SELECT count(cell) FROM ({both}) AS t", one, other).scalar() == 1
        except DBAPIError as error:
            if error.connection_invalidated or self.classify(error.orig) == "slow":
                raise
            return False  # it cannot hold them

    def column_name(self, field: str) -> str | None:
        """What a new column for this field is called, if it can have one."""
        if field.lower() == LINE_ID:
            return f"{field}_"
        usable = field.isprintable() and field == field.strip()
        return field if usable and 0 < len(field.encode()) <= LONGEST_NAME else None

    def insert(self, table: Table, columns: Sequence[Column], rows: Rows) -> None:
        self.run_many(self.insert_sql(table, columns), rows)

    def delete(self, table: Table, keys: Rows) -> None:
        self.run_many(f"DELETE FROM {table.sql} WHERE {self._where(table)}", keys)

    def update_or_insert(self, table: Table, columns: Sequence[Column], rows: Rows) -> None:
        """Row by row. Unlike the databases' own upserts, it asks nothing of absent columns."""
        size = len(table.key)
        changes = ", ".join(f"{self.quote(each.name)} = {self.mark}" for each in columns[size:])
        first = self.quote(table.key[0].name)
        update = f"UPDATE {table.sql} SET {changes or f'{first} = {first}'}"
        update += f" WHERE {self._where(table)}"
        insert = self.insert_sql(table, columns)
        for row in rows:
            if not self.run(update, *row[size:], *row[:size]).rowcount:
                self.run(insert, *row)

    def update(self, table: Table, row: Row, reset: Sequence[Column], version: Any) -> bool:
        """Returns whether there was a row to change, with no newer version."""
        size = len(table.key)
        changes = [f"{self.quote(each.name)} = {self.cell(each)}" for each in row.columns[size:]]
        changes += [f"{self.quote(each.name)} = {self.default(each)}" for each in reset]
        if not changes:
            return False
        where, values = self._unless_newer(table, row.values[:size], version)
        update = f"UPDATE {table.sql} SET {', '.join(changes)} WHERE {where}"
        return bool(self.run(update, *row.values[size:], *values).rowcount)

    def insert_one(self, table: Table, row: Row, *, may_lose: bool) -> bool:
        """With `may_lose`, it may return False if someone else has just inserted the row.

        Only on PostgreSQL. Elsewhere the look for the row has locked its place.
        """
        self.insert(table, row.columns, [row.values])
        return True

    def delete_unless_newer(self, table: Table, key: Sequence[Any], version: Any) -> None:
        where, values = self._unless_newer(table, key, version)
        self.run(f"DELETE FROM {table.sql} WHERE {where}", *values)

    def is_newer(
        self, table: Table, key: Sequence[Any], version: Any, *, lock: bool = False
    ) -> bool | None:
        """Whether the row has a newer version than this. None if there is no row."""
        newer, values = "0", [*key]
        if table.version and version is not None:
            newer, values = self.newer_sql(table.version), [version, *key]
        query = f"SELECT {newer} FROM {table.sql} WHERE {self._where(table)}"
        found = self.run(query + self.for_update * lock, *values).first()
        return bool(found[0]) if found else None

    def lock_version(self, table: Table, key: Sequence[Any]) -> Any:
        """What the row's `version_column` holds, which then stays so. None if there is no row."""
        assert table.version
        query = (
            f"SELECT {self.quote(table.version.name)} FROM {table.sql} WHERE {self._where(table)}"
        )
        return self.run(query + self.for_update, *key).scalar()

    def is_left_at(self, table: Table, key: Sequence[Any], column: Column, value: Any) -> bool:
        """Whether the column holds this value, and that is not its default."""
        name, default = self.quote(column.name), column.default
        left = f"{name} = {self.cell(column)} AND ({name} = {default}) IS NOT TRUE"
        query = f"SELECT 1 FROM {table.sql} WHERE {left} AND {self._where(table)}"
        return bool(self.run(query, value, *key).first())

    def defaults_to_null(self, table: Table, column: Column) -> bool:
        """False also if the table is empty."""
        query = f"SELECT {column.default} IS NULL FROM {table.sql} LIMIT 1"
        return not column.required and bool(self.run(query).scalar())

    def cell(self, column: Column) -> str:
        """Stands for one value of this column in a statement."""
        return self.mark

    def default(self, column: Column) -> str:
        return "DEFAULT"

    def newer_sql(self, column: Column) -> str:
        return f"{self.quote(column.name)} > {self.cell(column)}"

    def orders(self, column: Column) -> bool:
        """Whether `newer_sql` puts versions in their order. Text would put 10 before 9."""
        return bool(_ORDERED.match(column.declared))

    def run(self, statement: str, *parameters: Any) -> CursorResult[*tuple[Any, ...]]:
        self._check_time()
        return self._connection.exec_driver_sql(statement, [parameters])

    def run_many(self, statement: str, rows: Rows) -> None:
        self._check_time()
        self._connection.exec_driver_sql(statement, [tuple(row) for row in rows])

    def qualified(self, name: str) -> str:
        return ".".join(map(self.quote, name.split(".")))

    def names(self, columns: Iterable[Column]) -> str:
        return ", ".join(self.quote(column.name) for column in columns)

    def insert_sql(self, table: Table, columns: Sequence[Column]) -> str:
        marks = ", ".join([self.mark] * len(columns))
        return f"INSERT INTO {table.sql} ({self.names(columns)}) VALUES ({marks})"

    def _where(self, table: Table) -> str:
        return " AND ".join(f"{self.quote(each.name)} = {self.cell(each)}" for each in table.key)

    def _unless_newer(
        self, table: Table, key: Sequence[Any], version: Any
    ) -> tuple[str, list[Any]]:
        if not table.version or version is None:
            return self._where(table), [*key]
        newer = self.newer_sql(table.version)
        return f"{self._where(table)} AND ({newer}) IS NOT TRUE", [*key, version]

    def create_sql(
        self, name: str, types: Mapping[str, str], key: Sequence[str], unique: bool, more: str = ""
    ) -> str:
        """`more` goes last within the brackets."""
        parts = [
            f"{self.quote(column)} {declared}{' NOT NULL' * (column in key)}"
            for column, declared in types.items()
        ]
        if unique:
            parts.append(f"PRIMARY KEY ({', '.join(map(self.quote, key))})")
        elif self.line_id:
            parts.append(f"{LINE_ID} {self.line_id} PRIMARY KEY")
        return f"CREATE TABLE IF NOT EXISTS {self.qualified(name)} ({', '.join(parts)}{more})"


def covers(table: Table, columns: Sequence[Column]) -> bool:
    """Whether these columns are enough for a new row."""
    return all(column in columns for column in table.columns.values() if column.required)


def split_arguments(sql: str) -> list[str]:
    """At the commas outside texts and brackets, up to a closing bracket. Texts are left empty."""
    found, depth = [""], 0
    for letter in re.sub(r"'(?:[^'\\]|\\.)*'|\"[^\"]*\"|/\*.*?\*/", "''", sql, flags=re.DOTALL):
        if (depth := depth + (letter == "(") - (letter == ")")) < 0:
            break
        if letter == "," and not depth:
            found.append("")
        else:
            found[-1] += letter
    return [each.strip() for each in found] if sql.strip() else []
