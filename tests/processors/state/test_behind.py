"""A table that has missed some of its records' outputs is reported, and reprocessing mends it."""

import os
import random

import pytest

from operations.maintenance.audit import audit
from tests.processors.projects import warehouse
from tests.support.verifying import to_table, verify

URL = "sqlite:///warehouse.db"
SOFT = "on_delete = { set = { active = false } }"


def behind(rig):
    done = verify(rig)
    assert bool(done.report.behind) == any("has missed" in text for text in done.source.held)
    return done.report.behind


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("more", ["", SOFT, 'when = "name"', 'on_key_change = "move"'])
def test_a_table_that_was_out_of_the_config_is_behind_until_it_is_reprocessed(rig, more, pruned):
    key = "code" if "move" in more else "id"
    rig.configure(to_table(URL, more).replace('key = "id"', f'key = "{key}"'))
    people = [{"id": id, "code": f"c{id}", "name": "old", "active": True} for id in range(5)]
    rig.run(people[:4])
    rig.edit('table = "t"', 'table = "trial"')
    assert behind(rig) == 4
    rig.reprocess()
    rig.run({"id": 0, "gone": True}, people[1] | {"name": "new"}, people[2], people[4])
    assert behind(rig) == 0
    if pruned:
        rig.prune()
    rig.edit('table = "trial"', 'table = "t"')
    assert behind(rig) == 3
    rig.reprocess()
    rig.run()
    rows = warehouse(rig, "SELECT id, name FROM t WHERE active ORDER BY id")
    assert rows == [(1, "new"), (2, "old"), (3, "old"), (4, "old")]
    assert (behind(rig), verify(rig).report.wrong, audit(rig.store)["faults"]) == (0, 0, [])


def while_away(rig, *events):
    """They are pruned before the table is back."""
    rig.edit('table = "t"', 'table = "trial"')
    for event in events:
        rig.run(event)
    rig.prune()
    rig.edit('table = "trial"', 'table = "t"')


def mended(rig, columns):
    assert behind(rig)
    rig.reprocess()
    rig.run()
    assert verify(rig).source.held == []
    return warehouse(rig, f"SELECT {columns} FROM t")


def configure(rig, more="", key="id"):
    rig.configure(to_table(URL, more).replace('key = "id"', f'key = "{key}"'))
    rig.edit('to = "out"', 'to = "out"\nversion = "v"')


def test_a_missed_delete_leaves_another_writer_s_newer_row(rig):
    configure(rig, 'version_column = "v"')
    rig.run({"id": 1, "v": 1})
    while_away(rig, {"id": 1, "v": 2, "gone": True})
    warehouse(rig, "UPDATE t SET v = 9")
    assert mended(rig, "id, v") == [(1, 9)]


@pytest.mark.parametrize("then", [{"gone": True}, {"code": "b"}])
def test_a_key_that_passed_on_meanwhile_is_its_new_holder_s(rig, then):
    configure(rig, 'on_key_change = "move"', "code")
    rig.run({"id": 1, "v": 4, "code": "a"})
    while_away(rig, {"id": 1, "v": 5} | then, {"id": 2, "v": 1, "code": "a"})
    assert sorted(mended(rig, "code, id")) == [("a", 2), ("b", 1)][: 1 + ("code" in then)]


def test_a_key_that_changed_meanwhile_leaves_no_row(rig):
    configure(rig, 'on_key_change = "move"', "code")
    rig.run({"id": 1, "v": 1, "code": "a"})
    while_away(rig, {"id": 1, "v": 2, "code": "b"})
    assert mended(rig, "code") == [("b",)]


def test_a_missed_output_counts_after_a_late_one(rig):
    configure(rig)
    rig.run({"id": 1, "v": 1})
    while_away(rig, {"id": 1, "v": 3})
    rig.run({"id": 1, "v": 2})
    assert mended(rig, "v") == [(3,)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 12))))
def test_a_table_that_has_had_every_output_is_never_behind(rig, seed):
    chance = random.Random(seed)
    more = chance.choice(["", SOFT, 'on_delete = "ignore"', 'when = "n > `2`"'])
    key, change = chance.choice([("id", ""), ("code", "keep"), ("code", "move")])
    more += f'\non_key_change = "{change}"' if change and "ignore" not in more else ""
    rig.configure(to_table(URL, more).replace('key = "id"', f'key = "{key}"'))
    rig.edit('to = "out"', 'to = "out"\n' + chance.choice(["", 'version = "v"']))
    for _ in range(25):
        id, code, v, n = (chance.randrange(most) for most in (4, 4, 9, 6))
        rig.run({"id": id, "code": f"c{code}", "v": v, "n": n, "gone": chance.random() < 0.2})
        chance.choice([rig.run] * 4 + [rig.prune, rig.reprocess])()
        assert behind(rig) == 0
