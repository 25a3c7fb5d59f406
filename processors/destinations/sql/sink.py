"""Writes batches within their time, in as few transactions as the rows and the database allow."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from forebay.errors import ConfigError, DataError, ForebayError
from forebay.exact_json import loads
from forebay.pools import (
    Pool,
    PoolBusyError,
    PoolSettings,
    deadline,
    describe,
    join_pool,
    leave_pool,
    parse_url,
)
from forebay.secrets import scrub
from processors.destinations.base import Attempt, Delivery, Sink
from processors.destinations.sql.changes import Parsed, RowChange, apply, fit, lines_of
from processors.destinations.sql.database import Database, Fault
from processors.destinations.sql.mysql import MySql
from processors.destinations.sql.names import listed
from processors.destinations.sql.postgres import Postgres
from processors.destinations.sql.settings import SqlSettings
from processors.destinations.sql.spellings import folding_of
from processors.destinations.sql.sqlite import Sqlite
from processors.destinations.sql.table_set import TableSet, layout_of
from processors.destinations.sql.tables import NoColumnError, Table
from processors.settings import ProcessorSettings

_DATABASES: dict[str, type[Database]] = {
    "postgresql": Postgres,
    "mysql": MySql,
    "mariadb": MySql,
    "sqlite": Sqlite,
}
_DELIVERED = Attempt("delivered")
_UNSENT = Attempt("unsent")
_STALLED = "the database is locked, frozen or too slow"
_ROW_LOCK_WAIT = 0.25  # seconds
_FOLDING_LASTS = 60  # seconds, since a new collation does not show in a column's type

Attempts = list[Attempt | None]
T = TypeVar("T")


class _TimeUpError(ForebayError):
    pass


class SqlSink(Sink):
    batch = 1000
    grace = 1
    pool: Pool

    def __init__(
        self,
        settings: SqlSettings,
        name: str,
        pool: PoolSettings,
        processors: Mapping[str, ProcessorSettings],
        folder: Path,
    ) -> None:
        url = parse_url(settings.url.reveal(), name)
        if (backend := url.get_backend_name()) not in _DATABASES:
            raise ConfigError(
                f"The database URL of {name} starts with {backend}://. "
                "A SQL destination writes to postgresql://, mysql://, mariadb:// or sqlite://."
            )
        if backend == "sqlite":
            url = _beside(folder, url)
        self.clock = time.monotonic
        self._settings = settings
        self._database = _DATABASES[backend]
        self._table_set = TableSet(settings, processors)
        self.pool = join_pool(url, pool, name, self._database.prepare)
        # Its own thread, so that a database that hangs holds up no other destination.
        self._thread = ThreadPoolExecutor(1, f"sql-{name}")
        self._chunk_size = self.batch  # rows in the next transaction
        self._folding_for: object = None

    async def send(self, deliveries: Sequence[Delivery]) -> list[Attempt]:
        timeout = self._settings.timeout
        attempts: Attempts = [None] * len(deliveries)
        work = asyncio.get_running_loop().run_in_executor(
            self._thread, self._send, deliveries, attempts, self.clock() + timeout
        )
        try:
            rest = await asyncio.wait_for(work, timeout)
        except TimeoutError:  # the thread may go on waiting for a connection, but cannot commit
            rest = Attempt("unreachable", f"{_STALLED}: no answer within {timeout:g} s")
        return [attempt or rest for attempt in attempts]

    async def check(self) -> str:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, self._look, self._table_set.check)

    async def layout(self) -> str | None:
        loop = asyncio.get_running_loop()
        reflect = self._table_set.reflect
        parent, children = await loop.run_in_executor(self._thread, self._look, reflect)
        return layout_of([parent, *children.values()]) if parent else None

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(leave_pool, self.pool)

    def _look(self, read: Callable[[Database], T]) -> T:
        try:
            with self._transaction(
                self.clock() + self._settings.timeout, writing=False
            ) as database:
                return read(database)
        except (SQLAlchemyError, _TimeUpError) as error:
            problem = f"Cannot look at table {self._settings.table}: {describe(error).rstrip('.')}"
            raise ForebayError(f"{problem}. Check the url and the database.") from None

    def _send(self, deliveries: Sequence[Delivery], attempts: Attempts, due: float) -> Attempt:
        """Fills in `attempts` as it goes, and returns the attempt for those it did not get to."""
        batch = []
        for place, delivery in enumerate(deliveries):
            try:
                batch.append(self._parse(place, delivery))
            except DataError as error:
                attempts[place] = Attempt("refused", describe(error))
        try:
            parent, children = self._tables(batch, self._sooner(due, 0.9))
            if parent:
                self._learn_folding([parent, *children.values()], self._sooner(due, 0.9))
        except (SQLAlchemyError, ForebayError) as error:
            return Attempt("unreachable", describe(error))
        if not parent:
            return _DELIVERED  # only deletes, and no table to delete from
        changes, errors = self._fit(batch, parent, children)
        tables = [parent, *children.values()]
        lacking = {place for place, error in errors.items() if isinstance(error, NoColumnError)}
        if any(table.grows and table.left_out for table in tables):
            lacking.update(change.place for change in changes if change.left_out)
        if lacking:
            try:
                held = self._extend(tables, [each for each in batch if each.place in lacking], due)
                parent, children = self._tables(batch, self._sooner(due, 0.9))
            except (SQLAlchemyError, ForebayError) as error:
                return Attempt("unreachable", describe(error))
            if not parent:
                return _DELIVERED
            for place, attempt in held.items():
                attempts[place] = attempt
            changes, errors = self._fit([p for p in batch if p.place not in held], parent, children)
        for place, problem in errors.items():
            attempts[place] = Attempt("refused", scrub(str(problem)))
        note = self._table_set.note([parent, *children.values()])
        self.note = note and scrub(note)
        return self._write(parent, children, changes, attempts, due)

    def _fit(
        self, batch: list[Parsed], parent: Table, children: dict[str, Table]
    ) -> tuple[list[RowChange], dict[int, DataError]]:
        changes, errors = [], {}
        for parsed in batch:
            mapped = self._table_set.mapped.get(parsed.processor, frozenset())
            try:
                changes.append(fit(parsed, parent, children, mapped))
            except DataError as error:
                errors[parsed.place] = error
        return changes, errors

    def _extend(self, tables: list[Table], batch: list[Parsed], due: float) -> dict[int, Attempt]:
        """Adds the columns that these deliveries need. Where that fails, only they are held up."""
        held: dict[int, Attempt] = {}
        with self._transaction(self._sooner(due, 0.9), writing=False) as database:
            wanted = [self._table_set.wanted(database, table, batch) for table in tables]
        for table, kinds in zip(tables, wanted, strict=True):
            if not kinds:
                continue
            try:
                with self._transaction(self._sooner(due, 0.7)) as database:
                    self._table_set.extend(database, table.name, batch)
            except (SQLAlchemyError, ForebayError) as error:
                columns = [f"{name} ({kind})" for name, kind in kinds.items()]
                problem = (
                    f"Cannot alter table {table.name} for {listed(columns)}: "
                    f"{describe(error).rstrip('.')}. Remove the cause, or alter it yourself."
                )
                for parsed in batch:
                    if self._table_set.wanted(database, table, [parsed]):
                        held[parsed.place] = Attempt("failed", scrub(problem))
        return held

    def _parse(self, place: int, delivery: Delivery) -> Parsed:
        try:
            data = loads(delivery.body)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise DataError(f"The output is not JSON that a database can hold: {error}.") from None
        key, children = self._settings.key_of(data), self._settings.children
        if delivery.action == "delete":
            return Parsed(place, delivery.processor, key, None, {c.table: [] for c in children})
        lines = {c.table: found for c in children if (found := lines_of(c, data)) is not None}
        return Parsed(place, delivery.processor, key, data, lines)

    def _tables(self, batch: list[Parsed], due: float) -> tuple[Table | None, dict[str, Table]]:
        """Looked up for every batch: a column narrowed since the last would round without error."""
        with self._transaction(due, writing=False) as database:
            parent, children = self._table_set.reflect(database)
        needed = {name for parsed in batch for name, lines in parsed.lines.items() if lines}
        if any(parsed.data for parsed in batch):
            needed.add(self._settings.table)
        existing = [*children, parent.name] if parent else [*children]
        if needed.issubset(existing):
            return parent, children
        with self._transaction(due) as database:
            self._table_set.create_missing(database, existing, batch)
            parent, children = self._table_set.reflect(database)
        if unseen := needed - {*children, parent and parent.name}:
            raise ConfigError(f"Table {min(unseen)} exists but cannot be seen. Grant access to it.")
        return parent, children

    def _learn_folding(self, tables: list[Table], due: float) -> None:
        types = [column.declared for table in tables for column in table.key]
        if (current := (types, self.clock() // _FOLDING_LASTS)) != self._folding_for:
            with self._transaction(due, writing=False) as database:
                database.limit_lock_wait(_ROW_LOCK_WAIT)
                self.folding = folding_of(database, tables)
            self._folding_for = current

    def _write(
        self,
        parent: Table,
        children: dict[str, Table],
        changes: list[RowChange],
        attempts: Attempts,
        due: float,
    ) -> Attempt:
        """Goes through the changes in order. The chunk size halves at an error, until the bad row
        stands alone, and doubles after a quick success. It carries over to the next batch."""
        timeout, done, lock_wait = self._settings.timeout, 0, _ROW_LOCK_WAIT
        layout = layout_of([parent, *children.values()])
        while done < len(changes) and due - self.clock() > timeout * (0.5 if done else 0.1):
            chunk, began = changes[done : done + self._chunk_size], self.clock()
            try:
                # If several rows prove too slow, half the time is left to try one.
                with self._transaction(self._sooner(due, 0.5 if chunk[1:] else 0.9)) as database:
                    database.limit_lock_wait(lock_wait)
                    apply(database, parent, children, chunk)
            except (SQLAlchemyError, ForebayError) as error:
                fault = self._classify(error)
                if fault == "unreachable":
                    return Attempt("unreachable", describe(error))
                if fault == "blocked" and lock_wait:
                    if outage := self._outage(parent, due):
                        return outage
                    lock_wait = 0  # or many locked rows would use up the others' time
                if chunk[1:]:
                    self._chunk_size = 1 if fault == "slow" else len(chunk) // 2
                    continue
                if fault != "slow":
                    attempt = Attempt(fault, describe(error))
                elif stop := _UNSENT if done else self._outage(parent, due):
                    return stop
                else:
                    attempt = Attempt("blocked", f"the row is too slow to write: {describe(error)}")
            else:
                attempt = _DELIVERED
                if self.clock() - began < timeout / 8:
                    self._chunk_size = min(self.batch, max(self._chunk_size, 2 * len(chunk)))
                else:
                    self._chunk_size = max(1, len(chunk) // 2)
            for change in chunk:
                if change.left_out and attempt is _DELIVERED:
                    detail = scrub(f"Left out, for lack of a column: {listed(change.left_out)}.")
                    attempts[change.place] = Attempt("delivered", detail, layout=layout)
                else:
                    attempts[change.place] = attempt
            done += len(chunk)
        return _UNSENT

    def _outage(self, table: Table, due: float) -> Attempt | None:
        """After an error that may be one row's: the attempt for all, if it is the whole table's."""
        try:
            with self._transaction(self._sooner(due, 0.9)) as database:
                database.limit_lock_wait(_ROW_LOCK_WAIT)
                database.probe(table)
        except (SQLAlchemyError, ForebayError) as error:
            slow = self._classify(error) == "slow"
            return Attempt("unreachable", f"{_STALLED}: " * slow + describe(error))
        return None

    def _classify(self, error: Exception) -> Fault | Literal["unreachable"]:
        if isinstance(error, DataError):
            return "refused"
        cause = error.orig if isinstance(error, DBAPIError) else None
        if isinstance(error, _TimeUpError) or isinstance(cause, TimeoutError):
            return "slow"
        return self._database.classify(cause) if cause else "unreachable"

    def _sooner(self, due: float, part: float) -> float:
        """The moment when this part of the time left has gone."""
        return due - max(0, due - self.clock()) * (1 - part)

    def _borrow(self, due: float) -> Connection:
        """A pool that other destinations keep busy is no outage, so it asks until time is up."""
        while True:
            try:
                return self.pool.engine.connect()
            except PoolBusyError:
                if self.clock() >= due:
                    raise
                time.sleep(0.01)  # max_wait_ms may be 0

    @contextmanager
    def _transaction(self, due: float, *, writing: bool = True) -> Iterator[Database]:
        def check_time() -> None:
            if self.clock() >= due:
                raise _TimeUpError("the destination's timeout ran out")

        with self._borrow(due) as connection:
            seconds = due - self.clock()
            # The server's own limit comes first, since it keeps the connection and frees the locks.
            with deadline(connection, seconds * 1.05):
                database = self._database(connection, check_time)
                database.begin(seconds, writing=writing)
                yield database
                # Past its time, another worker may have taken over and written newer rows.
                check_time()
                connection.commit()


def _beside(folder: Path, url: URL) -> URL:
    """A SQLite file is named relative to the config file, like any other."""
    if "uri" in url.query:
        return url
    path = folder / Path(url.database or "").expanduser()
    with suppress(OSError):  # connecting will then fail, and say so
        path.parent.mkdir(parents=True, exist_ok=True)
    return url.set(database=str(path))
