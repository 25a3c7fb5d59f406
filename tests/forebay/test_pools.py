"""Each key of pool_config.toml as the server sees it: psycopg-pool on PostgreSQL, and QueuePool
on MariaDB."""

import random
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psycopg
import pymysql
import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from forebay.pools import Pool, PoolSettings, deadline, describe
from tests.support.mariadb import MariaDb
from tests.support.servers import (
    Postgres,
    free_port,
    listening,
    program,
    unprivileged,
    wait_until,
)

UNTESTED = {"test_on_borrow": False, "test_on_return": False, "test_while_idle": False}
ALONE = {"max_active": 1, "min_idle": 0}


class Watched:
    """A new database, and what its server says about the connections to it."""

    def __init__(self, server, stack):
        self.server, self.stack = server, stack
        self.is_postgres = isinstance(server, Postgres)
        self.url = server.new_database()
        self.name = self.url.rpartition("/")[2]
        server.sql("CREATE SEQUENCE calls", database=self.name)
        self.counting = "SELECT nextval('calls')" if self.is_postgres else "SELECT nextval(calls)"
        self.sleep = "SELECT pg_sleep(30)" if self.is_postgres else "SELECT sleep(30)"
        self._own_calls = 0

    def pool(self, **keys):
        return self.stack.enter_context(closing(Pool(self.url, PoolSettings(**keys), "probe")))

    def sessions(self):
        query = "SELECT id FROM information_schema.processlist WHERE db = %s"
        if self.is_postgres:
            query = "SELECT pid FROM pg_stat_activity WHERE datname = %s"
            query += " AND application_name = 'forebay-probe'"
        return {row[0] for row in self.server.sql(query, [self.name])}

    def settles_at(self, count):
        wait_until(lambda: len(self.sessions()) == count)

    def session_of(self, connection):
        function = "pg_backend_pid" if self.is_postgres else "connection_id"
        return connection.scalar(text(f"SELECT {function}()"))

    def end(self, *sessions):
        command = "SELECT pg_terminate_backend({})" if self.is_postgres else "KILL {}"
        for session in sessions:
            with suppress(pymysql.OperationalError):  # it has just ended by itself
                self.server.sql(command.format(session))
        wait_until(lambda: not self.sessions() & set(sessions))

    def validations(self):
        self._own_calls += 1
        return self.server.sql(self.counting, database=self.name)[0][0] - self._own_calls


@pytest.fixture(scope="module", params=[Postgres, MariaDb])
def server(request):
    with request.param() as running:
        yield running


@pytest.fixture
def watched(server):
    with ExitStack() as stack:
        yield Watched(server, stack)


def borrow(pool, count):
    stack = ExitStack()
    for _ in range(count):
        stack.enter_context(pool.engine.connect())
    return stack


def works(pool):
    with suppress(SQLAlchemyError), pool.engine.connect() as connection:
        return connection.scalar(text("SELECT 1")) == 1
    return False


def test_initial_size_is_opened_unasked_and_close_ends_them(watched):
    pool = watched.pool(initial_size=6, min_idle=0)
    wait_until(lambda: pool.stats()["idle"] == 6)
    assert len(watched.sessions()) == 6
    with borrow(pool, 1):
        pool.close()
        watched.settles_at(1)
    watched.settles_at(0)
    assert not works(pool)


def test_min_idle_keeps_spares_beside_the_borrowed(watched):
    pool = watched.pool(min_idle=2, max_idle=2)
    watched.settles_at(2)
    with borrow(pool, 5):
        wait_until(lambda: pool.stats()["idle"] == 2)
        watched.settles_at(7)


def test_max_idle_is_a_count(watched):
    pool = watched.pool(min_idle=0, max_idle=3)
    with borrow(pool, 8):
        assert len(watched.sessions()) == 8
    assert pool.stats() == {"active": 0, "idle": 3, "waiting": 0, "max_active": 8}
    watched.settles_at(3)


def test_a_steady_borrower_opens_no_new_connections(watched):
    pool = watched.pool(min_idle=1, max_idle=1)
    seen = set()
    for _ in range(100):
        with pool.engine.connect() as connection:
            seen.add(watched.session_of(connection))
    assert len(seen) < 10


@pytest.mark.parametrize("wait", [0, 200])
def test_past_max_active_a_borrower_waits_max_wait_and_fails(watched, wait):
    pool = watched.pool(max_active=3, max_wait_ms=wait)
    with borrow(pool, 3):
        began = time.monotonic()
        with pytest.raises(SQLAlchemyError, match=rf"max_active = 3\) stayed busy for {wait} ms"):
            pool.engine.connect()
        assert time.monotonic() - began >= wait / 1000
        assert len(watched.sessions()) == 3


def test_a_waiter_gets_the_connection_that_comes_back(watched):
    pool = watched.pool(**ALONE, max_wait_ms=30_000)
    with ThreadPoolExecutor() as threads:
        with borrow(pool, 1):
            waiter = threads.submit(works, pool)
            wait_until(lambda: pool.stats()["waiting"] == 1)
        assert waiter.result()


@pytest.mark.parametrize(("borrowing", "returning"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_validation_query_runs_exactly_when_asked(watched, borrowing, returning):
    keys = {"test_on_borrow": borrowing, "test_on_return": returning}
    pool = watched.pool(validation_query=watched.counting, **keys)
    with borrow(pool, 1):
        assert watched.validations() == borrowing
    assert watched.validations() == borrowing + returning


@pytest.mark.parametrize("tested", [True, False])
def test_on_borrow_hides_dead_connections(watched, tested):
    pool = watched.pool(**UNTESTED | {"test_on_borrow": tested}, min_idle=0)
    borrow(pool, 4).close()
    watched.end(*watched.sessions())
    assert works(pool) == tested


@pytest.mark.parametrize("tested", [True, False])
def test_on_return_drops_a_dead_connection(watched, tested):
    pool = watched.pool(**UNTESTED | {"test_on_return": tested}, **ALONE)
    with pool.engine.begin() as connection:
        session = watched.session_of(connection)
    with pool.engine.connect() as connection:
        connection.begin().commit()
        watched.end(session)
    # MariaDB's rollback on return is a round trip, and finds it out anyway.
    assert works(pool) == (tested or not watched.is_postgres)


def test_while_idle_replaces_dead_spares_unasked(watched):
    keys = {"test_while_idle": True, "idle_test_interval_ms": 50, "min_idle": 2}
    pool = watched.pool(**UNTESTED | keys, validation_query=watched.counting)
    wait_until(lambda: watched.validations() >= 6)
    watched.end(*watched.sessions())
    wait_until(lambda: len(watched.sessions()) >= 2)
    before = watched.validations()
    wait_until(lambda: watched.validations() >= before + 4)
    assert works(pool)


def test_without_while_idle_spares_are_left_alone(watched):
    keys = {"idle_test_interval_ms": 1, "validation_query": watched.counting}
    pool = watched.pool(**UNTESTED, **keys)
    watched.settles_at(1)
    with borrow(pool, 1):
        wait_until(lambda: pool.stats()["idle"])
    assert watched.validations() == 0


@pytest.mark.parametrize(
    ("query", "message"),
    [("SELECT 1 FROM nowhere", "nowhere"), ("SELECT 1 FROM calls WHERE 1 = 0", "no rows")],
)
def test_a_wrong_validation_query_is_named(watched, query, message):
    pool = watched.pool(validation_query=query)
    with pytest.raises(SQLAlchemyError, match=f"validation query failed: .*{message}"):
        pool.engine.connect()
    assert pool.stats()["active"] == 0


def test_validation_has_a_timeout(watched):
    pool = watched.pool(validation_query=watched.sleep, validation_timeout_ms=50)
    with pytest.raises(SQLAlchemyError, match=r"did not answer within 0\.05 s"):
        pool.engine.connect()


def test_no_slot_leaks_under_threads_and_broken_connections(watched):
    pool = watched.pool(max_active=4, max_idle=2, max_wait_ms=30_000, idle_test_interval_ms=20)

    def work(seed):
        chance = random.Random(seed)
        for _ in range(12):
            with suppress(SQLAlchemyError), pool.engine.connect() as connection:
                session, roll = watched.session_of(connection), chance.random()
                if roll < 0.2:
                    watched.end(session)
                    connection.execute(text("SELECT 1"))
                elif roll < 0.3:
                    connection.invalidate()
                elif roll < 0.4:
                    connection.execute(text("SELECT nonsense"))

    with ThreadPoolExecutor(10) as threads:
        list(threads.map(work, range(10)))
    with borrow(pool, 4):
        watched.settles_at(4)
    wait_until(lambda: pool.stats()["active"] == 0 and len(watched.sessions()) == 2)


def test_a_deadline_ends_a_slow_query_and_costs_no_slot(watched):
    pool = watched.pool(**UNTESTED, **ALONE)
    with pytest.raises(OperationalError) as raised, pool.engine.begin() as c, deadline(c, 0.1):
        c.execute(text(watched.sleep))
    assert describe(raised.value) == "the database did not answer within 0.1 s"
    assert works(pool)


def test_a_deadline_that_was_met_leaves_the_connection_alone(watched):
    with watched.pool().engine.connect() as connection:
        with deadline(connection, 0.3):
            pass
        connection.execute(text(watched.sleep.replace("30", "0.4")))
        assert connection.scalar(text("SELECT 1")) == 1


def test_a_frozen_server_hangs_neither_query_nor_return_nor_borrower(watched, monkeypatch):
    monkeypatch.setattr("forebay.pools.pool.CONNECT_TIMEOUT", 1)
    pool = watched.pool(validation_timeout_ms=200)
    querying, returning = pool.engine.connect(), pool.engine.connect()
    borrow(pool, 1).close()
    returning.execute(text("SELECT 1"))
    with watched.server.frozen():
        with pytest.raises(OperationalError), querying, deadline(querying, 0.1):
            querying.execute(text("SELECT 1"))
        with suppress(OperationalError):
            returning.close()
        assert not works(pool)
    wait_until(lambda: works(pool) and pool.stats()["active"] == 0)


def test_a_pool_made_during_an_outage_says_why_and_recovers(watched):
    earlier = watched.pool()
    assert works(earlier)
    watched.server.crash()
    try:
        later = watched.pool()
        for pool in (earlier, later):
            with pytest.raises(SQLAlchemyError, match="Connection refused"):
                pool.engine.connect()
    finally:
        watched.server.start()
    assert works(earlier)
    assert works(later)


def test_the_servers_reason_for_turning_a_user_away_is_shown(watched):
    watched.url = f"{watched.url.partition('//')[0]}//nobody:swordfish@{watched.url.split('@')[1]}"
    with pytest.raises(SQLAlchemyError, match="nobody") as raised:
        watched.pool().engine.connect()
    assert "swordfish" not in str(raised.value)


def test_describe_leaves_out_the_statement(watched):
    with watched.pool().engine.connect() as connection, pytest.raises(SQLAlchemyError) as raised:
        connection.execute(text("SELECT nonsense, :value"), {"value": "private"})
    assert "private" not in str(raised.value).partition("LINE")[0]
    assert "nonsense" in (message := describe(raised.value))
    assert not any(part in message for part in ("SELECT nonsense", "\n", "sqlalche.me", "(1054"))


def test_on_connect_runs_once_for_each_connection(watched):
    opened = []
    with closing(Pool(watched.url, PoolSettings(**ALONE), "x", on_connect=opened.append)) as pool:
        for _ in range(5):
            with pool.engine.connect() as connection:
                assert opened == [connection.connection.dbapi_connection]


def test_it_works_behind_a_transaction_mode_pgbouncer(postgres):
    port, settings = free_port(), postgres.folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    command = [program("pgbouncer", "pgbouncer"), "-q", settings]
    with subprocess.Popen(command, **unprivileged()) as bouncer, ExitStack() as stack:
        stack.callback(bouncer.kill)
        wait_until(lambda: listening(port))
        url = f"postgres://postgres@127.0.0.1:{port}/postgres"
        pool = stack.enter_context(closing(Pool(url, PoolSettings(), "probe")))
        clients = [stack.enter_context(pool.engine.connect()) for _ in range(3)]
        for number, client in enumerate(clients * 10):
            assert client.scalar(text("SELECT :n + 1"), {"n": number}) == number + 1
            client.commit()
        assert clients[0].scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0


def test_postgres_validation_leaves_no_transaction_open(postgres):
    with closing(Pool(postgres.url(), PoolSettings(), "x")) as pool, pool.engine.connect() as lent:
        status = lent.connection.dbapi_connection.info.transaction_status
    assert status == psycopg.pq.TransactionStatus.IDLE


def test_sqlite_is_validated_and_interrupted(tmp_path):
    calls = threading.Semaphore(0)

    def prepare(driver: sqlite3.Connection):
        driver.create_function("counted", 0, calls.release)

    settings = PoolSettings(validation_query="SELECT counted()")
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r"
    with closing(Pool(f"sqlite:///{tmp_path}/a.db", settings, "x", on_connect=prepare)) as pool:
        with pool.engine.connect() as connection:
            with pytest.raises(OperationalError, match="did not answer"), deadline(connection, 0.2):
                connection.execute(text(endless))
            assert connection.scalar(text("SELECT 1")) == 1
        assert [calls.acquire(blocking=False) for _ in range(3)] == [True, True, False]
