"""A renamed field is noticed also where only a condition or a pull's `event` reads it."""

import pytest

from forebay.errors import DataError
from operations.services.against_source import against_source
from tests.processors.projects import to_table, warehouse
from tests.processors.pulls.conftest import BY_KEY, DELETING, mirror, query
from tests.processors.test_drift import MAP, changes, learn

__all__ = ["mirror"]

EVENT = 'event = { id = "id", name = "name" }\n'


def held(rig):
    return against_source(rig.config, rig.store, "warehouse").held


@pytest.mark.parametrize(("count", "new"), [(3, "account_kind"), (20, "sort"), (60, "sort")])
def test_a_renamed_field_of_when_needs_attention(rig, count, new):
    learn(rig, MAP + "when = \"kind == 'staff'\"", count, kind="staff")
    rig.run({"id": 1, "name": "Bo", new: "staff"})
    assert changes(rig) == [("kind", "gone", True)] and len(held(rig)) == 1


@pytest.mark.parametrize(
    "other",
    [
        {"id": 1, "name": "Bo", "kind": "guest", "note": "x"},
        {"id": 1, "name": "Bo"},
        {"invoice": "a", "total": 3},
    ],
)
def test_a_record_that_is_rightly_filtered_is_no_drift(rig, other):
    learn(rig, MAP + "when = \"kind == 'staff'\"", kind="staff")
    rig.run(other, other)
    assert (changes(rig), held(rig), rig.dead()) == ([], [], [])


def test_a_renamed_field_of_delete_when_revives_nothing(rig):
    learn(rig, gone=False)
    rig.run({"id": 1, "name": "Ada", "gone": True})
    rig.run({"id": 1, "name": "Ada", "is_gone": True})
    assert 1 not in dict(warehouse(rig)) and ("gone", "gone", True) in changes(rig)
    rig.edit('delete_when = "gone"', 'delete_when = "not_null(is_gone, gone)"')
    rig.retry()
    rig.run()
    assert 1 not in dict(warehouse(rig)) and rig.dead() == []


@pytest.mark.parametrize(
    ("count", "id", "new"),
    [(60, 1, "archived"), (60, 2, "is_gone"), (20, 2, "is_gone"), (0, 1, "is_gone")],
)
def test_a_renamed_field_that_only_deletes_have_is_held(rig, count, id, new):
    learn(rig, count=count)
    rig.run({"id": 1, "name": "Ada", "gone": True})
    rig.run({"id": id, "name": "Ada", new: True}, {"id": 99, "name": "Bo"})
    assert 1 not in dict(warehouse(rig))
    assert ["pass for a live record" in one["error"] for one in rig.dead()] == [True]
    rig.edit('delete_when = "gone"', f'delete_when = "not_null({new}, gone)"')
    rig.retry()
    rig.run()
    assert id not in dict(warehouse(rig)) and rig.dead() == []


@pytest.mark.parametrize("more", [{}, {"note": "Back"}])
def test_a_record_that_is_restored_without_the_field_of_its_delete_is_no_drift(rig, more):
    learn(rig)
    rig.run({"id": 1, "name": "Ada", "gone": True})
    rig.run({"id": 1, "name": "Ada", **more}, {"id": 2, "name": "Ada", "vip": True})
    assert 1 in dict(warehouse(rig)) and (rig.dead(), held(rig)) == ([], [])


def test_a_renamed_field_of_a_tables_when_deletes_no_row(rig):
    rig.configure(to_table(destination='when = "active"\nunmatched = "delete"'))
    rig.run([{"id": id, "name": "Ada", "active": True} for id in range(50)])
    rig.run({"id": 1, "name": "Ada", "enabled": True})
    assert len(warehouse(rig)) == 50 and len(rig.dead()) == 1


def test_a_pull_fails_once_its_items_lose_a_field_that_event_reads(mirror, rig):
    mirror.configure(DELETING + EVENT)
    mirror.fill(7)
    mirror.pull()
    mirror.things = {id: {"id": id, "label": "x"} for id in mirror.things}
    for _ in range(2):
        with pytest.raises(DataError, match="page 1: No item has name"):
            mirror.pull()
    assert mirror.table()[1] == "n1"
    rig.edit(EVENT, EVENT.replace('"name"', '"label"'))
    mirror.pull()
    assert set(mirror.table().values()) == {"x"}


@pytest.mark.parametrize("first", [[], [6]])
def test_a_field_of_event_that_items_may_lack_is_cleared(mirror, first):
    mirror.configure(DELETING + EVENT)
    mirror.fill(7)
    for ids in (first, range(1, 6) if first else [2, 6, 7]):
        for id in ids:
            del mirror.things[id]["name"]
        mirror.pull()
    assert mirror.table() == {id: thing.get("name") for id, thing in mirror.things.items()}


def test_a_full_read_shows_that_a_field_which_the_changed_items_lack_is_optional(mirror, endpoint):
    mirror.configure(BY_KEY + EVENT + 'since = { query = "from" }')
    mirror.fill(52)
    mirror.pull()
    del mirror.things[2]["name"]
    changed = 200, {}, {"data": [mirror.things[2]], "more": False}
    endpoint.respond = lambda asked: changed if "from" in query(asked) else mirror.listing(asked)
    with pytest.raises(DataError, match="once with --full"):
        mirror.pull()
    mirror.pull(full=True)
    mirror.pull()
    assert mirror.table() == {id: thing.get("name") for id, thing in mirror.things.items()}


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_listed_record_that_no_longer_passes_when_is_held(mirror, confirmed):
    mirror.configure(DELETING, "when = \"name != 'out'\"")
    mirror.fill(7)
    mirror.things[7]["name"] = "out"
    mirror.pull()
    mirror.things[2]["name"] = "out"
    del mirror.things[3]
    mirror.pull()
    assert mirror.held() == [2] and "`when`" in mirror.why_held()
    assert sorted(mirror.table()) == [1, 2, 4, 5, 6]
    mirror.things[2]["name"] = "out" if confirmed else "in"
    mirror.pull(confirm_deletes=confirmed)
    assert (mirror.held(), mirror.table().get(2)) == ([], None if confirmed else "in")
