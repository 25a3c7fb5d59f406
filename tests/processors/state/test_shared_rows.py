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
MOVES = 'on_key_change = "move"'
ANN, BOB = {"id": 1, "name": "Ann", "v": 5}, {"id": 2, "name": "Bob", "v": 5}
ISSUED = {"badge": "B7", "holder": 1, "v": 1}
LOST = ISSUED | {"v": 9, "gone": True}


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


@pytest.mark.parametrize(("keys", "left"), [(CLEARS, [{1, "Ann"}]), ('on_delete = "delete"', [])])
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


def test_a_record_that_moves_leaves_the_old_row_to_its_owner(rig):
    with pytest.raises(ConfigError, match="the records of people"):
        configure(rig, MOVES)
    configure(rig, f"{MOVES}\n{CLEARS}")
    rig.run(ANN, BOB, ISSUED)
    rig.run(ISSUED | {"holder": 2, "v": 2})
    assert rows(rig) == [{1, "Ann"}, {2, "Bob", "B7"}] and not verify(rig).report.wrong
    rig.run(ANN | {"name": "Anna", "v": 6})
    assert rows(rig) == [{1, "Anna"}, {2, "Bob", "B7"}] and not verify(rig).report.wrong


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
    configure(rig, f"{MOVES}\n{CLEARS}")
    for event in (ANN, ANN | {"v": 6, "gone": True}, ANN | {"v": 7}, ISSUED):
        rig.run(event)
    assert rows(rig) == [{1, "Ann", "B7"}]
    for processor in ("people", "badges"):
        rig.reprocess(processor)
        rig.run()
        assert rows(rig) == [{1, "Ann", "B7"}] and not verify(rig).report.wrong


def test_times_still_compare_between_the_two(rig):
    configure(rig, to="out")
    at = "2026-03-01T10:0{}:00Z".format
    rig.run(ANN | {"v": at(1)}, ISSUED | {"v": at(3)})
    rig.run(ANN | {"v": at(2), "gone": True})
    assert rows(rig) == [{1, "B7"}]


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
