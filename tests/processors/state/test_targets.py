"""State belongs to the table, and a backlog follows its destination."""

import json

import pytest

from operations.config import parse
from operations.maintenance.audit import audit
from processors.delivery.outbox.controls import set_paused
from processors.delivery.queue import Queue
from processors.destinations.base import Attempt
from tests.processors.projects import to_table, warehouse

VERSIONED = 'version = "v"\nmap = { id = "id", name = "name" }'
SQL = 'type = "sql"\nurl = "sqlite:///warehouse.db"\ntable = "people"\nkey = "id"'
FILE = 'type = "file"\npath = "people.jsonl"'
SHARED = f"""
[processors]
a = {{ source = "hr", when = "by == 'a'", id = "id", version = "v", to = "first" }}
b = {{ source = "hr", when = "by == 'b'", id = "id", version = "v", to = "second" }}
[destinations.first]
{SQL}
[destinations.second]
{SQL}
"""


def person(v, **more):
    return {"id": 1, "v": v, "name": f"v{v}", **more}


def test_a_renamed_destination_keeps_its_state(rig):
    rig.configure(to_table(VERSIONED))
    rig.run(person(5))
    rig.configure(rig.text.replace('"warehouse"', '"dwh"').replace(".warehouse]", ".dwh]"))
    rig.run(person(1))
    assert warehouse(rig) == [(1, "v5")]


def test_state_follows_a_database_that_has_moved(rig):
    rig.configure(to_table(VERSIONED).replace("///", "///old/"))
    rig.run(person(5))
    rig.edit("///old/", "///")
    (rig.folder / "old/warehouse.db").rename(rig.folder / "warehouse.db")
    rig.run(person(1))
    assert warehouse(rig) == [(1, "v5")]


@pytest.mark.parametrize(
    ("url", "table", "key", "same"),
    [
        ("postgres://other:new@db.example:5432/sales", "public.People", "ID", "all"),
        ("postgresql://u:p@elsewhere/sales", "people", "id", "moved"),
        ("postgresql://u:p@db.example/staging", "people", "id", None),
        ("postgresql://u:p@db.example/sales", "staff", "id", None),
        ("postgresql://u:p@db.example/sales", "people", "email", None),
    ],
)
def test_which_edits_name_the_same_table(tmp_path, url, table, key, same):
    def address(url, table, key):
        text = f'[destinations.d]\ntype = "sql"\nurl = "{url}"\ntable = "{table}"\nkey = "{key}"'
        return parse(text, tmp_path / "forebay.toml").plan.destinations["d"].address()

    old, new = (
        address("postgresql://u:p@db.example/sales", "people", "id"),
        address(url, table, key),
    )
    assert (old == new, old.is_same_table(new)) == (same == "all", bool(same))


def test_another_table_starts_afresh_and_gets_the_backlog(rig):
    rig.configure(to_table(VERSIONED))
    rig.run(person(5))
    set_paused(rig.store, "warehouse", True)
    rig.run(person(5, id=2))
    rig.edit('"people"\nkey', '"staff"\nkey')
    set_paused(rig.store, "warehouse", False)
    rig.run(person(1), person(1, id=2))
    assert warehouse(rig, "SELECT * FROM staff ORDER BY id") == [(1, "v1"), (2, "v5")]


def test_tables_of_one_name_on_two_servers_are_apart_also_after_one_has_moved(rig):
    rig.configure(SHARED)
    rig.run(person(5, by="a"))
    rig.configure(SHARED.replace("///", "///moved/", 1))
    rig.run(person(4, by="a"), person(9, by="a", id=2), person(1, by="b", id=2), person(3, by="b"))
    assert warehouse(rig) == [(1, "v5"), (2, "v1")]
    assert rig.status()["destinations"]["first"]["delivered"] == 2


def test_a_destination_that_moves_onto_anothers_table_brings_its_state(rig):
    rig.configure(SHARED.replace("///", "///old/", 1))
    rig.run(person(5, by="a"), person(1, by="b"), person(1, by="a", id=2), person(5, by="b", id=2))
    warehouse(rig, "UPDATE people SET name = 'v5' WHERE id = 1")  # the two tables are merged
    rig.configure(SHARED)
    rig.run(person(3, by="b"), person(3, by="a", id=2))
    assert warehouse(rig) == [(1, "v5"), (2, "v5")]
    [target] = rig.sql("SELECT id FROM forebay_targets")
    assert rig.sql("SELECT DISTINCT target FROM forebay_layers") == [target]


def test_two_destinations_on_one_table_share_its_state(rig):
    rig.configure(SHARED)
    rig.run(person(5, by="a"))
    rig.run(person(1, by="b"))
    assert warehouse(rig) == [(1, "v5")]

    set_paused(rig.store, "first", True)
    rig.run(person(6, by="a"), person(7, by="b"))
    set_paused(rig.store, "first", False)
    rig.deliver()
    assert warehouse(rig) == [(1, "v7")]


def test_a_row_is_in_flight_through_one_destination_at_a_time(rig):
    rig.configure(SHARED)
    first, second = (Queue(rig.store, *one, {}) for one in rig.config.plan.destinations.items())
    rig.capture(person(1, by="a"))
    rig.process()
    (claim,) = first.exchange([], [], 10, None)
    rig.capture(person(2, by="b"))
    rig.process()
    assert second.exchange([], [], 10, None) == []
    claim.attempt = Attempt("delivered")
    first.exchange([claim], [], 10, None)
    assert len(second.exchange([], [], 10, None)) == 1


def test_one_processor_may_write_a_row_through_two_destinations(rig):
    warehouse(rig, "CREATE TABLE people (id PRIMARY KEY, name, v)")
    rig.configure(f"""
[processors.people]
source = "hr"
id = "id"
to = ["first", "second"]
[destinations.first]
{SQL}
map = {{ id = "id", name = "name" }}
[destinations.second]
{SQL}
map = {{ id = "id", v = "v" }}
""")
    rig.run(person(1))
    assert not any(counts["changed"] for counts in rig.reprocess().places.values())
    assert warehouse(rig, "SELECT * FROM people") == [(1, "v1", 1)]


def test_a_renamed_processor_takes_over_its_rows_when_reprocessed(rig):
    rig.configure(to_table(VERSIONED))
    rig.run(person(1))
    rig.clock.advance(1)
    rig.configure(rig.text.replace(".people]", ".anyone]").replace('"name"', '"${name}!"'))
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig) == [(1, "v1!")]
    rig.edit('version = "v"', 'when = "v > `1`"')
    rig.reprocess(retract=True)
    rig.deliver()
    assert warehouse(rig) == []


def test_a_backlog_for_a_file_goes_to_the_table_that_replaces_it(rig):
    rig.configure(to_table(VERSIONED).replace(SQL, FILE + "\nactive = false"))
    rig.run(person(2), person(3), person(1), person(1, id=2), person(2, id=2, gone=True))
    rig.edit(FILE + "\nactive = false", SQL)
    rig.run(person(0))
    assert (warehouse(rig), rig.status()["waiting"], rig.dead()) == ([(1, "v3")], 0, [])
    assert audit(rig.store)["balanced"]


def test_a_backlog_for_a_table_goes_in_order_to_the_file_that_replaces_it(rig):
    rig.configure(to_table(VERSIONED, destination="active = false"))
    rig.run(person(1), person(2), person(3, gone=True))
    rig.edit(SQL + "\nactive = false", FILE)
    rig.run(person(4))
    lines = map(json.loads, (rig.folder / "people.jsonl").read_text().splitlines())
    assert [line.get("name", "deleted") for line in lines] == ["v1", "v2", "deleted", "v4"]


def test_a_backlog_that_lacks_the_new_key_is_dead_and_a_retry_maps_it_again(rig):
    rig.configure(to_table(VERSIONED, destination="active = false"))
    rig.run(person(1, badge=7), person(2, badge=7), person(1, id=2, badge=8))
    rig.configure(to_table(VERSIONED.replace('id = "id"', 'badge = "badge"'), key='"badge"'))
    rig.run(person(3, id=2, badge=8))
    assert ["table changed. Retry it" in letter["error"] for letter in rig.dead()] == [True] * 3
    rig.retry()
    rig.run()
    assert warehouse(rig, "SELECT badge, name FROM people ORDER BY 1") == [(7, "v2"), (8, "v3")]
    assert (rig.dead(), rig.status()["waiting"], audit(rig.store)["faults"]) == ([], 0, [])


def test_a_files_waiting_delete_removes_its_row_from_the_table_once_it_is_retried(rig):
    warehouse(rig, "CREATE TABLE people (id INTEGER PRIMARY KEY, name)")
    warehouse(rig, "INSERT INTO people VALUES (1, 'leaves'), (2, 'stays')")
    rig.configure(to_table(VERSIONED).replace(SQL, FILE + "\nactive = false"))
    rig.run(person(2, gone=True))
    rig.edit(FILE + "\nactive = false", SQL)
    rig.run()
    assert (len(warehouse(rig)), len(rig.dead())) == (2, 1)
    rig.retry()
    rig.run()
    assert (warehouse(rig), rig.dead()) == ([(2, "stays")], [])


@pytest.mark.parametrize("new", [FILE, SQL.replace("people", "staff")], ids=["file", "table"])
def test_a_waiting_rebuild_of_a_table_does_not_go_to_what_replaces_it(rig, new):
    rig.configure(to_table(VERSIONED))
    rig.run(person(1))
    rig.prune()
    set_paused(rig.store, "warehouse", True)
    rig.reprocess(resend=True)
    rig.run(person(2, id=2))
    assert rig.status()["waiting"] == 2
    rig.edit(SQL, new)
    set_paused(rig.store, "warehouse", False)
    rig.run()
    if new == FILE:
        assert json.loads((rig.folder / "people.jsonl").read_text()) == {"id": 2, "name": "v2"}
    else:
        assert warehouse(rig, "SELECT * FROM staff") == [(2, "v2")]
    assert (rig.dead(), rig.status()["waiting"], audit(rig.store)["faults"]) == ([], 0, [])


@pytest.mark.parametrize("what", ["record", "capture"])
def test_forget_erases_what_is_known_of_a_table_and_sends_nothing(rig, what):
    rig.configure(to_table('version = "v"\npartial = true'))
    first, _ = rig.run(person(5, note="private"), person(1, id=2, note="theirs"))
    rig.run({"id": 1, "v": 6})
    if what == "record":
        rig.prune()
        rig.forget("1", processor="people")
    else:
        rig.forget(first)
    kept = repr([rig.sql(f"SELECT * FROM forebay_{table}") for table in ("layers", "records")])
    assert ("private" in kept, "theirs" in kept) == (False, True)
    rig.run(person(4, note="older"))
    assert warehouse(rig, "SELECT name, note FROM people WHERE id = 1") == [("v5", "private")]


def test_forgetting_a_capture_leaves_what_an_older_one_wrote(rig):
    rig.configure(to_table('version = "v"'))
    _, secret = rig.run(person(1, note="kept"), person(2))
    rig.forget(secret)
    warehouse(rig, "DELETE FROM people")
    rig.reprocess(resend=True)
    rig.deliver()
    assert warehouse(rig, "SELECT id, name, note FROM people") == [(1, None, "kept")]
