"""A record that absorbs another, or moves to another key, leaves no row behind."""

from itertools import permutations

import pytest

from operations.services.against_source import against_source
from tests.processors.projects import to_table, warehouse

MAP = 'map = { id = "id", name = "name" }\n'
MERGING = """
[processors.merges]
source = "hr"
when = "merged"
id = "merged"
delete_when = "merged"
map = { id = "merged" }
to = ["warehouse"]
"""
PEOPLE = [{"id": "A", "name": "Ada", "v": 1}, {"id": "B", "name": "Ada L", "v": 1}]
MERGE = {"id": "A", "name": "Ada", "v": 2, "merged": "B"}


def rebuild_into_a_new_table(rig):
    rig.prune()
    rig.edit('table = "people"', 'table = "staff"')
    rig.reprocess("people")
    rig.deliver()
    return warehouse(rig, "SELECT id FROM staff")


@pytest.mark.parametrize("events", list(permutations([*PEOPLE, MERGE])))
def test_a_replaced_id_goes_in_whatever_order_and_stays_gone(rig, events):
    rig.configure(to_table(MAP + 'version = "v"\nreplaces = "merged"'))
    for event in events:
        rig.run(event)
    assert warehouse(rig) == [("A", "Ada")]
    rig.edit('name = "name"', 'name = "upper(name)"')
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig) == [("A", "ADA")]
    assert rebuild_into_a_new_table(rig) == [("A",)]


def test_a_row_that_another_processor_deleted_is_not_in_a_new_table(rig):
    rig.configure(to_table(MAP) + MERGING)
    rig.run(*PEOPLE)
    rig.run(MERGE)
    assert warehouse(rig) == [("A", "Ada")]
    assert rebuild_into_a_new_table(rig) == [("A",)]


def codes(rig):
    return warehouse(rig, "SELECT * FROM people ORDER BY code")


def held(rig):
    return against_source(rig.config, rig.store, "warehouse").held


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_row_moves_with_its_key(rig, order):
    processor = 'version = "v"\npartial = true\nmap = { code = "code", name = "name" }'
    rig.configure(to_table(processor, '"code"', 'on_key_change = "move"'))
    events = [{"code": "A", "name": "Ada"}, {"code": "B"}, {"code": "C"}]
    for at in order:
        rig.run({"id": 1, "v": at} | events[at])
    assert (codes(rig), held(rig)) == ([("C", "Ada")], [])


@pytest.mark.parametrize(("choice", "left"), [("move", ["B"]), ("keep", ["A", "B"])])
def test_a_row_that_its_record_has_left_is_reported_until_the_table_says(rig, choice, left):
    rig.configure(to_table('map = { code = "code" }', '"code"'))
    rig.run({"id": 1, "code": "A"})
    rig.run({"id": 1, "code": "B"})
    assert codes(rig) == [("A",), ("B",)] and "on_key_change" in held(rig)[0]
    assert rig.status()["destinations"]["warehouse"]["left_rows"] == 1
    rig.prune()
    rig.edit('key = "code"', f'key = "code"\non_key_change = "{choice}"')
    rig.reprocess()
    rig.deliver()
    assert ([code for (code,) in codes(rig)], held(rig)) == (left, [])


def test_a_key_that_includes_the_id_keeps_each_row(rig):
    rig.configure(to_table('map = { id = "id", code = "code" }', '["id", "code"]'))
    rig.run({"id": 1, "code": "A"}, {"id": 1, "code": "B"})
    assert (len(codes(rig)), held(rig)) == (2, [])


def test_a_key_that_another_record_has_taken_over_stays(rig):
    rig.configure(
        to_table('map = { code = "code", id = "id" }', '"code"', 'on_key_change = "move"')
    )
    for id, code in [(1, "A"), (2, "A"), (1, "B")]:
        rig.run({"id": id, "code": code})
    assert codes(rig) == [("A", 2), ("B", 1)]


@pytest.mark.parametrize("base", [0, 1_800_000_000])
@pytest.mark.parametrize("leaving", [{"code": "Z"}, {"gone": True}])
def test_a_key_that_was_given_up_can_be_taken_at_a_lower_version(rig, base, leaving):
    processor = 'version = "v"\nmap = { code = "code", id = "id", name = "name" }'
    rig.configure(to_table(processor, '"code"', 'on_key_change = "move"'))
    rig.run({"id": 1, "v": base + 1, "code": "A"}, {"id": 2, "v": base + 1, "code": "B"})
    rig.run({"id": 1, "v": base + 7, **leaving})
    for v, name in ((2, "a"), (4, "newest"), (3, "late")):
        rig.run({"id": 2, "v": base + v, "code": "A", "name": name})
    for _ in range(2):
        assert [row for row in codes(rig) if row[0] != "Z"] == [("A", 2, "newest")]
        rig.reprocess()
        rig.deliver()
