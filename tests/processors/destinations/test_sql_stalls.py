"""One row that cannot be written holds up no other, and waiting makes no dead letter."""

import pytest
from sqlalchemy import text

from tests.processors.destinations.warehouse import TABLE_LOCKS, only_on
from tests.support.verifying import to_table

TABLE = "CREATE TABLE t (id integer PRIMARY KEY, n integer)"
SIGNAL = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {}, MESSAGE_TEXT = 'broken'"
RAISE = "RAISE 'broken' USING ERRCODE = '{}'"
MISSING = "INSERT INTO broken VALUES (1)"
BROKEN = [
    ("sqlite", "SELECT json_extract('{}', 'broken')"),
    *(("postgres", RAISE.format(code)) for code in ("42501", "08006", "53100", "XX000")),
    *(("mariadb", SIGNAL.format(code)) for code in (1142, 1927, 1305)),
    ("postgres", MISSING),
    ("mariadb", MISSING),
]


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


def add_trigger(warehouse, when, action):
    start = "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW"
    if warehouse.kind == "postgres":
        body = f"$$BEGIN {action}; RETURN new; END$$"
        warehouse.sql(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS {body}")
    endings = {
        "sqlite": f"WHEN {when} BEGIN {action}; END",
        "postgres": f"WHEN ({when}) EXECUTE FUNCTION f()",
        "mariadb": f"IF {when} THEN {action}; END IF",
    }
    warehouse.sql(f"{start} {endings[warehouse.kind]}")


def drop_trigger(warehouse):
    warehouse.sql("DROP TRIGGER f" + " ON t" * (warehouse.kind == "postgres"))


def rows(ids, n=1):
    return [{"id": id, "n": n} for id in ids]


def written(warehouse):
    return warehouse.sql("SELECT count(*) FROM t WHERE n > 0")[0][0]


def standing(rig):
    out = rig.status()["destinations"]["out"]
    return out["state"], out["waiting"], out["dead"]


def reason(rig):
    return rig.status()["destinations"]["out"]["reason"].lower()


@only_on("postgres", "mariadb")
def test_a_locked_row_waits_alone_and_lands_afterwards(rig, warehouse):
    warehouse.sql(TABLE, "INSERT INTO t VALUES (7, 0)")
    rig.configure(to_table(warehouse.url, "retry = []"))
    with warehouse.engine.begin() as other:
        other.execute(text("UPDATE t SET n = 0 WHERE id = 7"))
        rig.run(rows([7]), rows([7], 2), rows(range(100, 200)))
        assert written(warehouse) == 100
        rig.later(3600)
        rig.run(rows([8]))
        assert (written(warehouse), standing(rig)) == (101, ("active", 1, 0))
        assert "lock" in reason(rig)
    rig.later(30)
    assert warehouse.sql("SELECT n FROM t WHERE id = 7") == [(2,)]
    assert standing(rig) == ("active", 0, 0)


@only_on("postgres", "mariadb")
def test_more_locked_rows_than_a_batch_holds_starve_no_other(rig, warehouse):
    warehouse.sql(TABLE, f"INSERT INTO t VALUES {', '.join(f'({n}, 0)' for n in range(60))}")
    rig.configure(to_table(warehouse.url))
    dispatcher = rig.worker.dispatchers["out"]
    dispatcher._capacity = 20
    with warehouse.engine.begin() as other:
        for id in range(60):
            other.execute(text(f"UPDATE t SET n = -1 WHERE id = {id}"))
        rig.run(rows(range(60)), rows(range(100, 110)))
        assert (written(warehouse), standing(rig)) == (10, ("active", 60, 0))
        rig.capture(rows([200]))
        rig.process()
        rig.clock.advance(30)
        first, *_ = dispatcher.queue.exchange([], [], 20, None)
        assert first.delivery.record_id == "200"


@pytest.mark.parametrize(("warehouse", "action"), BROKEN, indirect=["warehouse"])
def test_a_trigger_that_fails_for_one_row_lets_the_others_through(rig, warehouse, action):
    warehouse.sql(TABLE)
    add_trigger(warehouse, "new.id = 5", action)
    rig.configure(to_table(warehouse.url, "retry = []"))
    rig.run(rows(range(100)))
    assert (written(warehouse), standing(rig)) == (99, ("active", 1, 0))
    assert "broken" in reason(rig)
    drop_trigger(warehouse)
    rig.later(1)
    assert written(warehouse) == 100


@only_on("postgres")
def test_a_trigger_that_hangs_for_one_row_lets_the_others_through(rig, warehouse):
    warehouse.sql(TABLE)
    add_trigger(warehouse, "new.id = 0", "PERFORM pg_sleep(60)")
    rig.configure(to_table(warehouse.url, 'timeout = "2s"'))
    rig.run(rows(range(10)))
    rig.later(1)
    assert (written(warehouse), standing(rig)) == (9, ("active", 1, 0))


@pytest.mark.parametrize("count", [1, 20])
def test_a_fault_that_hits_every_row_makes_no_dead_letters(rig, warehouse, count):
    warehouse.sql(TABLE)
    add_trigger(warehouse, "1 = 1", MISSING)
    rig.configure(to_table(warehouse.url))
    rig.run(rows(range(count)))
    for _ in range(7):
        rig.later(3600)
    assert standing(rig)[1:] == (count, 0)
    assert "broken" in reason(rig)
    drop_trigger(warehouse)
    rig.later(30)
    assert written(warehouse) == count


@only_on("postgres", "mariadb")
def test_a_locked_table_is_an_outage(rig, warehouse):
    warehouse.sql(TABLE)
    rig.configure(to_table(warehouse.url, 'retry = []\ntimeout = "3s"'))
    with warehouse.engine.begin() as other:
        other.execute(text(TABLE_LOCKS[warehouse.kind]))
        rig.run(rows([1]))
        assert standing(rig) == ("breaker open", 1, 0)
    rig.later(30)
    assert (written(warehouse), standing(rig)) == (1, ("active", 0, 0))
