"""A pool: its URL, its engine, and the thread that tests and tops up its idle connections."""

import math
import threading
import time
from contextlib import suppress
from typing import Any, cast

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError

from forebay.errors import ConfigError
from forebay.pools.deadlines import Guard
from forebay.pools.managed import CONNECT_TIMEOUT, ManagedPool, OnConnect
from forebay.pools.messages import describe
from forebay.pools.queued import QueuedPool
from forebay.pools.settings import PoolSettings
from forebay.pools.urls import EXAMPLE, parse_url

_TOP_UP = 1.0  # seconds between checks of min_idle


class Pool:
    """Connects in the background, so it can be made while its database is down."""

    def __init__(
        self,
        url: str | URL,
        settings: PoolSettings,
        name: str,
        *,
        on_connect: OnConnect | None = None,
        label: str | None = None,
    ) -> None:
        """A bad URL is reported under `name`. The pool goes by `label`, if that differs."""
        label, on_connect = label or name, on_connect or (lambda _: None)
        self.engine = _engine(parse_url(url, name), settings, name, label, on_connect)
        self._connections = cast(ManagedPool, self.engine.pool)
        self._settings = settings
        self._closing = threading.Event()
        self._maintainer = threading.Thread(
            target=self._maintain, name=f"pool-{label}", daemon=True
        )
        self._maintainer.start()

    def stats(self) -> dict[str, int]:
        return {
            "active": self._connections.active,
            "idle": self._connections.idle,
            "waiting": self._connections.slots.waiting,
            "max_active": self._settings.max_active,
        }

    def close(self) -> None:
        """Closes the idle connections now, and borrowed ones as they come back."""
        self._closing.set()
        self._maintainer.join(0.25)  # if it is stuck in connecting, it will close what it gets
        self._connections.close()

    def _maintain(self) -> None:
        settings, connections = self._settings, self._connections
        failures = (SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error)
        interval = settings.idle_test_interval_ms / 1000 if settings.test_while_idle else math.inf
        next_test = time.monotonic() + interval
        wanted = max(settings.initial_size, settings.min_idle)
        while True:
            with suppress(*failures):  # the next borrower is told, and the next round tries again
                if time.monotonic() >= next_test:
                    next_test = time.monotonic() + interval
                    connections.test_idle()
                connections.fill_idle(wanted)
            wanted = settings.min_idle
            if self._closing.wait(min(_TOP_UP, next_test - time.monotonic())):
                return


def _engine(
    url: URL, settings: PoolSettings, name: str, label: str, on_connect: OnConnect
) -> Engine:
    options: dict[str, Any] = {"poolclass": QueuedPool}
    if url.get_backend_name() == "postgresql":
        from forebay.pools.postgres import PostgresPool

        options = {"poolclass": PostgresPool, "address": url, "use_native_hstore": False}
    try:
        if url.get_dialect().is_async:
            raise ConfigError(f"The database URL of {name} names an async driver. {EXAMPLE}")
        engine = create_engine(
            url, hide_parameters=True, settings=settings, label=label, on_open=on_connect, **options
        )
    except NoSuchModuleError:
        problem = f"starts with {url.drivername}://, which is no database that SQLAlchemy knows"
        raise ConfigError(f"The database URL of {name} {problem}. {EXAMPLE}") from None
    except ImportError as error:
        problem = f"needs the driver {error.name}, which is not installed"
        raise ConfigError(f"The database URL of {name} {problem}. Install it with pip.") from None
    except (ArgumentError, ValueError, TypeError) as error:
        problem = "cannot be used" if url.password else f"cannot be used: {describe(error)}"
        raise ConfigError(f"The database URL of {name} {problem}. {EXAMPLE}") from None
    if engine.dialect.name != "sqlite":
        _guard_internal_calls(engine)
    if engine.dialect.driver == "pymysql":
        _guard_handshake(engine)
    return engine


def _guard_internal_calls(engine: Engine) -> None:
    """Puts deadlines on the calls that SQLAlchemy makes outside any borrower's own deadline."""
    dialect = engine.dialect
    initialize, rollback = dialect.initialize, dialect.do_rollback

    def guarded_initialize(connection: Connection) -> None:
        with Guard(connection.connection.dbapi_connection, CONNECT_TIMEOUT):
            initialize(connection)

    def guarded_rollback(dbapi_connection: Any) -> None:
        with Guard(dbapi_connection.dbapi_connection, CONNECT_TIMEOUT):
            rollback(dbapi_connection)

    dialect.initialize = guarded_initialize  # type: ignore[method-assign]
    dialect.do_rollback = guarded_rollback  # type: ignore[method-assign]


def _guard_handshake(engine: Engine) -> None:
    """PyMySQL's connect_timeout ends at the TCP handshake, which a frozen server completes."""

    @event.listens_for(engine, "do_connect")
    def limit(dialect: Any, record: Any, args: Any, options: dict[str, Any]) -> None:
        options["read_timeout"] = options.setdefault("connect_timeout", CONNECT_TIMEOUT)

    @event.listens_for(engine, "connect")
    def lift(driver: Any, record: Any) -> None:
        driver._read_timeout = None
