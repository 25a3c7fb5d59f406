"""Reads cells in a form that Python can compare, where no collation has a say."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from ipaddress import ip_address
from itertools import chain
from typing import Any
from uuid import UUID

from forebay.exact_json import dumps, loads
from processors.destinations.sql.database import Database, Rows
from processors.destinations.sql.mysql import MySql
from processors.destinations.sql.postgres import Postgres
from processors.destinations.sql.tables import Column, Table

_MYSQL_KEYS = 100  # in one statement
_PLACE = Column("place", "integer", int)


class Cells(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    def find(self, table: Table, columns: Sequence[Column], keys: Rows) -> Iterable[list[Any]]:
        """The rows that a write with each key would reach: the key's place, then the cells."""

    @abstractmethod
    def as_stored(self, columns: Sequence[Column], rows: Rows) -> list[list[Any]]:
        """What `find` would give if these values had been written."""

    def keys(self, table: Table) -> list[list[Any]]:
        """Those of all its rows, as `find` gives them."""
        query = f"SELECT {self._database.names(table.key)} FROM {table.sql}"
        return self.as_stored(table.key, self._database.run(query).all())

    def _numbered(self, columns: Sequence[Column], found: Rows) -> list[list[Any]]:
        return self.as_stored([_PLACE, *columns], found)

    def _of_target(self, columns: Sequence[Column]) -> list[str]:
        return [f"target.{self._database.quote(column.name)}" for column in columns]


class _PostgresCells(Cells):
    """The server casts what is expected to the column's type, and writes both sides as JSON."""

    def find(self, table: Table, columns: Sequence[Column], keys: Rows) -> Iterable[list[Any]]:
        pairs = zip(self._of_target(table.key), table.key, strict=True)
        on = (
            f"{name} = (given.cells->>{n})::{column.cast}" for n, (name, column) in enumerate(pairs)
        )
        joined = f"JOIN {table.sql} AS target ON {' AND '.join(on)}"
        return self._select(self._of_target(columns), keys, joined)

    def as_stored(self, columns: Sequence[Column], rows: Rows) -> list[list[Any]]:
        casts = [f"(given.cells->>{n})::{column.declared}" for n, column in enumerate(columns)]
        return [row[1:] for row in self._select(casts, rows, "ORDER BY given.n")]

    def keys(self, table: Table) -> list[list[Any]]:
        query = f"SELECT json_build_array({self._database.names(table.key)})::text FROM {table.sql}"
        return list(map(loads, self._database.run(query).scalars()))

    def _select(self, cells: list[str], given: Rows, rest: str) -> Iterable[list[Any]]:
        picked = ", ".join(f"to_json({cell})" for cell in ["given.n - 1", *cells])
        rows = "jsonb_array_elements(%s::jsonb) WITH ORDINALITY AS given (cells, n)"
        query = f"SELECT to_json(ARRAY[{picked}])::text FROM {rows} {rest}"
        return map(loads, self._database.run(query, dumps(given)).scalars().all())


class _SqliteCells(Cells):
    def find(self, table: Table, columns: Sequence[Column], keys: Rows) -> Iterable[list[Any]]:
        names = self._of_target(table.key)
        marks = ", ".join("?" * len(names))
        given = ", ".join(f"({n}, {marks})" for n in range(len(keys)))
        on = " AND ".join(f"{name} = given.column{n}" for n, name in enumerate(names, 2))
        query = (
            f"SELECT given.column1, {', '.join(self._of_target(columns))} "
            f"FROM (VALUES {given}) AS given CROSS JOIN {table.sql} AS target ON {on}"
        )
        return self._numbered(columns, self._database.run(query, *chain.from_iterable(keys)).all())

    def as_stored(self, columns: Sequence[Column], rows: Rows) -> list[list[Any]]:
        stored = list(map(list, rows))
        if bool in map(type, chain.from_iterable(stored)):
            stored = [[int(cell) if type(cell) is bool else cell for cell in row] for row in stored]
        for n, column in enumerate(columns):
            for row in stored if "JSON" in column.declared.upper() else ():
                with suppress(ValueError):
                    row[n] = loads(cell) if isinstance(cell := row[n], str) else cell
        return stored


class _MySqlCells(Cells):
    def find(self, table: Table, columns: Sequence[Column], keys: Rows) -> Iterable[list[Any]]:
        # A join with a table of the keys would compare them by the connection's collation.
        where = " AND ".join(f"{name} = %s" for name in self._of_target(table.key))
        picked = (  # by itself, a float is sent with only six digits
            f"{name} + 0e0" if _mysql_type(column) == "float" else name
            for name, column in zip(self._of_target(columns), columns, strict=True)
        )
        one = f"SELECT %s, {', '.join(picked)} FROM {table.sql} AS target"
        numbered = [(n, *key) for n, key in enumerate(keys)]
        for start in range(0, len(keys), _MYSQL_KEYS):
            some = numbered[start : start + _MYSQL_KEYS]
            query = " UNION ALL ".join([f"{one} WHERE {where}"] * len(some))
            found = self._database.run(query, *chain.from_iterable(some)).all()
            yield from self._numbered(columns, found)

    def as_stored(self, columns: Sequence[Column], rows: Rows) -> list[list[Any]]:
        types = list(map(_mysql_type, columns))
        return [[_mysql_cell(*pair) for pair in zip(types, row, strict=True)] for row in rows]


def _mysql_type(column: Column) -> str:
    if column.convert is dumps:  # MariaDB's JSON type is declared as text
        return "json"
    return column.declared.partition("(")[0].split()[0].lower()


def _mysql_cell(type: str, value: Any) -> Any:
    """One form for a value as it is written and as the driver reads it back."""
    try:
        match type, value:
            case _, bool():
                return int(value)
            case "float", float():
                return struct.unpack("f", struct.pack("f", value))[0]
            case "bit", bytes():
                return int.from_bytes(value)
            case "binary", bytes() | str():
                return _mysql_cell("blob", value).rstrip("\0")
            case _, bytes():
                return value.decode(errors="surrogateescape")
            case _, date():
                return str(value)
            case "time", timedelta() if not value.days:
                return datetime.fromtimestamp(value.total_seconds(), UTC).time().isoformat()
            case "time", str():
                return time.fromisoformat(value).isoformat()
            case "char", str():
                return value.rstrip(" ")
            case "set", str():
                return ",".join(sorted(set(value.lower().split(","))))
            case "json", str():
                return loads(value)
            case "uuid", str():
                return str(UUID(value))
            case "inet6", str():
                return str(ip_address(value))
    except ValueError:  # the column would refuse it, so it differs from whatever is there
        pass
    return value


def spelled(key: Sequence[Any]) -> str:
    """A key's cells as one text."""
    return dumps([*map(str, key)]) if key[1:] else str(key[0])


def cells_of(database: Database) -> Cells:
    if isinstance(database, Postgres):
        return _PostgresCells(database)
    return _MySqlCells(database) if isinstance(database, MySql) else _SqliteCells(database)
