"""A processor that adds to another's rows does not remove them, unless the config says so."""

from itertools import permutations

import pytest

from forebay.errors import ConfigError
from operations.services.against_source import against_source
from operations.services.checks import check
from tests.processors.projects import to_table, warehouse
from tests.processors.state.test_holders import PULL, pull
from tests.support.verifying import verify

TABLE = 'type = "sql"\nurl = "sqlite:///warehouse.db"\ntable = "people"\nkey = "id"'
CLEARS = 'on_delete = { set = { badge = "`null`" } }'
DELETES = 'on_delete = "delete"'
MOVES = 'on_key_change = "move"'
ANN, BOB = {"id": 1, "name": "Ann", "v": 5}, {"id": 2, "name": "Bob", "v": 5}
ISSUED = {"badge": "B7", "holder": 1, "v": 1}
LOST = ISSUED | {"v": 9, "gone": True}


def at(minute):
    return f"2026-03-01T10:0{minute}:00Z"


def configure(rig, keys="", to="badges"):
    rig.configure(f"""
[processors.people]
source = "hr"
when = "name"
id = "id"
version = "v"
delete_when = "gone"
map = {{ id = "id", name = "name" }}
to = "out"

[processors.badges]
source = "hr"
when = "badge"
id = "badge"
version = "v"
delete_when = "gone"
map = {{ id = "holder", badge = "badge" }}
to = "{to}"

[destinations.out]
{TABLE}

[destinations.badges]
{TABLE}
{keys}
""")


def rows(rig):
    found = warehouse(rig, "SELECT * FROM people ORDER BY id")
    return [{value for value in row if value is not None} for row in found]


@pytest.mark.parametrize("to", ["out", "badges"])
@pytest.mark.parametrize("events", list(permutations([ANN, ISSUED, LOST])))
def test_its_delete_is_held(rig, events, to):
    configure(rig, to=to)
    for event in events:
        rig.run(event)
    assert [{1, "Ann"} <= row for row in rows(rig)] == [True]
    assert ["the records of people" in one["error"] for one in rig.dead()] == [True]


@pytest.mark.parametrize(("keys", "left"), [(CLEARS, [{1, "Ann"}]), (DELETES, [])])
def test_a_retry_does_what_the_config_then_says(rig, keys, left):
    configure(rig)
    rig.run(ANN, ISSUED, LOST)
    configure(rig, keys)
    rig.retry()
    rig.run()
    assert rows(rig) == left and rig.dead() == []


@pytest.mark.parametrize("events", list(permutations([ANN, ISSUED, LOST])))
def test_its_own_destination_clears_its_columns(rig, events):
    configure(rig, CLEARS)
    for event in events:
        rig.run(event)
    rig.later(5)
    assert rows(rig) == [{1, "Ann"}] and rig.dead() == [] and not verify(rig).report.wrong


def test_a_move_is_refused_until_the_config_says_that_it_may_delete(rig):
    with pytest.raises(ConfigError, match="the records of people"):
        configure(rig, MOVES)
    configure(rig, f"{MOVES}\n{DELETES}")


@pytest.mark.parametrize("together", [False, True])
def test_a_late_delete_removes_a_row_that_another_has_since_softly_deleted(rig, together):
    configure(rig, CLEARS)
    rig.run(ANN | {"v": at(1)}, ISSUED | {"v": at(1)})
    rig.capture(LOST | {"v": at(3)})
    if not together:
        rig.run()
    rig.run(ANN | {"v": at(2), "gone": True})
    rig.later(5)
    assert rows(rig) == [] and rig.dead() == [] and not verify(rig).report.wrong


def test_a_soft_delete_in_the_first_batch_does_not_make_the_key_text(rig):
    rig.configure(to_table(destination="on_delete = { set = { active = false } }"))
    rig.run(ANN, {"id": 2, "gone": True})
    assert warehouse(rig) == [(1, "Ann")]


def test_the_erasure_of_the_owner_s_record_takes_the_whole_row(rig):
    configure(rig)
    rig.run(ANN, ISSUED)
    rig.forget("1", processor="people", delete=True)
    rig.run()
    assert rows(rig) == []


def test_a_pull_fills_its_columns_again_once_the_row_is_back(rig, endpoint):
    configure(rig, 'on_delete = "ignore"' + PULL.format(endpoint.url))
    endpoint.respond = lambda request: (200, {}, [ISSUED | {"v": at(1)}])
    rig.run(ANN | {"v": at(1)})
    pull(rig)
    rig.run(ANN | {"v": at(2), "gone": True})
    pull(rig)
    assert rows(rig) == []
    rig.run(ANN | {"v": at(3)})
    pull(rig)
    assert rows(rig) == [{1, "Ann", "B7"}]
    for processor in ("people", "badges"):
        rig.reprocess(processor)
        rig.run()
        assert rows(rig) == [{1, "Ann", "B7"}] and not verify(rig).report.wrong
    rig.run(ANN | {"v": at(4), "gone": True})
    assert rows(rig) == []


@pytest.mark.parametrize("version", [1, 9, "2026-03-01T10:00:00Z"])
def test_the_owner_s_delete_takes_the_whole_row_whatever_the_other_s_version(rig, version):
    configure(rig, to="out")
    rig.run(ANN, ISSUED | {"v": version})
    rig.run(ANN | {"v": 6, "gone": True}, ANN | {"v": 4})
    assert rows(rig) == [] and rig.dead() == []
    for name, v in (("Anna", 7), ("Annie", 8)):
        rig.run(ANN | {"name": name, "v": v})
        assert rows(rig) == [{1, name}]
    for processor in ("people", "badges"):
        rig.reprocess(processor)
        rig.run()
        assert rows(rig) == [{1, "Annie"}] and not verify(rig).report.wrong


def test_a_new_record_is_not_kept_out_by_the_counter_of_the_owner_s_earlier_delete(rig):
    configure(rig, f"{MOVES}\n{DELETES}")
    for event in (ANN, ANN | {"v": 6, "gone": True}, ANN | {"v": 7}, ISSUED):
        rig.run(event)
    assert rows(rig) == [{1, "Ann", "B7"}]
    for processor in ("people", "badges"):
        rig.reprocess(processor)
        rig.run()
        assert rows(rig) == [{1, "Ann", "B7"}] and not verify(rig).report.wrong


def test_the_owner_s_delete_takes_the_row_though_the_other_s_time_is_later(rig):
    configure(rig, to="out")
    rig.run(ANN | {"v": at(1)}, ISSUED | {"v": at(4)})
    rig.run(ANN | {"v": at(2), "gone": True})
    assert rows(rig) == []
    rig.run(ANN | {"v": at(3)})
    assert rows(rig) == [{1, "Ann"}]


def test_a_row_that_only_an_update_has_reached_is_not_missing(rig):
    configure(rig, f'mode = "update"\non_missing = "skip"\nadd_columns = true\n{CLEARS}')
    rig.run(ANN, BOB)
    rig.run(ANN | {"v": 6, "gone": True})
    rig.run(ISSUED | {"v": 7}, {"badge": "B8", "holder": 9, "v": 1})
    assert not verify(rig, repair=True).report.wrong and rows(rig) == [{2, "Bob"}]
    warehouse(rig, "DELETE FROM people")
    assert verify(rig).report.missing == 1


@pytest.mark.parametrize("keys", ["", CLEARS])
def test_check_says_so_before_the_first_delete(rig, keys):
    configure(rig, keys)
    failed = [one.subject for one in check(rig.config) if not one.ok]
    assert failed == ["processor badges"] * (not keys)


@pytest.mark.parametrize("version", ["", 'version = "v"'])
def test_a_listed_thing_whose_row_another_processor_has_deleted_is_reported(rig, endpoint, version):
    def held():
        return against_source(rig.config, rig.store, "warehouse").held

    cards = f'source = "cards"\nid = "id"\n{version}\ndelete_when = "gone"\nto = "warehouse"'
    cards = f'[sources.cards]\ntype = "open"\n[processors.cards]\n{cards}'
    rig.configure(to_table('version = "v"') + cards + PULL.format(endpoint.url))
    endpoint.respond = lambda request: (200, {}, [ANN])
    pull(rig)
    rig.capture({"id": 1, "v": 9, "gone": True}, source="cards")
    rig.run()
    pull(rig)
    assert (warehouse(rig), held()) == ([], [])  # the list may lag
    rig.clock.advance(60)
    pull(rig)
    assert warehouse(rig) == [] and ["--overwrite" in one for one in held()] == [True]
    rig.worker.pullers["all"].run(overwrite=True)
    rig.later(2)
    pull(rig)
    assert (warehouse(rig), held()) == ([(1, "Ann")], [])
