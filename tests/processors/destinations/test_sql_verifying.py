"""Verifying compares values as each database's columns store them."""

from decimal import Decimal

import pytest

from operations.maintenance.restoring import hold_back
from processors.delivery.outbox.controls import set_paused
from tests.processors.destinations.warehouse import only_on
from tests.processors.state.test_holders import PULL, pull
from tests.support.verifying import counts, to_table, verify

UUID = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
INSTANT = "2031-05-02T09:15:00.25-06:00"
# A column's type, a value for it, and an edit in SQL that is easy to overlook.
COMMON = [
    ("bigint", "9007199254740993", "9007199254740992"),
    ("numeric(6,2)", Decimal("19.9"), "19.91"),
    ("double precision", Decimal("0.1"), "0.10000000000000002"),
    ("boolean", True, "false"),
    ("text", {"a": [1, Decimal("2.50")]}, "'{}'"),
    ("text", None, "''"),
    ("integer", "", "0"),
    ("varchar(9)", "Ada", "'Ada '"),
    ("char(5)", "ab ", "'AB'"),
    ("date", "2031-05-02", "'2031-05-03'"),
    ("time", "09:15", "'09:15:01'"),
    ("json", {"b": 1, "a": "é"}, """'{"b": true, "a": "é"}'"""),
    ("json", "hello", "'124'"),
    ("uuid", UUID, f"'{UUID[:-1]}2'"),
]
OWN = {
    "sqlite": [
        ("text COLLATE NOCASE", "Ada", "'ADA'"),
        ("", 7, "'7'"),
        ("", Decimal("0.10000000000000000001"), "0.1"),
        ("blob", "é", "x'ff'"),
        ("datetime", INSTANT, "NULL"),
    ],
    "postgres": [
        ("text COLLATE anycase", "Ada", "'ADA'"),
        ("numeric", Decimal("1e40"), "'NaN'"),
        ("real", Decimal("19.99"), "19.991"),
        ("money", Decimal("3.5"), "3.51"),
        ("timestamptz", INSTANT, "'2031-05-02 09:15:00.25Z'"),
        ("timestamp(3)", INSTANT, "'infinity'"),
        ("timetz", "09:15+02:00", "'09:15+03'"),
        ("interval", "P1DT2H", "'1 day'"),
        ("jsonb", {"b": Decimal("1.50"), "a": [None]}, "'{}'"),
        ("numeric(4,2)[]", [1, None], "'{1}'"),
        ("text[]", ['a"b', "c"], """'{c,"a\\"b"}'"""),
        ("mood", "glad", "'sad'"),
        ("bytea", "é", "'\\xff'"),
    ],
    "mariadb": [
        ("varchar(9) COLLATE utf8mb4_general_ci", "Ada", "'ADA'"),
        ("decimal(65,30)", Decimal("0.1"), "0.100000000000000000000000000001"),
        ("float", Decimal("19.99"), "19.99001"),
        ("bit(9)", 257, "1"),
        ("year", 2031, "2032"),
        ("timestamp(2) NULL", INSTANT, "'2031-05-02 09:15:00.26'"),
        ("datetime(6)", "2031-05-02", "'2031-05-02 00:00:00.000001'"),
        ("enum('sad','glad')", "glad", "'sad'"),
        ("set('a','b')", "b,a", "'a'"),
        ("binary(4)", "é", "x'ff'"),
        ("blob", "é", "x'ff'"),
    ],
}


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


def test_every_type_reads_back_as_written_and_shows_an_edit(rig, warehouse):
    cases = list(enumerate(COMMON + OWN[warehouse.kind]))
    if warehouse.kind == "postgres":
        warehouse.sql(
            "CREATE TYPE mood AS ENUM ('sad', 'glad')",
            "CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', "
            "deterministic = false)",
        )
    columns = ", ".join(f"c{n} {case[0]}" for n, case in cases)
    warehouse.sql(f"CREATE TABLE t (id integer PRIMARY KEY, {columns})")
    rig.configure(to_table(warehouse.url))
    rig.run(*({"id": id} | {f"c{n}": case[1] for n, case in cases} for id, _ in cases))
    assert rig.dead() == []
    assert verify(rig).report.examples == []
    edits = (f"UPDATE t SET c{n} = {case[2]} WHERE id = {n}" for n, case in cases)
    warehouse.sql(*(edit.replace(":", r"\:") for edit in edits))
    done = verify(rig, repair=True)
    assert counts(done.before_repair) == {"differing": len(cases)}
    assert counts(done.report) == {"right": len(cases)}


def test_lines_are_compared_in_any_order(rig, warehouse):
    children = 'children = { table = "items", from = "lines", parent_key = ["site", "parent"] }'
    rig.configure(to_table(warehouse.url, children).replace('key = "id"', 'key = ["site", "id"]'))
    lines = [{"sku": "a", "n": 1}, {"sku": "a", "n": 1}, {"sku": "b"}]
    rig.run(*({"site": "x", "id": id, "lines": lines} for id in range(1, 6)))
    rig.run({"id": 5, "gone": True})
    warehouse.sql(
        "DELETE FROM items WHERE sku = 'a' AND parent = 1",
        "INSERT INTO items (site, parent, sku, n) VALUES ('x', 1, 'a', 1), ('x', 1, 'a', 1)",
        "DELETE FROM items WHERE sku = 'b' AND parent = 2",
        "UPDATE items SET n = 2 WHERE parent = 3",
        "INSERT INTO items (site, parent, sku) VALUES ('x', 5, 'orphan')",
    )
    done = verify(rig, repair=True)
    assert counts(done.before_repair) == {"right": 2, "differing": 2, "should_be_deleted": 1}
    assert {one.column for one in done.before_repair.examples} == {"items", "items.n"}
    assert counts(done.report) == {"right": 5} and not done.report.fields_without_column


@only_on("postgres", "mariadb")
def test_a_value_that_the_database_refuses_is_a_differing_row(rig, warehouse):
    warehouse.sql("CREATE TABLE t (id integer PRIMARY KEY, token uuid)")
    rig.configure(to_table(warehouse.url))
    rig.run(*({"id": id, "token": UUID} for id in range(4)))
    rig.run({"id": 2, "token": "nonsense"}, {"id": "no number", "gone": True})
    assert counts(verify(rig).report) == {"right": 4, "differing": 1}


@only_on("mariadb")
def test_the_delete_of_another_spelling_does_not_take_a_live_row(rig, warehouse):
    warehouse.sql("CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY)")
    rig.configure(to_table(warehouse.url))
    for body in ({"id": "abc"}, {"id": "abc", "gone": True}, {"id": "ABC"}):
        rig.run(body)
    assert counts(verify(rig, repair=True).report) == {"right": 1}
    assert warehouse.sql("SELECT id FROM t") == [("ABC",)]


def test_a_column_that_a_late_delete_cleared_is_checked_and_repaired(rig, warehouse):
    warehouse.sql("CREATE TABLE t (id integer PRIMARY KEY, v integer, note varchar(9) DEFAULT 'd')")
    rig.configure(to_table(warehouse.url).replace('to = "out"', 'to = "out"\nversion = "v"'))
    for id, versions in {1: (1, 3, 2), 2: (1, 2, 3)}.items():
        for v in versions:
            rig.run({"id": id, "v": v} | {1: {"note": "old"}, 2: {"gone": True}, 3: {}}[v])
    assert counts(verify(rig).report) == {"right": 2}
    warehouse.sql("UPDATE t SET note = 'old' WHERE id = 1")
    assert counts(verify(rig).report) == {"right": 1, "differing": 1}
    verify(rig, repair=True)
    assert warehouse.sql("SELECT note FROM t ORDER BY id") == [(None,), ("d",)]


@only_on("sqlite")
def test_what_waits_at_a_removed_destination_hides_no_missing_row(rig, warehouse):
    rig.configure(to_table(warehouse.url).replace('"out"', '"old"').replace(".out]", ".old]"))
    rig.run({"id": 1})
    rig.capture({"id": 2})
    rig.process()
    rig.configure(to_table(warehouse.url))
    assert counts(verify(rig).report) == {"right": 1, "missing": 1}
    [change] = [one for one in previewed(rig) if (one.place, one.record_id) == ("out", "1")]
    assert change.before == change.after


def previewed(rig):
    changes = []
    rig.reprocess(dry_run=True, on_change=changes.append)
    return changes


@pytest.mark.parametrize(
    ("kind", "known", "other"),
    [
        ("numeric(6,2)", "1.5", "2.25"),
        ("date", "2031-05-02", "2031-05-03"),
        ("uuid", UUID, UUID.lower()[:-1] + "2"),
    ],
)
def test_a_restored_store_names_only_the_keys_that_it_lacks(rig, warehouse, kind, known, other):
    warehouse.sql(f"CREATE TABLE t (id integer, code {kind}, PRIMARY KEY (id, code))")
    rig.configure(to_table(warehouse.url).replace('key = "id"', 'key = ["id", "code"]'))
    rig.run({"id": 1, "code": Decimal(known) if "numeric" in kind else known})
    warehouse.sql(f"INSERT INTO t VALUES (1, '{other}')")
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    assert verify(rig).report.unaccounted_keys == [f'["1","{other}"]']


def test_a_restored_store_finds_a_soft_delete_that_came_after_its_backup(rig, warehouse):
    warehouse.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, active boolean DEFAULT true, gone_at text)"
    )
    marks = 'on_delete = { set = { active = false, gone_at = "received_at()" } }'
    rig.configure(to_table(warehouse.url, marks))
    rig.run([{"id": 1}, {"id": 2}])
    warehouse.sql("UPDATE t SET active = false, gone_at = 'then' WHERE id = 1")
    assert verify(rig).report.wrong == 0
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    set_paused(rig.store, "out", False)
    found = verify(rig).report.examples
    assert [(one.key, one.column) for one in found] == [("1", "active")]
    verify(rig, repair=True, force=True)
    assert warehouse.sql("SELECT active, gone_at FROM t") == [(True, None)] * 2


def test_a_restored_store_finds_values_that_a_list_has_since_lost(rig, warehouse, endpoint):
    things = [{"id": 1}, {"id": 2, "phone": "2", "lines": [{"sku": "b"}]}]
    endpoint.respond = lambda request: (200, {}, things)
    children = 'children = { table = "ln", from = "lines", parent_key = "owner" }'
    rig.configure(to_table(warehouse.url, children) + PULL.format(endpoint.url))
    pull(rig)
    warehouse.sql("UPDATE t SET phone = '1' WHERE id = 1")
    warehouse.sql("INSERT INTO ln (owner, sku) VALUES (1, 'a')")
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    set_paused(rig.store, "out", False)
    pull(rig)
    assert [one.column for one in verify(rig).report.examples] == ["phone", "ln"]
    verify(rig, repair=True, force=True)
    assert warehouse.sql("SELECT phone FROM t ORDER BY id") == [(None,), ("2",)]
    assert warehouse.sql("SELECT sku FROM ln") == [("b",)]


def test_a_restored_store_leaves_what_a_table_s_owner_has_set(rig, warehouse, endpoint):
    warehouse.sql("CREATE TABLE t (id integer PRIMARY KEY, status text, phone text)")
    warehouse.sql("INSERT INTO t VALUES (1, 'on leave', 'typed'), (2, 'active', NULL)")
    endpoint.respond = lambda request: (200, {}, [{"id": 1}, {"id": 2, "phone": "2"}])
    theirs = """mode = "update"\non_delete = { set = { status = "'left'" } }"""
    rig.configure(to_table(warehouse.url, theirs) + PULL.format(endpoint.url))
    pull(rig)
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    assert verify(rig).report.examples == []
