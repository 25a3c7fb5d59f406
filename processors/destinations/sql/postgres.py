"""PostgreSQL. Rows travel as one JSON parameter, so a statement's text never grows with them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, ClassVar

from forebay.errors import ConfigError
from forebay.exact_json import Json, as_text, dumps
from processors.destinations.sql import values
from processors.destinations.sql.database import (
    BOOLEANS,
    LOCK_WAIT,
    MADE,
    NUMBERS,
    TEXTS,
    UNTYPED,
    Database,
    Fault,
    Kind,
    Rows,
)
from processors.destinations.sql.settings import Mode
from processors.destinations.sql.tables import Column, Row, Table

_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_MADE_FOR: dict[str, tuple[type, ...]] = {"text": TEXTS, "numeric": NUMBERS, "boolean": BOOLEANS}
_KEEPS: dict[str, type] = {"text": str, "character varying": str, "boolean": bool, "numeric": int}
_FAULTS: dict[str, Fault] = {  # by SQLSTATE, or else its class
    **dict.fromkeys(["21", "22", "23", "44", "54", "P0", "428C9"], "refused"),
    **dict.fromkeys(["23503", "23001", "40"], "failed"),
    "57014": "slow",
}

_BEGIN = """
SELECT set_config('statement_timeout', %s, true), set_config('TimeZone', 'UTC', true),
       set_config('idle_in_transaction_session_timeout', %s, true)"""

_TABLES = """
SELECT CASE WHEN pg_table_is_visible(pg_class.oid) THEN '' ELSE nspname || '.' END || relname
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'"""

_TABLE = "SELECT id::oid, obj_description(id, 'pg_class') FROM to_regclass(%s) AS id"

# The recursion follows each domain down to the type that it is made of.
_COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum, attname, atttypid AS type, atttypmod AS size,
           attnotnull AND NOT atthasdef AND attidentity = '' AS required,
           attgenerated <> '' AS generated, col_description(attrelid, attnum) AS remark,
           pg_get_expr(adbin, adrelid) AS fallback
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT attnum, attname, typbasetype, typtypmod, required, generated, remark,
           coalesce(fallback, typdefault)
    FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT attname, format_type(type, size), required, format_type(type, -1), generated, remark,
       coalesce(fallback, 'NULL')
FROM typed JOIN pg_type ON oid = type WHERE typtype <> 'd' ORDER BY attnum"""

_TYPES = """
SELECT coalesce(format_type(nullif(typbasetype, 0), typtypmod), format_type(oid, -1))
FROM unnest(%s::oid[]) WITH ORDINALITY AS given (type, n) JOIN pg_type ON oid = type ORDER BY n"""

_UNIQUE = """
SELECT ARRAY(
    SELECT attname::text FROM unnest(indkey[0:indnkeyatts - 1]) AS part
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = part)
FROM pg_index
WHERE indrelid = %s AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL"""


class Postgres(Database):
    types: ClassVar[Mapping[Kind, str]] = {
        "text": "text",
        "integer": "numeric",
        "number": "numeric",
        "boolean": "boolean",
        "instant": "timestamptz",
        "date": "date",
        "json": "jsonb",
        "unknown": "text",
    }
    line_id = "bigint GENERATED ALWAYS AS IDENTITY"
    tables_sql = _TABLES

    @staticmethod
    def prepare(driver: Any) -> None:
        """Does nothing, since behind PgBouncer only a transaction's own settings hold."""

    @staticmethod
    def classify(error: Any) -> Fault:
        if error.diag.source_function == "ExecWithCheckOptions":
            return "refused"  # a row-level policy, which has the code of a missing privilege
        state = error.sqlstate or ""
        return _FAULTS.get(state) or _FAULTS.get(state[:2], "blocked")

    def begin(self, seconds: float, *, writing: bool) -> None:
        limit = str(int(seconds * 1000) + 1)
        self.run(_BEGIN, limit, limit)

    def limit_lock_wait(self, seconds: float) -> None:
        self.run(f"SET LOCAL lock_timeout = {int(seconds * 1000) + 1}")  # 0 is no limit

    def stop_deferring(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def probe(self, table: Table, mode: Mode) -> None:
        if mode == "update":
            super().probe(table, mode)
        else:  # an identity column cannot be set, even to itself
            self.insert(table, table.key or [*table.columns.values()][:1], [])
        self._connection.rollback()  # whatever a trigger on the statement did

    def parameters(self, pieces: Sequence[str]) -> list[Column]:
        """The protocol describes any statement, where SQL's PREPARE would refuse a CALL."""
        from psycopg.generators import execute  # which other databases need not load

        driver: Any = self._connection.connection.dbapi_connection
        sql = "".join(f"{piece}${n}" for n, piece in enumerate(pieces[:-1], 1)) + pieces[-1]
        # The blocking forms of these calls can hold the GIL, and so stop every thread.
        driver.pgconn.send_prepare(b"", sql.encode())
        if problem := driver.wait(execute(driver.pgconn))[0].error_message:
            first = problem.decode(errors="replace").partition("\n")[0].removeprefix("ERROR:  ")
            raise ConfigError(f"The database refuses the statement: {first}. Mend it.")
        driver.pgconn.send_describe_prepared(b"")
        [described] = driver.wait(execute(driver.pgconn))
        oids = [described.param_type(n) for n in range(described.nparams)]
        return [_column("", declared) for declared in self.run(_TYPES, oids).scalars()]

    def call(self, pieces: Sequence[str], values: Sequence[Any]) -> None:
        """Each value goes as text, which the server reads as the type that it described."""
        super().call(pieces, [None if value is None else as_text(value) for value in values])

    def cell(self, column: Column) -> str:
        return f"%s::{column.cast}"

    def insert_one(self, table: Table, row: Row, *, may_lose: bool) -> bool:
        insert = f"{_given(row.columns)} {self._insert(table, row.columns)}"
        conflict = " ON CONFLICT DO NOTHING" * may_lose
        return bool(self.run(insert + conflict, dumps([row.values])).rowcount)

    def reflect(self, name: str) -> Table | None:
        # CREATE TABLE People makes a table named people, and that is the one meant.
        for spelling in dict.fromkeys([name, name.lower()]):
            sql = self.qualified(spelling)
            oid, comment = self.run(_TABLE, sql.replace("%%", "%")).one()
            if oid:
                unique = list(map(set, self.run(_UNIQUE, oid).scalars()))
                table = Table(name, sql, {}, unique, made=MADE in (comment or ""))
                self._read_columns(table, oid)
                return table
        return None

    def _read_columns(self, table: Table, oid: int) -> None:
        for name, declared, required, cast, generated, remark, default in self.run(_COLUMNS, oid):
            if generated:
                table.reserved.append(name)
                continue
            made_for = _MADE_FOR.get(declared, ()) if table.made else ()
            untyped = (declared, remark) == ("text", UNTYPED)
            table.columns[name] = replace(
                _column(name, declared),
                required=required,
                cast=cast,
                made_for=None if untyped else made_for,
                default=f"({default.replace('%', '%%')})",
            )

    def column_name(self, field: str) -> str | None:
        return f"{field}_" if field in _SYSTEM_COLUMNS else super().column_name(field)

    def create(
        self, name: str, kinds: Mapping[str, Kind], key: Sequence[str], unique: bool
    ) -> None:
        types = {column: self.types[kind] for column, kind in kinds.items()}
        sql = self.qualified(name)
        self.run(self.create_sql(name, types, key, unique))
        self.run(f"COMMENT ON TABLE {sql} IS '{MADE}'")
        self._mark_untyped(sql, kinds)
        if not unique:
            self.run(f"CREATE INDEX ON {sql} ({', '.join(map(self.quote, key))})")

    @contextmanager
    def altering(self, name: str) -> Iterator[None]:
        self.limit_lock_wait(LOCK_WAIT)
        if table := self.reflect(name):
            self.run(f"LOCK TABLE {table.sql}")
        yield

    def add_columns(self, table: Table, kinds: Mapping[str, Kind]) -> None:
        super().add_columns(table, kinds)
        self._mark_untyped(table.sql, kinds)

    def set_type(self, table: Table, column: str, kind: Kind) -> None:
        name, declared = self.quote(column), self.types[kind]
        if declared != "text":
            self.run(
                f"ALTER TABLE {table.sql} ALTER {name} TYPE {declared} USING {name}::{declared}"
            )
        self.run(f"COMMENT ON COLUMN {table.sql}.{name} IS NULL")

    def _mark_untyped(self, sql: str, kinds: Mapping[str, Kind]) -> None:
        for column, kind in kinds.items():
            if kind == "unknown":
                self.run(f"COMMENT ON COLUMN {sql}.{self.quote(column)} IS '{UNTYPED}'")

    def upsert(self, table: Table, columns: Sequence[Column], rows: Rows) -> None:
        insert = self._insert(table, columns)
        conflict = f"ON CONFLICT ({self.names(table.key)}) DO"
        changed = [(n, self.quote(column.name)) for n, column in enumerate(columns)]
        del changed[: len(table.key)]
        if changed:
            again = ", ".join(f"{name} = excluded.{name}" for _, name in changed)
            conflict += f" UPDATE SET {again}"
            changes = ", ".join(f"{name} = given.c{n}" for n, name in changed)
            found = f"UPDATE {table.sql} AS target SET {changes} FROM given"
            found += f" WHERE {self._joined(table)} RETURNING given.n"
        else:
            conflict += " NOTHING"
            found = f"SELECT given.n FROM given JOIN {table.sql} AS target ON {self._joined(table)}"
        if len(columns) < len(table.columns):
            # ON CONFLICT alone would hold the absent columns to NOT NULL and CHECK, even in a
            # row that already has them.
            insert = f", found AS ({found}) {insert} WHERE n NOT IN (SELECT n FROM found)"
        self.run(f"{_given(columns)} {insert} {conflict}", dumps(rows))

    def insert(self, table: Table, columns: Sequence[Column], rows: Rows) -> None:
        self.run(f"{_given(columns)} {self._insert(table, columns)}", dumps(rows))

    def delete(self, table: Table, keys: Rows) -> None:
        delete = f"DELETE FROM {table.sql} AS target USING given WHERE {self._joined(table)}"
        self.run(f"{_given(table.key)} {delete}", dumps(keys))

    def _insert(self, table: Table, columns: Sequence[Column]) -> str:
        picked = ", ".join(f"c{n}" for n in range(len(columns)))
        target = f"{table.sql} ({self.names(columns)}) OVERRIDING SYSTEM VALUE"
        return f"INSERT INTO {target} SELECT {picked} FROM given"

    def _joined(self, table: Table) -> str:
        names = (self.quote(column.name) for column in table.key)
        return " AND ".join(f"target.{name} = given.c{n}" for n, name in enumerate(names))


def _given(columns: Sequence[Column]) -> str:
    cells = ", ".join(f"(cells->>{n})::{each.cast} AS c{n}" for n, each in enumerate(columns))
    rows = "jsonb_array_elements(%s::jsonb) WITH ORDINALITY AS rows (cells, n)"
    return f"WITH given AS (SELECT n, {cells} FROM {rows})"


def _column(name: str, declared: str) -> Column:
    convert = _converter(declared)
    takes_json = convert is dumps or declared.endswith("[]")
    return Column(name, declared, convert, takes_json=takes_json, keeps=_KEEPS.get(declared))


def _converter(declared: str) -> values.Converter:
    if declared.endswith("[]"):
        return _array(_converter(declared.removesuffix("[]")))
    match values.split_type(declared):
        case "smallint" | "integer" | "bigint" as name, _:
            return values.signed({"smallint": 16, "integer": 32, "bigint": 64}[name])
        case "numeric", [precision, scale]:
            return values.decimal(precision, scale)
        case "numeric", _:
            return values.decimal(131072 + 16383, 16383)
        case "money", _:
            return values.decimal(19, 2)
        case "double precision", _:
            return values.double
        case "real", _:
            return values.single(9)
        case "boolean", _:
            return values.boolean
        case "json" | "jsonb", _:
            return dumps
        case "date", _:
            return values.date
        case "timestamp with time zone" | "timestamp without time zone" as name, sizes:
            return values.timestamp(sizes[0] if sizes else 6, zoned="without" not in name)
        case "time with time zone" | "time without time zone" as name, sizes:
            return values.time_of_day(sizes[0] if sizes else 6, zoned="without" not in name)
        case "interval", sizes:
            return _interval(sizes[0] if sizes else 6)
        case "bytea", _:
            return lambda value: f"\\x{as_text(value).encode().hex()}"
        case "character varying" | "character", [longest]:
            return _text(values.text(longest))
        case '"char"' | "name" as name, _:
            return _text(values.text(63 if name == "name" else 1))
        case name, _ if name.endswith("range"):
            return _text(_only_text)  # the server would read the list [1,5] as a range
    return _text(as_text)  # text, or a type such as uuid or an enum that the server reads from text


def _text(convert: values.Converter) -> values.Converter:
    def without_nul(value: Json) -> Any:
        if "\0" in (written := convert(value)):
            raise ValueError("has a NUL character, which PostgreSQL cannot store")
        return written

    return without_nul


def _only_text(value: Json) -> str:
    if not isinstance(value, str):
        raise ValueError("is not a text")
    return value


def _interval(places: int) -> values.Converter:
    def convert(value: Json) -> str:
        if not isinstance(value, str) or values.NUMBER.fullmatch(value.strip()):
            raise ValueError("does not name its unit, as PT90S and 90 seconds do")
        for fraction in re.findall(r"\.[0-9]+", value):
            if not values.fits_scale(Decimal(fraction), places):
                raise ValueError(f"would be rounded to {places} decimal places")
        return value

    return values.blank_is_null(convert)


def _array(convert: values.Converter) -> values.Converter:
    def element(item: Json) -> str:
        if item is None or (converted := convert(item)) is None:
            return "NULL"
        if type(converted) is str and type(item) is not str and convert is not dumps:
            raise ValueError("has an item that would be turned into text")
        return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", as_text(converted)))

    def literal(value: Json) -> str:
        items = value if isinstance(value, list) else [value]  # XML cannot say "a list of one"
        return f"{{{','.join(map(element, items))}}}"

    return values.blank_is_null(literal)
