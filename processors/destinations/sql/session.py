"""What any SQL sink has: a pool, a thread, and transactions that end within their time."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from forebay.errors import ConfigError, DataError, ForebayError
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
from processors.destinations.base import Attempt, Delivery, Sink
from processors.destinations.sql.database import Database, Fault
from processors.destinations.sql.mysql import MySql
from processors.destinations.sql.postgres import Postgres
from processors.destinations.sql.settings import SqlSettings
from processors.destinations.sql.sqlite import Sqlite

_DATABASES: dict[str, type[Database]] = {
    "postgresql": Postgres,
    "mysql": MySql,
    "mariadb": MySql,
    "sqlite": Sqlite,
}
DELIVERED = Attempt("delivered")
IGNORED = Attempt("delivered", 'Not deleted, since on_delete = "ignore".')
UNSENT = Attempt("unsent")
STALLED = "the database is locked, frozen or too slow"
ROW_LOCK_WAIT = 0.25  # seconds

Attempts = list[Attempt | None]
T = TypeVar("T")


class _TimeUpError(ForebayError):
    pass


class Session(Sink):
    batch = 2000
    grace = 1
    pool: Pool

    def __init__(self, settings: SqlSettings, name: str, pool: PoolSettings, folder: Path) -> None:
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
        self.pool = join_pool(url, pool, name, self._database.prepare)
        # Its own thread, so that a database that hangs holds up no other destination.
        self._thread = ThreadPoolExecutor(1, f"sql-{name}")

    async def send(self, deliveries: Sequence[Delivery]) -> list[Attempt]:
        timeout = self._settings.timeout
        attempts: Attempts = [None] * len(deliveries)
        work = asyncio.get_running_loop().run_in_executor(
            self._thread, self._send, deliveries, attempts, self.clock() + timeout
        )
        try:
            rest = await asyncio.wait_for(work, timeout)
        except TimeoutError:  # the thread may go on waiting for a connection, but cannot commit
            rest = Attempt("unreachable", f"{STALLED}: no answer within {timeout:g} s")
        return [attempt or rest for attempt in attempts]

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(leave_pool, self.pool)

    @abstractmethod
    def _send(self, deliveries: Sequence[Delivery], attempts: Attempts, due: float) -> Attempt:
        """Fills in `attempts` as it goes, and returns the attempt for those it did not get to."""

    async def _look(self, read: Callable[[Database], T]) -> T:
        def look() -> T:
            due = self.clock() + self._settings.timeout
            with self._transaction(due, writing=False) as database:
                return read(database)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, look)
        except (SQLAlchemyError, _TimeUpError) as error:
            table = self._settings.table
            work = f"look at table {table}" if table else "prepare the statement"
            problem = f"Cannot {work}: {describe(error).rstrip('.')}"
            raise ForebayError(f"{problem}. Check the url and the database.") from None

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
