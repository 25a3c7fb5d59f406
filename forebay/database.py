"""The store: SQLite or PostgreSQL behind one kind of transaction."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Column,
    Connection,
    CursorResult,
    Executable,
    MetaData,
    Row,
    Table,
    Text,
    exc,
    make_url,
)

from forebay import bulk, inserts
from forebay.clock import Clock
from forebay.compression import PackedJson, pack
from forebay.encrypted import KEYRINGS, encrypt_row, encrypt_rows, protected_among
from forebay.errors import ConfigError, DataError, StoreError
from forebay.keyring import NO_KEY, Keyring, lacking
from forebay.pools import Guard, Pool, PoolSettings, deadline, describe
from forebay.revisions import PostgresRevisions, SqliteRevisions

FORMAT = "0015"  # the newest migration's number
VERSION_TABLE = "forebay_version"
metadata = MetaData()  # every name starts with forebay_, so the database can hold other things

# Ids and keys sort by their bytes on both stores, whatever the server's locale.
Key = Text().with_variant(Text(collation="C"), "postgresql")

# Settings are local to the transaction, so that they hold behind PgBouncer.
DURABLE_POSTGRES = """CASE current_setting('synchronous_commit')
  WHEN 'off' THEN set_config('synchronous_commit', 'on', true) ELSE '' END"""
# A frozen host must not keep its locks. And a queue's statistics are always stale: left to them,
# the planner would read and sort a whole backlog to find its head.
_BEGIN_POSTGRES = f"""
SELECT extract(epoch FROM clock_timestamp())::float8, {DURABLE_POSTGRES},
  set_config('idle_in_transaction_session_timeout', '30s', true),
  set_config('enable_seqscan', 'off', true),
  set_config('enable_bitmapscan', 'off', true),
  set_config('jit', 'off', true)
"""
# Shorter than that, or a frozen host's transactions that queue for one row would hold it in turn.
_BEGIN_ROUTINE = f"{_BEGIN_POSTGRES}, set_config('lock_timeout', '20s', true)"
# A host that freezes during a COPY is not idle, so no timeout of the server's frees its locks.
_END_STALLED_COPIES = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND query ^@ 'COPY forebay_'
  AND state = 'active' AND wait_event = 'ClientRead' AND query_start < now() - interval '15 s'
"""
_LOCK_TIMEOUT = "55P03"
STORED_FORMAT = f"(SELECT version_num FROM {VERSION_TABLE})"
STORED_KEY = "(SELECT id FROM forebay_keys WHERE state = 'writes')"
_ROUTINE_SECONDS = 120  # a write that is given longer, such as a migration, may wait as long
_SQLITE_LOCK_WAIT = 15
_SQLITE_POLL = 0.05  # the longest between two of its tries for the lock, in its first 0.2 s
_LARGE = 10 * 2**20
# RETURNING and DROP COLUMN came in 3.35.0, and the latter could corrupt a file until 3.35.5.
OLDEST_SQLITE = (3, 35, 5)


@dataclass(slots=True)
class Transaction:
    connection: Connection
    now: float  # on the database's clock, which all hosts share
    key: str = NO_KEY  # the id of the one that it writes with

    @property
    def keyring(self) -> Keyring:
        return KEYRINGS[self.connection.dialect]

    def encrypted(self, table: Table, row: Mapping[str, Any]) -> dict[str, Any]:
        """For a statement of the caller's own. The methods below do this themselves."""
        return encrypt_row(self.keyring, self.key, table, row)

    def run(self, statement: Executable, **parameters: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def lookup(
        self, query: bulk.Query, column: Column[str], keys: Collection[str], **parameters: Any
    ) -> Sequence[Row[*tuple[Any, ...]]]:
        """The query's rows whose column holds one of these keys, of which none may repeat."""
        if not keys:
            return ()
        return self.run(bulk.lookup(query, column, self._dialect), keys=keys, **parameters).all()

    def remove(self, column: Column[str], keys: Collection[str], **equal: str) -> None:
        """Deletes rows that nobody else can be changing, as `lookup` would find them."""
        if keys:
            self.run(bulk.removal(column, tuple(equal), self._dialect), keys=keys, **equal)

    def load(self, table: Table, rows: Iterable[Sequence[Any]]) -> None:
        """Inserts rows that have all the table's columns, in its order and their stored form."""
        self._load(table, tuple(table.c.keys()), rows)

    def insert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """The rows all have the same columns."""
        names = tuple(rows[0]) if rows else ()
        packed = {name for name in names if isinstance(table.c[name].type, PackedJson)}
        values = ([pack(row[n]) if n in packed else row[n] for n in names] for row in rows)
        self._load(table, names, values)

    def upsert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        self._change("upsert", table, rows)

    def update(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> int:
        """Each row holds its primary key and the columns to set. Returns how many were found."""
        return self._change("update", table, rows)

    def _load(self, table: Table, names: tuple[str, ...], rows: Iterable[Sequence[Any]]) -> None:
        if self.key != NO_KEY and (columns := protected_among(table, names)):
            rows = encrypt_rows(self.keyring, self.key, columns, rows)
        inserts.load(self.connection, table, names, rows)

    def _change(self, verb: bulk.Verb, table: Table, rows: Sequence[Mapping[str, Any]]) -> int:
        if not rows:
            return 0
        names = tuple(rows[0])
        if self.key != NO_KEY and (columns := protected_among(table, names)):
            given = (map(row.__getitem__, names) for row in rows)
            encrypted = encrypt_rows(self.keyring, self.key, columns, given)
            rows = [dict(zip(names, row, strict=True)) for row in encrypted]
        statement, parameters = bulk.change(verb, table, rows, self._dialect)
        return self.run(statement, **parameters).rowcount

    @property
    def _dialect(self) -> str:
        return self.connection.dialect.name


class Store:
    def __init__(
        self,
        url: str,
        pool: PoolSettings,
        name: str,
        clock: Clock | None = None,
        *,
        keyring: Keyring | None = None,
    ) -> None:
        """`clock` stands in for the database's own."""
        self.file = _sqlite_file(url)
        self.pool = Pool(url, pool, name, on_connect=_configure_sqlite if self.file else None)
        self._clock = clock
        self.keyring = KEYRINGS[self.pool.engine.dialect] = keyring or Keyring()
        self.key = NO_KEY  # the id of the one that the store was last seen to write with
        # Set once the store has been found in this release's format. From then on each write
        # checks that it still is, since a newer release may migrate it at any time.
        self.is_current = False
        self._write_lock = threading.Lock()
        self._revisions = SqliteRevisions(self.file) if self.file else PostgresRevisions(self.pool)

    def close(self) -> None:
        self._revisions.close()
        self.pool.close()

    def revision(self) -> object:
        """A value that changes with each commit, by anyone. Only one thread may ask.

        It may also change for nothing, as while the store fails: whoever then reads is told why.
        """
        return self._revisions.current()

    @contextmanager
    def connect(self, within: float) -> Iterator[Connection]:
        """A bare connection, which is cut off after `within` seconds even if the server hangs."""
        try:
            with self.pool.engine.connect() as connection, deadline(connection, within):
                try:
                    yield connection
                except exc.OperationalError as error:
                    if sqlstate(error) == _LOCK_TIMEOUT:
                        connection.rollback()
                        connection.exec_driver_sql(_END_STALLED_COPIES)
                    raise
        except exc.SQLAlchemyError as error:
            if _is_about_values(error):  # it would happen again, so it is no outage to wait out
                raise DataError(f"The store refused a value: {describe(error)[:1000]}") from error
            raise _unusable(error) from error

    @contextmanager
    def read(self, within: float = 30) -> Iterator[Transaction]:
        """Everything read inside comes from one snapshot."""
        with self.connect(within) as connection:
            if self.file:
                connection.exec_driver_sql("BEGIN")
                now = time.time()
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                now = connection.exec_driver_sql(_BEGIN_POSTGRES).scalar_one()
            yield Transaction(connection, self._clock() if self._clock else now)

    @contextmanager
    def write(
        self, within: float = _ROUTINE_SECONDS, *, commit: bool = True
    ) -> Iterator[Transaction]:
        with self._sqlite_write_lock(), self.connect(within) as connection:
            known = f"'{FORMAT}', '{NO_KEY}'"
            state = f"{STORED_FORMAT}, {STORED_KEY}" if self.is_current else known
            if self.file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                now, (found, key) = time.time(), connection.exec_driver_sql(f"SELECT {state}").one()
            else:
                begin = _BEGIN_ROUTINE if within <= _ROUTINE_SECONDS else _BEGIN_POSTGRES
                now, *_, found, key = connection.exec_driver_sql(f"{begin}, {state}").one()
            if found != FORMAT:
                raise too_new(found)
            if not self.keyring.has(key):
                raise StoreError(lacking(key))
            self.key = key
            yield Transaction(connection, self._clock() if self._clock else now, key)
            if commit:
                connection.commit()

    def has_new_key(self, error: StoreError) -> bool:
        """After `commit_at_once` has failed: whether that was for a key which it has now learnt."""
        if not isinstance(error.__cause__, self.pool.engine.dialect.loaded_dbapi.IntegrityError):
            return False
        before = self.key
        with self.write(within=3):
            return self.key != before

    def make_way(self) -> None:
        """For long work, between two writes. Other processes get SQLite's lock only by polling."""
        if self.file:
            with self._sqlite_write_lock():
                time.sleep(_SQLITE_POLL)

    def commit_at_once(self, sql: str, text: str, blob: bytes, within: float) -> None:
        """A statement with two parameters, as a transaction of its own.

        It is a single call into the driver: each further one would have to wait for the GIL
        behind a busy event loop.
        """
        failures = (exc.SQLAlchemyError, self.pool.engine.dialect.loaded_dbapi.Error)
        try:
            with self._sqlite_write_lock(), closing(self.pool.engine.raw_connection()) as pooled:
                driver: Any = pooled.driver_connection
                guard = Guard(driver, within, failures)
                try:
                    with guard:
                        if self.file:
                            driver.execute(sql, (text, blob))
                        else:
                            _run_postgres(driver, sql, [text.encode(), blob])
                except failures:
                    pooled.invalidate()
                    raise
                # The guard may have shut the socket just after the commit. And the driver would
                # keep the memory that a large body took.
                if guard.fired or len(blob) > _LARGE:
                    pooled.invalidate()
        except failures as error:
            raise _unusable(error) from error

    @contextmanager
    def _sqlite_write_lock(self) -> Iterator[None]:
        """SQLite polls for its write lock, so threads queue here and wake the moment it is free."""
        if not self.file:
            yield
            return
        if not self._write_lock.acquire(timeout=_SQLITE_LOCK_WAIT):
            raise StoreError("The store cannot be used: database is locked")
        try:
            yield
        finally:
            self._write_lock.release()


def too_new(format: object) -> StoreError:
    return StoreError(f"A newer Forebay has put the store in format {format}. Upgrade this one.")


def sqlstate(error: exc.SQLAlchemyError) -> str:
    return getattr(getattr(error, "orig", None), "sqlstate", None) or ""


def _is_about_values(error: exc.SQLAlchemyError) -> bool:
    """A bad value, or one past a limit: PostgreSQL's class 54, or its 1 GB for one allocation."""
    state = sqlstate(error)
    too_large = state == "XX000" and "alloc request size" in describe(error)
    return isinstance(error, exc.DataError) or state.startswith("54") or too_large


def _unusable(error: BaseException) -> StoreError:
    return StoreError(f"The store cannot be used: {describe(error)}")


def _run_postgres(driver: Any, sql: str, values: list[bytes]) -> None:
    from psycopg import errors, pq  # which a SQLite store never loads

    result = driver.pgconn.exec_params(sql.encode(), values, None, [pq.Format.BINARY] * len(values))
    if result.status != pq.ExecStatus.TUPLES_OK:
        raise errors.error_from_result(result)


def _sqlite_file(url: str) -> Path | None:
    if url.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
        return None
    if not url.startswith("sqlite:///") or make_url(url).database in ("", ":memory:"):
        raise ConfigError("store.url: write postgresql://USER@HOST/DATABASE or sqlite:///FILE.")
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise ConfigError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the store needs "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or newer. Install Forebay under a Python with a "
            "newer SQLite, such as uv's or conda-forge's, or set store.url to PostgreSQL."
        )
    file = Path(make_url(url).database or "")
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot make the folder {file.parent}: {error.strerror}.") from None
    return file


def _configure_sqlite(connection: sqlite3.Connection) -> None:
    connection.isolation_level = None  # transactions begin where the code says so
    connection.execute(f"PRAGMA busy_timeout = {_SQLITE_LOCK_WAIT * 1000}")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync stops at the drive's cache
    connection.execute(f"PRAGMA journal_size_limit = {32 * 2**20}")
