"""`rename`, before and after the config's edit."""

import re

import pytest

from forebay.database import metadata
from forebay.errors import ConfigError, ForebayError, StoreError
from operations.maintenance.audit import audit
from operations.services.store import renames
from operations.services.store.renames import follow_renames, rename
from operations.waiting import Reasons
from processors.delivery.queue import Queue
from tests.operations.store.conftest import contents, fill, pause, person

NAMES = [("source", "hr"), ("processor", "people"), ("destination", "out"), ("destination", "crm")]


def edited(rig, old):
    # The rig adds a source `hr` unless the text mentions one.
    return re.sub(rf'(?<=[."]){old}(?=[]"])', "fresh", rig.text) + "# [sources.hr]\n"


def sent(endpoint, id):
    return [request.json["rev"] for request in endpoint.requests if request.json["id"] == id]


def test_a_column_that_may_hold_a_name_is_one_that_rename_knows():
    """A new one is called `source`, `processor` or `destination`, or is added to `rename`."""
    like_a_name = re.compile("source|processor|destination|name$|subject")
    assert {
        f"{table.name.removeprefix('forebay_')}.{column.name}"
        for table in metadata.tables.values()
        for column in table.c
        if like_a_name.search(column.name)
        and column.name not in ("source", "processor", "destination")
    } == {
        *("processors.name", "destinations.name", "alerts.subject", "notices.subject"),
        *("renames.old_name", "renames.new_name", "turns.name", "pulls.name", "salts.name"),
        *("tokens.name", "actions.subject"),  # the log keeps a name as it was
    }


@pytest.mark.parametrize("order", ["rename first", "edit first", "work between"])
@pytest.mark.parametrize(("kind", "old"), NAMES)
def test_all_state_moves(rig, table, endpoint, kind, old, order):
    fill(rig)
    rig.sql(f"INSERT INTO forebay_alerts VALUES ('dead', '{kind} {old}', '', 0, 0, 1, '', false)")
    source, dead = "fresh" if kind == "source" else "hr", len(rig.dead())
    if order != "rename first":
        rig.configure(edited(rig, old))
    if order == "work between":
        rig.capture(person(1, 5), source=source)
        rig.process()
        if old == "out":
            rig.deliver()
    if order != "rename first":
        assert f"`forebay rename {kind} {old} fresh`" in "".join(rig.status()["remarks"])
    assert rename(rig.config, rig.store, kind, old, "fresh") == (order != "rename first", [])

    left = contents(rig.store)
    del left["forebay_renames"]
    named = re.compile(rf"({kind} )?{old}(:.*)?")
    cells = [(name, cell) for name, rows in left.items() for row in rows for cell in row]
    assert [(name, cell) for name, cell in cells if named.fullmatch(str(cell))] == []

    if order == "rename first":
        rig.configure(edited(rig, old))
    assert rig.status()["remarks"] == [] and len(rig.dead()) == dead
    pause(rig, False, rig.config.plan.destinations)
    for body in (person(1, 5), person(1, 2), person(3, 0, "older")):
        rig.capture(body, source=source)
    rig.run()
    assert table.sql("SELECT * FROM t") == [(1, 5, "Ada"), (3, 1, "Ada"), (4, 1, "Ada")]
    assert sent(endpoint, 1) == [2, 1, 3, 4, 5]
    assert (rig.records()["1"]["rev"], rig.records()["3"]["rev"]) == (5, 1)
    assert audit(rig.store)["faults"] == [] and rig.status()["waiting"] == 0


@pytest.mark.parametrize(("kind", "old"), NAMES)
def test_a_process_on_the_old_config_waits_and_loses_nothing(rig, table, endpoint, kind, old):
    rig.run(person(1, 1))
    rename(rig.config, rig.store, kind, old, "fresh")
    with pytest.raises(StoreError, match="renamed"):
        rig.run(person(1, 1), person(1, 2))
    with pytest.raises(StoreError, match=f"{old} has been renamed to fresh"):
        rig.worker.register()
    rig.configure(edited(rig, old))
    follow_renames(rig.config, rig.store)
    rig.run()
    assert sent(endpoint, 1) == [1, 2] and table.sql("SELECT rev FROM t") == [(2,)]
    assert audit(rig.store)["faults"] == []


def test_a_rename_can_be_undone_and_its_old_name_used_again(rig):
    rig.run(person(1, 1))
    before = rig.text
    rename(rig.config, rig.store, "processor", "people", "fresh")
    rename(rig.config, rig.store, "processor", "fresh", "people")
    rig.configure(before + '[processors.fresh]\nsource = "hr"\nid = "id"\n')
    rig.run(person(2, 1))
    assert (list(rig.records("people")), list(rig.records("fresh"))) == (["1", "2"], ["2"])


@pytest.mark.parametrize("paused", ["crm", "fresh"])
def test_a_pause_under_either_name_holds(rig, endpoint, paused):
    rig.run(person(1, 1))
    rig.configure(edited(rig, "crm"))
    pause(rig, names=[paused])
    rename(rig.config, rig.store, "destination", "crm", "fresh")
    rig.run(person(1, 2))
    assert (rig.status()["destinations"]["fresh"]["state"], sent(endpoint, 1)) == ("paused", [1])
    pause(rig, False, ["fresh"])
    rig.deliver()
    assert sent(endpoint, 1) == [1, 2]


def test_attempts_in_flight_are_settled_first(rig, endpoint, monkeypatch):
    rig.capture(person(1, 1))
    rig.process()
    plan = rig.config.plan
    queue = Queue(rig.store, "crm", plan.destinations["crm"], plan.sources)
    claims = queue.exchange([], [], 1, None)

    def settle(seconds):
        assert rig.status()["destinations"]["crm"]["state"] == "paused"
        assert queue.exchange(claims, [], 1, None) == []

    with monkeypatch.context() as patch:
        patch.setattr(renames, "sleep", settle)
        rename(rig.config, rig.store, "destination", "crm", "fresh")
    rig.configure(edited(rig, "crm"))
    rig.run()
    assert sent(endpoint, 1) == [1]


def test_what_cannot_be_merged_is_refused_with_the_reason(rig):
    rig.run(person(1, 1))
    for old, new, why in [("out", "crm", "has both"), ("ot", "crm", "Did you mean 'out'")]:
        with pytest.raises(ConfigError, match=why):
            rename(rig.config, rig.store, "destination", old, new)
    rig.configure(edited(rig, "people"))
    rig.reprocess()
    before = contents(rig.store)
    with pytest.raises(ForebayError, match="have run the same captures"):
        rename(rig.config, rig.store, "processor", "people", "fresh")
    assert contents(rig.store) == before


def test_check_and_status_point_to_the_command(people):
    people.process({"id": 1, "name": "Ada"})
    people.edit("[processors.people]", "[processors.staff]")
    for command in ("check", "status"):
        assert "forebay rename processor people staff" in people.run(command)
    assert "staff now has the state" in people.run("rename", "processor", "people", "staff")
    assert [row["id"] for row in people.rows("records", "staff")] == ["1"]


def test_status_says_that_work_under_a_new_name_waits_for_the_edit(rig):
    rig.configure('[processors.people]\nsource = "hr"')
    rename(rig.config, rig.store, "processor", "people", "staff")
    with rig.store.read() as transaction:
        assert "new name of people" in Reasons(transaction, rig.config, []).processor("staff")
