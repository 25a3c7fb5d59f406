"""Connections to PostgreSQL, held in psycopg-pool."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout
from sqlalchemy import URL, NullPool

from forebay.pools.deadlines import Guard
from forebay.pools.managed import CONNECT_TIMEOUT, LEAST_WAIT, NO_ROWS, ManagedPool, PoolError
from forebay.pools.messages import describe

# It warns of every failed try, unscrubbed. Borrowers are told the reason instead.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)

_RETRY = 0.25  # seconds between tries at connecting, while somebody waits
_NEVER = 10**9  # seconds
_DEFAULTS = {
    "connect_timeout": CONNECT_TIMEOUT,
    "client_encoding": "utf8",
    "keepalives": 1,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}


class PostgresPool(ManagedPool, NullPool):
    """Opening a connection borrows it from psycopg-pool, and closing it returns it."""

    def __init__(self, creator: Any, address: URL, **kw: Any) -> None:
        super().__init__(self._borrow, **kw)
        _, given = kw["dialect"].create_connect_args(address)
        named = {"application_name": f"forebay-{self.label}"}
        self._borrowers = 0
        self._resizing = threading.RLock()
        self._pool = ConnectionPool(
            connection_class=self._connection_class(),
            # Behind PgBouncer, the next transaction may not find what this one prepared.
            kwargs=_DEFAULTS | named | given | {"prepare_threshold": None},
            name=self.label,
            min_size=0,
            max_size=self.settings.max_idle,
            max_idle=_NEVER,
            reconnect_timeout=0,  # its backoff would outlast the outage; `_resize` tries again
            open=True,
        )

    def _connection_class(self) -> type[psycopg.Connection[Any]]:
        pool = self

        class Connection(psycopg.Connection[Any]):
            @classmethod
            def connect(cls, *args: Any, **kwargs: Any) -> Any:
                driver = None
                try:
                    driver = super().connect(*args, **kwargs)
                    with Guard(driver, CONNECT_TIMEOUT):
                        pool._on_open(driver)
                        driver.commit()
                except Exception as error:
                    pool.problem = describe(error)
                    if driver:
                        driver.close()
                    raise
                pool.problem = ""
                return driver

            def add_notice_handler(self, callback: Any) -> None:
                """SQLAlchemy would add one more at every checkout, only to log the notices."""

        return Connection

    @property
    def idle(self) -> int:
        return self._pool.get_stats()["pool_available"]

    def _resize(self, *, borrowers: int = 0, idle: int = 0) -> None:
        """Its sizes count borrowed connections too, so the idle limits move with the borrowers."""
        limit = self.settings.max_active
        with self._resizing:
            self._borrowers += borrowers
            self._pool.resize(
                min(limit, self._borrowers + idle),
                min(limit, self._borrowers + self.settings.max_idle),
            )

    def _borrow(self) -> Any:
        seconds = max(self.settings.max_wait_ms / 1000, LEAST_WAIT)
        give_up = time.monotonic() + seconds
        self._resize(borrowers=1)
        try:
            while (left := give_up - time.monotonic()) > 0:
                with suppress(PoolTimeout):
                    return self._pool.getconn(min(left, _RETRY))
                self._resize()
            reason = self.problem or f"the database did not answer within {seconds:g} s"
            raise PoolError(f"the {self.label} pool cannot connect: {reason}")
        except BaseException:
            self._resize(borrowers=-1)
            raise

    def _close_connection(self, connection: Any, *, terminate: bool = False) -> None:
        if terminate:
            connection.close()
        self._resize(borrowers=-1)
        self._pool.putconn(connection)

    def fill_idle(self, count: int) -> None:
        self._resize(idle=count)
        # It replaces broken connections even beyond its size, and sheds the excess only on return.
        with suppress(PoolTimeout, PoolClosed):
            for _ in range(self.idle - self.settings.max_idle):
                self._pool.putconn(self._pool.getconn(_RETRY))

    def _run_validation(self, driver: Any) -> None:
        # Straight through libpq, since psycopg would add round trips for BEGIN and ROLLBACK.
        result = driver.pgconn.exec_(self._query.encode())
        if result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
            raise psycopg.errors.error_from_result(result)
        if result.status == ExecStatus.TUPLES_OK and not result.ntuples:
            raise PoolError(NO_ROWS)
        if driver.pgconn.transaction_status != TransactionStatus.IDLE:
            driver.rollback()

    def dispose(self) -> None:
        self._pool.drain()

    def close(self) -> None:
        self.closed = True
        self._pool.close(timeout=_RETRY)  # a worker stuck in connecting ends by itself
