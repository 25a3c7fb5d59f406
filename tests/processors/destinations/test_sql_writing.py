from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event, text

from forebay.errors import ForebayError
from tests.processors.destinations.warehouse import TABLE_LOCKS, Warehouse, delete, only_on
from tests.support.mariadb import MariaDb
from tests.support.servers import Postgres, wait_until

CHECKED = "CREATE TABLE t (id integer PRIMARY KEY, a integer NOT NULL, b integer CHECK (b >= 0))"


def after_each_statement(writer, act):
    def listen(connection, cursor, statement, *_):
        act(statement)

    event.listen(writer.sink.pool.engine, "after_cursor_execute", listen)


def drain(writer, outputs):
    """Sends again what was not tried, as the dispatcher does. Gives the outcomes of each round."""
    rounds = []
    while outputs:
        outcomes = writer.outcomes(*outputs)
        done = len(outcomes) - outcomes.count("unsent")
        assert done > 0
        assert "unsent" not in outcomes[:done]
        rounds.append(outcomes[:done])
        outputs = outputs[done:]
    return rounds


def test_a_batch_equals_its_changes_made_one_by_one(warehouse):
    warehouse.sql(CHECKED)
    writer = warehouse.open()
    cell = st.sampled_from([1, 2, 3, 4, 5, None, -1])
    fields = st.fixed_dictionaries({}, optional={"a": cell, "b": cell})

    @settings(max_examples=40)
    @given(st.lists(st.tuples(st.integers(0, 4), st.none() | fields | fields), max_size=25))
    def check(changes):
        writer.deliver(*({"id": n, "a": 0, "b": 0} for n in range(3)), delete(id=3), delete(id=4))
        model, expected = {n: {"a": 0, "b": 0} for n in range(3)}, []
        for key, change in changes:
            row = model.get(key, {"a": None, "b": None}) | (change or {})
            bad = change is not None and (row["a"] is None or row["b"] == -1)
            expected.append("refused" if bad else "delivered")
            if change is None:
                model.pop(key, None)
            elif not bad:
                model[key] = row
        outputs = [delete(id=key) if new is None else {"id": key} | new for key, new in changes]
        assert writer.outcomes(*outputs) == expected
        assert {n: {"a": a, "b": b} for n, a, b in warehouse.sql("SELECT * FROM t")} == model

    check()


def test_a_thousand_upserts_are_one_statement(warehouse):
    warehouse.sql(CHECKED)
    writer, statements = warehouse.open(), []
    after_each_statement(writer, statements.append)
    writer.deliver(*({"id": n, "a": n} for n in range(1000)))
    assert len([each for each in statements if "INSERT" in each or "UPDATE" in each]) == 1
    assert warehouse.sql("SELECT count(*), sum(a) FROM t") == [(1000, 499500)]


def test_keys_that_the_database_takes_for_one_keep_their_order(warehouse):
    declared = {"sqlite": "text COLLATE NOCASE", "postgres": "uuid", "mariadb": "varchar(40)"}
    warehouse.sql(f"CREATE TABLE t (id {declared[warehouse.kind]} PRIMARY KEY, n integer)")
    key = "a" * 32
    warehouse.open().deliver(
        {"id": key, "n": 1}, delete(id=key.upper()), {"id": "A" + key[1:], "n": 2}
    )
    assert warehouse.sql("SELECT n FROM t") == [(2,)]


def test_another_unique_index_refuses_a_row_and_never_redirects_it(warehouse):
    warehouse.sql("CREATE TABLE t (id integer PRIMARY KEY, mail varchar(9) UNIQUE, n integer)")
    writer = warehouse.open()
    rows = [{"id": n, "mail": mail, "n": n} for n, mail in enumerate("aab")]
    assert writer.outcomes(*rows) == ["delivered", "refused", "delivered"]
    writer.deliver(delete(id=2), {"id": 3, "mail": "b", "n": 3})
    assert sorted(warehouse.sql("SELECT * FROM t")) == [(0, "a", 0), (3, "b", 3)]


def test_a_foreign_key_violation_is_worth_a_retry(warehouse):
    deferred = "" if warehouse.kind == "mariadb" else "DEFERRABLE INITIALLY DEFERRED"
    warehouse.sql(
        "CREATE TABLE teams (id integer PRIMARY KEY)",
        "INSERT INTO teams VALUES (1)",
        "CREATE TABLE t (id integer PRIMARY KEY, team integer,"
        f" FOREIGN KEY (team) REFERENCES teams (id) {deferred})",
    )
    rows = [{"id": n, "team": team} for n, team in enumerate([1, 2, 1])]
    assert warehouse.open().outcomes(*rows) == ["delivered", "failed", "delivered"]
    assert sorted(warehouse.sql("SELECT id FROM t")) == [(0,), (2,)]


@only_on("postgres")
def test_a_deadlock_is_worth_a_retry(warehouse):
    warehouse.sql(
        CHECKED,
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN RAISE deadlock_detected; END'",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW WHEN (new.a = 0) EXECUTE FUNCTION f()",
    )
    assert warehouse.open().outcomes({"id": 1, "a": 0}, {"id": 2, "a": 1}) == [
        "failed",
        "delivered",
    ]


@only_on("mariadb")
def test_a_row_past_the_packet_limit_is_refused_and_is_no_outage(warehouse):
    rows = [{"id": 1, "note": "'" * 9_000_000}, {"id": 2, "note": "ok"}]
    large, small = warehouse.open().write(*rows)
    assert (large.outcome, small.outcome) == ("refused", "delivered")
    assert "max_allowed_packet" in large.detail


def test_a_worker_that_stalls_past_its_timeout_does_not_commit(warehouse, clock):
    warehouse.sql(CHECKED)
    writer = warehouse.open()
    writer.sink.clock = clock
    after_each_statement(writer, lambda statement: clock.advance(10 * ("INSERT" in statement)))
    assert writer.outcomes({"id": 1, "a": 1}) == ["unreachable"]
    assert warehouse.sql("SELECT * FROM t") == []


def test_a_batch_of_bad_rows_is_worked_off_over_several_attempts(warehouse, clock):
    warehouse.sql(CHECKED)
    writer = warehouse.open()
    writer.sink.clock = clock
    after_each_statement(writer, lambda _: clock.advance(0.1))
    rounds = drain(writer, [{"id": n, "a": n % 2 or None} for n in range(60)])
    assert len(rounds) > 1
    assert [outcome for each in rounds for outcome in each] == ["refused", "delivered"] * 30


@only_on("postgres")
def test_a_database_too_slow_for_the_batch_still_makes_progress(warehouse):
    warehouse.sql(
        CHECKED,
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM pg_sleep(0.02); RETURN new; END'",
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    )
    rounds = drain(warehouse.open(timeout="2s"), [{"id": n, "a": n} for n in range(110)])
    assert len(rounds) > 1
    assert warehouse.sql("SELECT count(*) FROM t") == [(110,)]


def test_a_locked_database_is_unreachable_and_nothing_lands_later(warehouse):
    warehouse.sql(CHECKED, "INSERT INTO t VALUES (1, 0, 0)")
    writer = warehouse.open(timeout="1s")
    with warehouse.engine.begin() as other:
        other.execute(text("UPDATE t SET a = 5"))
        if lock := TABLE_LOCKS.get(warehouse.kind):
            other.execute(text(lock))
        assert writer.outcomes({"id": 1, "a": 1}, {"id": 2, "a": 2}) == ["unreachable"] * 2
    assert warehouse.sql("SELECT id, a FROM t") == [(1, 5)]
    wait_until(lambda: writer.outcomes({"id": 2, "a": 2}) == ["delivered"])


@pytest.mark.parametrize("kind", [Postgres, MariaDb])
def test_a_frozen_or_dead_server_is_unreachable_until_it_is_back(kind):
    with kind() as server, ExitStack() as stack:
        warehouse = Warehouse(kind.__name__, server.new_database(), stack)
        hasty, patient = warehouse.open(timeout="500ms"), warehouse.open()
        patient.deliver({"id": 1})
        with server.frozen():
            assert hasty.outcomes({"id": 2}, {"id": 3}) == ["unreachable"] * 2
        wait_until(lambda: hasty.outcomes({"id": 4}) == ["delivered"])
        server.crash()
        [attempt] = patient.write({"id": 5})
        assert (attempt.outcome, "Connection refused" in attempt.detail) == ("unreachable", True)
        with pytest.raises(ForebayError, match="Connection refused"):
            patient.check()
        server.start()
        patient.deliver({"id": 6})
        assert warehouse.sql("SELECT id FROM t ORDER BY id") == [(1,), (4,), (6,)]


@only_on("postgres")
def test_a_row_that_a_policy_forbids_is_refused_alone(warehouse):
    user = warehouse.engine.url.database
    warehouse.sql(
        "CREATE TABLE t (id integer PRIMARY KEY)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY not_two ON t USING (true) WITH CHECK (id <> 2)",
        f"CREATE USER {user}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {user}",
    )
    url = warehouse.engine.url.set(username=user).render_as_string(False)
    attempts = warehouse.open(url=url).write({"id": 1}, {"id": 2}, {"id": 3})
    assert [attempt.outcome for attempt in attempts] == ["delivered", "refused", "delivered"]
    assert "row-level security policy" in attempts[1].detail
    assert warehouse.sql("SELECT id FROM t ORDER BY id") == [(1,), (3,)]
