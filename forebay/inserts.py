"""Inserts many rows at once: by COPY on PostgreSQL, and by long lists of VALUES on SQLite.

Values travel as they are, so nothing is escaped or parsed on its way.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, compress, count, islice
from typing import Any

from sqlalchemy import BigInteger, Boolean, Connection, Double, Integer, Table, Text
from sqlalchemy.exc import DBAPIError

# Each step of a statement lets go of the GIL and must wait for it again, so the steps are few.
_SQLITE_ROWS = 512
_SHARING_ROWS = 16  # fewer would have values in common by chance, and so need many statements
# The first that a column's type is an instance of. Any other column holds bytes.
_POSTGRES_TYPES = {
    BigInteger: "int8",
    Integer: "int4",
    Double: "float8",
    Boolean: "bool",
    Text: "text",
}


def load(
    connection: Connection, table: Table, columns: tuple[str, ...], rows: Iterable[Sequence[Any]]
) -> None:
    """Each row has a value for each of the columns, in its stored form."""
    remaining = iter(rows)
    if (first := next(remaining, None)) is None:
        return
    write = _insert if connection.dialect.name == "sqlite" else _copy
    write(connection, table, columns, chain([first], remaining))


def _insert(
    connection: Connection, table: Table, columns: tuple[str, ...], rows: Iterable[Sequence[Any]]
) -> None:
    """The lengths of the lists are powers of two, so that the driver's cache has the statements.

    Binding values takes the driver longer than SQLite takes to write them, most of all nulls. So a
    column that has one value in a whole list is bound once.
    """
    while some := list(islice(rows, _SQLITE_ROWS)):
        while some:
            size = 1 << (len(some).bit_length() - 1)
            by_column = list(zip(*some[:size], strict=True))
            alike = (size >= _SHARING_ROWS and one.count(one[0]) == size for one in by_column[1:])
            shared = (False, *alike)  # a list of VALUES needs a column
            own = [one for one, is_shared in zip(by_column, shared, strict=True) if not is_shared]
            values = (
                *(one[0] for one in compress(by_column, shared)),
                *chain.from_iterable(zip(*own, strict=True)),
            )
            connection.exec_driver_sql(_insert_sql(table, columns, shared, size), values)
            del some[:size]


@lru_cache(maxsize=256)
def _insert_sql(table: Table, columns: tuple[str, ...], shared: tuple[bool, ...], rows: int) -> str:
    numbers = count(1)
    picked = ", ".join("?" if is_shared else f"column{next(numbers)}" for is_shared in shared)
    row = f"({','.join('?' * shared.count(False))})"
    listed = f"SELECT {picked} FROM (VALUES {','.join([row] * rows)})"
    return f"INSERT INTO {table.name} ({', '.join(columns)}) {listed}"


def _copy(
    connection: Connection, table: Table, columns: tuple[str, ...], rows: Iterable[Sequence[Any]]
) -> None:
    sql = f"COPY {table.name} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
    driver: Any = connection.connection.driver_connection
    failure = connection.dialect.loaded_dbapi.Error
    try:
        with driver.cursor() as cursor, cursor.copy(sql) as stream:
            stream.set_types(_postgres_types(table, columns))
            for row in rows:
                stream.write_row(row)
    except failure as error:  # SQLAlchemy has no COPY, so its part in an error is done here
        if driver.closed:
            connection.invalidate(error)
        raise DBAPIError.instance(sql, None, error, failure) from error


@lru_cache(maxsize=256)
def _postgres_types(table: Table, columns: tuple[str, ...]) -> list[str]:
    def name_of(kind: object) -> str:
        kind = getattr(kind, "impl_instance", kind)  # of a TypeDecorator
        return next(
            (name for one, name in _POSTGRES_TYPES.items() if isinstance(kind, one)), "bytea"
        )

    return [name_of(table.c[column].type) for column in columns]
