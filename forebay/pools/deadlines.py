"""Hard deadlines on database calls.

A frozen server answers neither a query nor a request to cancel it, and enforces no
`statement_timeout`. Shutting down the socket is the one thing that frees the caller on time.
"""

import math
import os
import socket
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError, SQLAlchemyError


class Guard:
    """Breaks off whatever a driver's connection is doing, if its block outlasts the time.

    If the block then fails with one of `errors`, an OperationalError says that it timed out.
    """

    def __init__(
        self, driver: Any, seconds: float, errors: tuple[type[Exception], ...] = ()
    ) -> None:
        self._errors = errors
        self._driver = driver
        self._seconds = seconds
        self._descriptor: int | None = None
        self.due = time.monotonic() + seconds
        self.fired = False

    def __enter__(self) -> "Guard":
        # A duplicate, because a driver that fails closes its own, whose number is then reused.
        if (descriptor := _socket_of(self._driver)) is not None:
            self._descriptor = os.dup(descriptor)
        _watchdog.watch(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _watchdog.forget(self)
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self.fired and isinstance(error, self._errors):
            raise OperationalError(None, None, TimeoutError(self.timeout_message)) from error

    def fire(self) -> None:
        if self._descriptor is not None:
            self.fired = True
            with suppress(OSError), socket.socket(fileno=os.dup(self._descriptor)) as sock:
                sock.shutdown(socket.SHUT_RDWR)
        elif isinstance(self._driver, sqlite3.Connection):
            self.fired = True
            with suppress(sqlite3.ProgrammingError):  # already closed
                self._driver.interrupt()

    @property
    def timeout_message(self) -> str:
        return f"the database did not answer within {self._seconds:.3g} s"


def _socket_of(driver: Any) -> int | None:
    if hasattr(driver, "pgconn"):
        return None if driver.closed else int(driver.fileno())
    sock = getattr(driver, "_sock", None)  # PyMySQL has no public way to it
    return sock.fileno() if sock else None


class _Watchdog:
    """One thread for every guard. It is woken only for one due sooner than it would wake anyway."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.RLock())
        self._guards: set[Guard] = set()
        self._wakes_at = math.inf
        self._thread: threading.Thread | None = None

    def watch(self, guard: Guard) -> None:
        with self._changed:
            self._guards.add(guard)
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="deadlines", daemon=True)
                self._thread.start()
            if guard.due < self._wakes_at:
                self._wakes_at = guard.due
                self._changed.notify()

    def forget(self, guard: Guard) -> None:
        """Guards fire under the same lock, so once this returns the guard never will."""
        with self._changed:
            self._guards.discard(guard)

    def _run(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                for guard in [guard for guard in self._guards if guard.due <= now]:
                    self._guards.discard(guard)
                    guard.fire()
                if self._wakes_at <= now:
                    self._wakes_at = min((guard.due for guard in self._guards), default=math.inf)
                self._changed.wait(min(self._wakes_at - now, 3600))


_watchdog = _Watchdog()


@contextmanager
def deadline(connection: Connection, seconds: float) -> Iterator[None]:
    """Makes a call still running in this block after `seconds` raise OperationalError.

    A commit cut off this way may or may not have happened. SQLite interrupts only the statement
    running at that moment, and a wait for a lock lasts as long as its busy timeout.
    """
    errors = (SQLAlchemyError, connection.dialect.loaded_dbapi.Error)
    guard = Guard(connection.connection.dbapi_connection, seconds, errors)
    try:
        with guard:
            yield
    finally:
        if guard.fired and connection.dialect.name != "sqlite" and not connection.closed:
            connection.invalidate()
