"""A replay brings nothing back, though the store no longer had its event at the erasure."""

import pytest

from forebay.errors import ForebayError
from operations.maintenance.restoring import hold_back
from processors.state import erased
from tests.operations.personal_data.test_erasure import ANN, bodies, decide, tidy
from tests.processors.projects import to_table, warehouse
from tests.processors.pulls.conftest import mirror

__all__ = ["mirror"]

NEWER = {"id": 1, "name": "Ann", "v": 6}


@pytest.mark.parametrize("is_news", [False, True])
@pytest.mark.parametrize("keys", ["", 'dedupe = "v"'])
@pytest.mark.parametrize("id", ['id = "id"', 'id = "v"', ""])
def test_the_replay_of_a_pruned_event_waits_for_a_person(rig, id, keys, is_news):
    rig.configure(to_table(keys).replace('id = "id"\ndelete_when = "gone"', id))
    rig.run(ANN, NEWER)
    rig.prune()
    rig.forget("1", destination="warehouse", delete=True)
    rig.clock.advance(5)
    rig.run(ANN | {"attempt": 2, "v": 4}, {"id": 2, "name": "Bob", "v": 7})
    tidy(rig)
    assert warehouse(rig) == [(2, "Bob")] and "was forgotten" in rig.dead()[0]["error"]
    decide(rig, "1", is_news=is_news)
    assert warehouse(rig) == [(1, "Annabel")] * is_news + [(2, "Bob")]


def test_a_version_tells_a_pruned_event_from_news(mirror, rig):
    mirror.configure(processor='version = "rev"')
    mirror.fill(3)
    rig.run(old := {"id": 1, "name": "Annabel", "rev": 0})
    mirror.pull()
    del mirror.things[1]
    mirror.pull()
    rig.prune()
    rig.forget("1", processor="things")
    rig.clock.advance(5)
    rig.run(old)
    tidy(rig)
    assert "Annabel" not in bodies(rig)
    rig.run({"id": 1, "name": "Ann", "rev": 2})
    assert (mirror.table()[1], rig.dead()) == ("Ann", [])


def test_a_list_brings_news_and_its_pruned_pages_leave_no_gap(mirror, rig):
    mirror.configure()
    mirror.fill(2)
    mirror.pull()
    rig.prune()
    rig.forget("1", processor="things")
    rig.clock.advance(5)
    rig.run(NEWER)
    rig.prune()
    rig.forget("2", processor="things")
    mirror.things = {1: NEWER, 2: {"id": 2, "name": "Bo"}}
    mirror.pull()
    assert (mirror.table(), rig.dead()) == ({1: "Ann", 2: "Bo"}, [])


@pytest.mark.parametrize("in_backup", [False, True])
@pytest.mark.parametrize("id", ['id = "id"', ""])
def test_an_event_that_a_restore_has_lost_waits_for_a_person(rig, id, in_backup):
    rig.configure(to_table('version = "v"').replace('id = "id"\ndelete_when = "gone"', id))
    rig.run({"id": 2, "v": 1}, *[NEWER | {"v": 1}] * in_backup)
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    by = {"processor": "people"} if id else {"destination": "warehouse"}
    rig.forget("1", **by, delete=True)
    rig.clock.advance(5)
    rig.run(ANN)
    assert "Annabel" not in repr(rig.records()) and "restore" in rig.dead()[0]["error"]

    rig.clock.advance(31 * 86400)
    with pytest.raises(ForebayError, match=r"no (record|row)"):
        rig.forget("3", **by)


def test_an_event_beyond_the_history_that_is_kept_waits_for_a_person(rig, monkeypatch):
    monkeypatch.setattr(erased, "_LONGEST_HISTORY", 2)
    rig.configure(to_table())
    rig.run(*([{"id": 2}, ANN | {"v": v}] for v in range(4)))
    rig.forget("2", processor="people")
    rig.forget("1", processor="people")
    rig.clock.advance(5)
    rig.run(ANN | {"v": 0})
    assert rig.records() == {} and len(rig.dead()) == 1


@pytest.mark.parametrize("id", ['id = "id"', ""])
def test_a_delete_reaches_a_row_that_the_restored_store_never_had(rig, id):
    rig.configure(to_table().replace('id = "id"\ndelete_when = "gone"', id))
    rig.run({"id": 2, "name": "Bob"})
    warehouse(rig, "INSERT INTO people (id, name) VALUES (1, 'Annabel')")
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    rig.sql("UPDATE forebay_destinations SET paused = false")
    rig.clock.advance(5)
    by = {"processor": "people"} if id else {"destination": "warehouse"}
    erasure = rig.forget("1", **by, delete=True)
    rig.run()
    assert {*erasure.unsure, *erasure.delivered} == {"warehouse"}
    assert warehouse(rig) == [(2, "Bob")]


def test_it_counts_the_rows_without_an_id_that_force_gives_up(rig):
    rig.configure(to_table().replace('id = "id"\ndelete_when = "gone"', ""))
    rig.capture([ANN, {"id": 2, "name": "Bob"}])
    rig.process()
    assert rig.forget("1", destination="warehouse", force=True).cancelled == {"warehouse": 2}
