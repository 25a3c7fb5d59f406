"""The rules of pool_config.toml that are the same on every database: waiting and validating."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection

from forebay.pools.deadlines import Guard
from forebay.pools.messages import describe
from forebay.pools.settings import PoolSettings
from forebay.pools.slots import Slots

OnConnect = Callable[[Any], None]
CONNECT_TIMEOUT = 5  # seconds
LEAST_WAIT = 1.0  # seconds allowed for the pool's own work, however small max_wait_ms is
NO_ROWS = "it returned no rows"


class PoolError(SQLAlchemyError):
    """The pool has no working connection to hand out."""


class PoolBusyError(PoolError):
    """All its connections stayed in use."""


class ManagedPool(sqlalchemy.Pool, ABC):
    """A mixin for the SQLAlchemy pool class that holds the connections."""

    def __init__(
        self, creator: Any, settings: PoolSettings, label: str, on_open: OnConnect, **kw: Any
    ) -> None:
        super().__init__(creator, **kw)
        self.settings = settings
        self.label = label
        self.slots = Slots(settings.max_active)
        self.problem = ""  # why the last connection could not be opened
        self.closed = False
        self._maintaining = False  # the background thread holds a slot
        self._on_open = on_open
        self._query: str = settings.validation_query or self._default_query(kw["dialect"])

    @property
    def active(self) -> int:
        return max(0, self.slots.taken - self._maintaining)

    @property
    @abstractmethod
    def idle(self) -> int: ...

    @abstractmethod
    def fill_idle(self, count: int) -> None:
        """Opens connections until this many are idle, as far as `max_active` allows."""

    @abstractmethod
    def _run_validation(self, driver: Any) -> None:
        """Raises unless the validation query works. Leaves no transaction open."""

    @staticmethod
    def _default_query(dialect: sqlalchemy.Dialect) -> str:
        return str(sqlalchemy.select(sqlalchemy.literal_column("1")).compile(dialect=dialect))

    def connect(self) -> PoolProxiedConnection:
        if self.closed:
            raise PoolError(f"the {self.label} pool is closed")
        wait = max(self.settings.max_wait_ms / 1000, LEAST_WAIT * self._maintaining)
        if not self.slots.acquire(wait):
            raise PoolBusyError(self._exhausted())
        try:
            connection = self._validated() if self.settings.test_on_borrow else super().connect()
        except BaseException:
            self.slots.release()
            raise
        assert connection.record_info is not None
        connection.record_info["checked_out"] = True
        return connection

    def _exhausted(self) -> str:
        size, wait = self.settings.max_active, self.settings.max_wait_ms
        text = (
            f"the {self.label} pool's connections (max_active = {size}) stayed busy for {wait} ms"
        )
        return (
            f"{text}. The last try at opening one failed: {self.problem}" if self.problem else text
        )

    def _validated(self) -> PoolProxiedConnection:
        for _ in range(2):
            connection = super().connect()
            if not (error := self._validation_error(connection.dbapi_connection)):
                return connection
            connection.invalidate()
            self.dispose()  # the other idle ones are likely as dead, and each could cost a timeout
        raise PoolError(f"the {self.label} pool's validation query failed: {error}")

    def _validation_error(self, driver: Any) -> str:
        """Why this connection is unfit for use, or nothing."""
        guard = Guard(driver, self.settings.validation_timeout_ms / 1000)
        try:
            with guard:
                self._run_validation(driver)
        except Exception as error:
            if not guard.fired:
                return describe(error)
        return guard.timeout_message if guard.fired else ""

    def _do_return_conn(self, record: ConnectionPoolEntry) -> None:
        assert record.record_info is not None
        checked_out = record.record_info.pop("checked_out", False)
        try:
            driver = record.dbapi_connection
            if (
                driver
                and checked_out
                and self.settings.test_on_return
                and self._validation_error(driver)
            ):
                record.invalidate()
            if self.closed:
                record.close()
            if record.dbapi_connection:
                super()._do_return_conn(record)
        finally:
            if checked_out:
                self.slots.release()

    def test_idle(self) -> None:
        """Tests one at a time, oldest first, so that a hung test ties up no other connection."""
        for _ in range(self.idle):
            with self._free_slot() as free:
                if not (free and self.idle):
                    return
                connection = super().connect()
                if self._validation_error(connection.dbapi_connection):
                    connection.invalidate()
                else:
                    connection.close()

    @contextmanager
    def _free_slot(self) -> Iterator[bool]:
        """Background work takes a slot too, if one is free, so that `max_active` always holds."""
        self._maintaining = free = self.slots.acquire(0)
        try:
            yield free
        finally:
            if free:
                self.slots.release()
            self._maintaining = False

    def close(self) -> None:
        self.closed = True
        self.dispose()

    def recreate(self) -> Self:
        """`Engine.dispose` empties the pool and asks for a new one, but this one still works."""
        return self
