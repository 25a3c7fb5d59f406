"""Connections to any database but PostgreSQL, held in SQLAlchemy's QueuePool."""

import threading
from contextlib import closing
from typing import Any

from sqlalchemy.pool import ConnectionPoolEntry, QueuePool

from forebay.pools.managed import NO_ROWS, ManagedPool, PoolError
from forebay.pools.messages import describe
from forebay.pools.settings import PoolSettings


class QueuedPool(ManagedPool, QueuePool):
    def __init__(self, creator: Any, settings: PoolSettings, **kw: Any) -> None:
        # The slots enforce max_active, so the queue has only max_idle to enforce.
        super().__init__(self._open, settings, pool_size=settings.max_idle, max_overflow=-1, **kw)
        self._connect = creator
        self._preparing = threading.Lock()

    @property
    def idle(self) -> int:
        return self.checkedin()

    def _open(self, record: ConnectionPoolEntry) -> Any:
        driver = None
        try:
            driver = self._connect(record)
            with self._preparing:  # SQLite fails one of two that change its journal mode at once
                self._on_open(driver)
        except Exception as error:
            self.problem = describe(error)
            if driver:
                driver.close()
            raise PoolError(f"the {self.label} pool cannot connect: {self.problem}") from error
        self.problem = ""
        return driver

    def fill_idle(self, count: int) -> None:
        while self.idle < min(count, self.settings.max_active - self.slots.taken):
            with self._free_slot() as free:
                if self.closed or not free:
                    return
                self._do_return_conn(self._create_connection())

    def _run_validation(self, driver: Any) -> None:
        with closing(driver.cursor()) as cursor:
            cursor.execute(self._query)
            if cursor.description and not cursor.fetchall():
                raise PoolError(NO_ROWS)
        driver.rollback()
