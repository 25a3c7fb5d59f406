"""An emptied or new destination is made whole, also from records whose captures are pruned."""

import json

import pytest

from operations.maintenance.audit import audit
from processors.jobs.stats import RECORDS_TABLE
from tests.processors.projects import to_table, warehouse

NEW = """
[destinations.new]
type = "sql"
url = "sqlite:///warehouse.db"
table = "copy"
key = "id"
"""
FILE = '[destinations.new]\ntype = "file"\npath = "new.jsonl"\n'
ROWS = "SELECT id, name, note FROM {} ORDER BY id"


@pytest.fixture
def aged(rig):
    """Of 100 records, 90 last changed before the retention period. One of those is deleted."""
    rig.configure(to_table('version = "v"'))
    rig.run([{"id": n, "v": 5, "name": "old", "note": f"note {n}"} for n in range(100)])
    rig.run({"id": 0, "v": 6, "name": "renamed"}, {"id": 1, "v": 6, "gone": True})
    rig.prune()
    rig.run([{"id": n, "v": 7, "name": "recent"} for n in range(90, 100)])
    rig.run({"id": 1, "v": 1, "name": "late"}, {"id": 2, "v": 1, "name": "late"})
    assert len(warehouse(rig)) == 99
    return rig


def add_destination(rig, table):
    rig.configure(rig.text.replace('["warehouse"]', '["warehouse", "new"]') + table)


def rebuild(rig, to, **options):
    stats = rig.reprocess(to=frozenset({to}), **options)
    rig.deliver()
    return stats.places[to]


def test_reprocessing_counts_the_records_that_an_edit_cannot_reach(aged):
    assert aged.reprocess().places[RECORDS_TABLE]["pruned"] == 89


def test_an_emptied_table_is_restored_whole(aged):
    before = warehouse(aged, ROWS.format("people"))
    warehouse(aged, "DELETE FROM people")
    rebuild(aged, "warehouse", resend=True)
    assert warehouse(aged, ROWS.format("people")) == before
    assert audit(aged.store)["balanced"]


def test_a_new_table_gets_every_record_at_its_newest(aged):
    warehouse(aged, "CREATE TABLE copy (id PRIMARY KEY, name, note)")
    add_destination(aged, NEW)
    assert rebuild(aged, "new", dry_run=True)["rebuilt"] == 99
    assert warehouse(aged, ROWS.format("copy")) == []
    assert rebuild(aged, "new")["rebuilt"] == 99
    assert warehouse(aged, ROWS.format("copy")) == warehouse(aged, ROWS.format("people"))
    assert not {"rebuilt", "changed"} & set(+rebuild(aged, "new"))

    aged.clock.advance(365 * 86400)
    aged.prune()
    assert aged.sql("SELECT count(*) FROM forebay_deliveries") == [(0,)]


def test_a_new_tables_filter_and_map_apply_to_pruned_records(aged):
    add_destination(aged, NEW + 'when = "id < `3`"\nmap = { id = "id", name = "${name}!" }')
    rebuild(aged, "new")
    assert warehouse(aged, "SELECT * FROM copy ORDER BY id") == [(0, "renamed!"), (2, "old!")]


@pytest.mark.parametrize(("new", "count"), [(NEW, 89), (FILE, 90)], ids=["table", "file"])
def test_what_only_a_pruned_request_could_give_is_reported(aged, new, count):
    add_destination(aged, new + 'map = { id = "id", by = "header(\'x-user\')" }')
    stats = aged.reprocess(to=frozenset({"new"}))
    assert stats.places["new"]["not rebuilt"] == count
    assert "reads the request" in next(iter(stats.errors))


def test_a_row_that_only_an_older_stored_output_gave_is_reported(rig):
    by = 'map = { id = "id", name = "name", by = "header(\'x-user\')" }\n'
    rig.configure(to_table('version = "v"', destination=by))
    rig.run({"id": 1, "v": 5, "name": "newest"})
    rig.prune()
    rig.run({"id": 1, "v": 1, "name": "late"})
    add_destination(rig, NEW + by)
    places = rig.reprocess().places
    assert [places[name]["not rebuilt"] for name in ("warehouse", "new")] == [0, 1]


def test_a_new_file_gets_only_the_pruned_records_that_pass_its_filter(rig):
    rig.configure(to_table("partial = true"))
    rig.run({"id": 1, "age": 30}, {"id": 2, "age": 10}, {"id": 3, "name": "of no known age"})
    rig.prune()
    add_destination(rig, FILE + 'when = "age > `17`"')
    rebuild(rig, "new")
    assert json.loads((rig.folder / "new.jsonl").read_text()) == {"id": 1, "age": 30}


@pytest.mark.parametrize("new", [NEW, FILE], ids=["table", "file"])
def test_a_pruned_record_that_the_map_fails_on_is_reported(rig, new):
    rig.configure(to_table())
    rig.run({"id": 1, "name": "Ada"}, {"id": 2})
    rig.prune()
    add_destination(rig, new + 'map = { id = "id", name = "${name}!" }')
    stats = rig.reprocess(to=frozenset({"new"}))
    assert (stats.places["new"]["rebuilt"], stats.places["new"]["not rebuilt"]) == (1, 1)
    assert "found nothing" in next(iter(stats.errors))


def test_a_new_file_ends_on_the_newest_of_every_record(aged):
    add_destination(aged, FILE)
    for _ in range(2):
        rebuild(aged, "new")
        lines = list(map(json.loads, (aged.folder / "new.jsonl").read_text().splitlines()))
        assert len(lines) == 102
    last = {str(line["id"]): line for line in lines}
    assert last.pop("1") == {"id": "1", "deleted": True}
    assert last == aged.records()


def test_a_new_file_gets_the_fields_that_only_a_pruned_partial_output_set(rig):
    rig.configure(to_table("partial = true"))
    rig.run({"id": 1, "name": "A"})
    rig.prune()
    rig.run({"id": 1, "city": "c"})
    add_destination(rig, FILE)
    for _ in range(2):
        rebuild(rig, "new")
    lines = map(json.loads, (rig.folder / "new.jsonl").read_text().splitlines())
    assert list(lines) == [{"id": 1, "name": "A", "city": "c"}, {"id": 1, "city": "c"}]
