"""Without a map, a column follows a list that leaves out its empty fields."""

import os
import random
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from operations.maintenance.audit import audit
from operations.services import drift
from operations.services.against_source import against_source
from operations.services.pulls.outcome import outcome_of
from operations.services.store.renames import rename
from processors.verification.verifier import Verifier
from tests.processors.projects import to_table, warehouse
from tests.processors.state.test_holders import PULL, pull

ANN = {"id": 1, "v": 1, "phone": "555"}
BOB = {"id": 2, "v": 1, "phone": "777"}


@pytest.fixture
def listed(endpoint):
    things = [ANN, BOB]
    endpoint.respond = lambda request: (200, {}, things)
    return things


def phones(rig):
    return [phone for (phone,) in warehouse(rig, "SELECT phone FROM people ORDER BY id")]


@pytest.mark.parametrize("version", ["", 'version = "v"'])
@pytest.mark.parametrize("webhook_first", [False, True])
def test_a_field_that_an_item_has_lost_is_cleared(rig, endpoint, listed, version, webhook_first):
    rig.configure(to_table(version) + PULL.format(endpoint.url))
    pull(rig)
    listed[0] = {"id": 1, "v": 2}
    if webhook_first:
        rig.run(listed[0])
        assert phones(rig) == ["555", "777"]
    for again in (pull, pull, lambda rig: rig.reprocess(), pull):
        again(rig)
        rig.run()
        assert phones(rig) == [None, "777"]
    assert rig.records()["1"] == {"id": 1, "v": 2}


def test_a_field_that_no_item_has_is_kept(rig, endpoint, listed):
    rig.configure(to_table() + PULL.format(endpoint.url))
    rig.run(ANN, BOB)
    listed[:] = [{"id": 1, "v": 2}, {"id": 2, "v": 2}]
    pull(rig)
    assert phones(rig) == ["555", "777"]


@pytest.mark.parametrize("was_listed", [False, True])
def test_an_optional_field_that_the_whole_list_has_lost_is_reported(
    rig, endpoint, listed, was_listed
):
    def people(field):
        return [{"id": id} | ({field: f"555-{id}"} if id % 2 else {}) for id in range(30)]

    rig.configure(to_table() + PULL.format(endpoint.url))
    if was_listed:
        listed[:] = people("phone")
        pull(rig)
    else:
        rig.run(people("phone"))
    listed[:] = people("mobile")
    pull(rig)
    held = against_source(rig.config, rig.store, "warehouse").held
    assert ["«phone» is gone" in one for one in held] == [True] * was_listed
    assert phones(rig)[1] == "555-1" and rig.dead() == []


def test_a_field_that_all_had_is_cleared_once_its_rename_is_accepted(rig, endpoint, listed):
    rig.configure(to_table() + PULL.format(endpoint.url))
    listed[:] = [{"id": id, "phone": "555"} for id in range(60)]
    pull(rig)
    listed[0] = {"id": 0, "mobile": "555"}
    pull(rig)
    assert phones(rig)[0] == "555" and against_source(rig.config, rig.store, "warehouse").held
    drift.accept(rig.config, rig.store)
    pull(rig)
    assert phones(rig)[:2] == [None, "555"]


def test_the_last_item_that_has_a_field_can_empty_it(rig, endpoint, listed):
    rig.configure(to_table() + PULL.format(endpoint.url))
    listed[1] = {"id": 2}
    pull(rig)
    listed[0] = {"id": 1}
    for again in (pull, lambda rig: rig.reprocess(), pull):
        again(rig)
        rig.run()
        assert phones(rig) == [None, None]


def test_a_field_that_only_another_list_has_is_kept(rig, endpoint):
    thin = '[pulls.thin]\nsource = "hr"\napi = "hr"\nurl = "thin"'
    rig.configure(to_table() + PULL.format(endpoint.url) + thin)
    endpoint.respond = lambda one: (200, {}, [{"id": 1}] if "thin" in one.path else [ANN])
    pull(rig)
    rig.worker.pullers["thin"].run()
    rig.later(2)
    assert rig.records()["1"] == {"id": 1} and phones(rig) == ["555"]


@pytest.mark.parametrize("then", ["erasure", "new table"])
def test_a_cleared_value_stays_so_when_it_is_reprocessed(rig, endpoint, listed, then):
    rig.configure(to_table() + PULL.format(endpoint.url))
    pull(rig)
    listed[0] = {"id": 1, "v": 2}
    pull(rig)
    if then == "erasure":
        rig.forget("2", processor="people", delete=True)
    else:
        rig.prune()
        rig.edit("warehouse.db", "other.db")
    rig.reprocess()
    rig.run()
    if then == "new table":
        with closing(sqlite3.connect(rig.folder / "other.db")) as other:
            assert other.execute("SELECT id, phone FROM people ORDER BY id").fetchall()[0] == (
                1,
                None,
            )
    else:
        assert phones(rig) == [None]


@pytest.mark.parametrize("had_it", [False, True])
@pytest.mark.parametrize("then", ["nothing", "reprocess", "new table"])
def test_a_late_webhook_does_not_fill_what_a_newer_item_has_left_out(
    rig, endpoint, listed, had_it, then
):
    rig.configure(to_table('version = "v"') + PULL.format(endpoint.url))
    if had_it:
        pull(rig)
    listed[0] = {"id": 1, "v": 2}
    pull(rig)
    rig.run(ANN | {"unlisted": "kept"})
    if then == "new table":
        rig.prune()
        rig.edit('table = "people"', 'table = "others"')
    if then != "nothing":
        rig.reprocess()
    rig.run()
    table = "others" if then == "new table" else "people"
    rows = warehouse(rig, f"SELECT phone, unlisted FROM {table} ORDER BY id")
    assert rows == [(None, "kept"), ("777", None)]


@pytest.mark.parametrize("webhook_first", [False, True])
def test_a_value_that_went_as_its_key_changed_stays_so_after_pruning(
    rig, endpoint, listed, webhook_first
):
    rig.configure(to_table("", '"code"', 'on_key_change = "move"') + PULL.format(endpoint.url))
    listed[:] = [ANN | {"code": "a"}, BOB | {"code": "b"}]
    pull(rig)
    listed[0] = {"id": 1, "v": 2, "code": "c"}
    rig.run(*listed[:webhook_first])
    pull(rig)
    rig.prune()
    rig.reprocess()
    rig.run()
    assert phones(rig) == [None, "777"]


@pytest.mark.parametrize(
    "moved", [lambda text: {"contact": {"numbers": [text]}}, lambda text: {"tel": int(text)}]
)
def test_a_mapped_optional_field_that_moves_in_another_form_is_held(rig, endpoint, listed, moved):
    rig.configure(to_table('map = { id = "id", phone = "phone" }') + PULL.format(endpoint.url))
    listed[:] = [{"id": id} | ({} if id % 20 else {"phone": f"55{id}"}) for id in range(60)]
    pull(rig)
    for one in listed[::20]:
        one |= moved(one.pop("phone"))
    pull(rig)
    assert len(rig.dead()) == len([*filter(None, phones(rig))]) == 3


def test_lines_that_an_item_has_lost_are_deleted(rig, endpoint, listed):
    lines = 'children = { from = "jobs", table = "jobs", parent_key = "person" }'
    rig.configure(to_table(destination=lines) + PULL.format(endpoint.url))
    listed[:] = [one | {"jobs": [{"title": "Dean"}]} for one in (ANN, BOB)]
    pull(rig)
    listed[0] = ANN
    pull(rig)
    assert warehouse(rig, "SELECT person FROM jobs") == [(2,)]
    assert Verifier(rig.store, rig.config.plan, "warehouse").run(lambda count: None).examples == []


def test_a_partial_item_clears_nothing(rig, endpoint, listed):
    rig.configure(to_table("partial = true") + PULL.format(endpoint.url))
    pull(rig)
    listed[0] = {"id": 1, "v": 2}
    pull(rig)
    assert phones(rig) == ["555", "777"]


def test_an_older_item_and_another_processor_s_value_clear_nothing(rig, endpoint, listed):
    other = '[sources.pbx]\ntype = "open"\n[processors.pbx]\nsource = "pbx"\nid = "id"\n'
    rig.configure(
        to_table('version = "v"') + other + 'to = "warehouse"' + PULL.format(endpoint.url)
    )
    rig.run(ANN | {"v": 3})
    rig.capture({"id": 3, "phone": "999"}, source="pbx")
    rig.run()
    listed[:] = [{"id": 1, "v": 2}, BOB, {"id": 3, "v": 1}]
    pull(rig)
    assert phones(rig) == ["555", "777", "999"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 4))))
def test_after_a_pull_the_table_equals_the_source(rig, endpoint, listed, seed):
    chance, fields = random.Random(seed), ("phone", "room")
    version = 'version = "v"' * (seed % 2)
    rig.configure(to_table(version) + PULL.format(endpoint.url))
    listed[:] = [{"id": id, "v": 0, "phone": "first", "room": "first"} for id in range(4)]
    past = [*listed]
    pull(rig)
    for step in range(1, 30):
        id, some = chance.randint(0, 3), chance.sample(fields, chance.randint(0, 2))
        listed[id] = {"id": id, "v": step} | {name: f"{name} {step}" for name in some}
        rig.clock.advance(100)
        chance.choice([partial(rig.run, listed[id]), rig.run, rig.prune, rig.reprocess])()
        past.append(listed[id])
        if chance.random() < 0.4 or step == 29:
            pull(rig)
            rig.run(*chance.sample(past, 2 * bool(version)))
            wanted = [tuple(map(one.get, fields)) for one in listed]
            assert warehouse(rig, "SELECT phone, room FROM people ORDER BY id") == wanted
    assert Verifier(rig.store, rig.config.plan, "warehouse").run(lambda count: None).examples == []
    assert (rig.dead(), audit(rig.store)["faults"]) == ([], [])


@pytest.fixture
def paged(mirror, rig):
    mirror.configure(processor='version = "rev"')
    rig.edit('map = { id = "id", name = "name" }', "")
    mirror.fill(30)
    return mirror


def notes(mirror):
    with closing(sqlite3.connect(mirror.rig.folder / "mirror.db")) as table:
        return dict(table.execute("SELECT id, note FROM things WHERE note IS NOT NULL"))


def test_a_rare_field_is_cleared_whichever_output_gave_its_value(paged, rig):
    paged.things[1]["note"] = "listed"
    paged.pull()
    paged.things[1]["rev"] = 2
    paged.things[9] |= {"rev": 2, "note": "sent"}
    rig.run(paged.things[1], paged.things[9])
    for id in (1, 9):
        paged.things[id] = {"id": id, "name": "n", "rev": 3}
        rig.run(paged.things[id])
    paged.pull()
    assert notes(paged) == {}
    assert outcome_of(rig.config, rig.store, "things").records["things"]["changed"] == 2


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_field_that_is_gone_is_kept_through_a_reprocessing_until_that_is_accepted(
    paged, rig, is_renamed
):
    paged.fill(60 if is_renamed else 15)
    for thing in paged.things.values():
        thing["note"] = "held"
    paged.pull()
    for id in range(1, 16):
        paged.things[id] = {"id": id, "name": "n", "rev": 2} | (
            {"remark": "x"} if is_renamed else {}
        )
    paged.pull()
    rig.reprocess()
    rig.run()
    assert len(notes(paged)) == len(paged.things)
    assert against_source(rig.config, rig.store, "table").held
    drift.accept(rig.config, rig.store)
    paged.pull()
    assert len(notes(paged)) == len(paged.things) - 15
    assert against_source(rig.config, rig.store, "table").held == []


def test_a_long_list_s_optional_field_is_not_taken_for_gone(rig, endpoint, listed):
    chance = random.Random(1)
    rig.configure(to_table() + PULL.format(endpoint.url))
    listed[:] = [
        dict.fromkeys("abcdefghij", "x")
        | {"id": id}
        | ({"phone": "5"} if chance.random() < 0.5 else {})
        for id in range(2000)
    ]
    pull(rig)
    assert against_source(rig.config, rig.store, "warehouse").held == []


def held(rig, name="table"):
    return against_source(rig.config, rig.store, name).held


@pytest.mark.parametrize("field", ["note", "customfield_10010"])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_list_that_drops_a_field_is_noticed_a_page_at_a_time(mirror, rig, field, is_mapped):
    mirror.configure(processor="batch = 1")
    mapped = f'map = {{ id = "id", {field} = "{field}" }}'
    rig.edit('map = { id = "id", name = "name" }', mapped * is_mapped)
    mirror.things = {id: {"id": id} | ({field: "x"} if id % 2 else {}) for id in range(1, 61)}
    mirror.pull()
    mirror.things = {id: {"id": id} for id in mirror.things}
    mirror.pull()
    with closing(sqlite3.connect(rig.folder / "mirror.db")) as table:
        assert table.execute(f"SELECT count({field}) FROM things").fetchall() == [(20,)]
    assert any(f"{field}" in one and "is gone" in one for one in held(rig))


def test_a_field_that_some_pages_lose_and_others_keep_is_cleared(paged, rig):
    rig.edit('version = "rev"', "batch = 1")
    for thing in paged.things.values():
        thing["note"] = "held"
    paged.pull()
    for id in range(1, 16):
        del paged.things[id]["note"]
    for _ in range(2):
        paged.pull()
    assert sorted(notes(paged)) == list(range(16, 31)) and held(rig) == []


@pytest.mark.parametrize("field", ["phone", "jobs"])
def test_a_webhook_that_is_thinner_than_the_list_is_no_drift(rig, endpoint, listed, field):
    lines = 'children = { from = "jobs", table = "jobs", parent_key = "person" }'
    rig.configure(to_table(destination=lines) + PULL.format(endpoint.url))
    listed[:] = [{"id": id, "phone": "555", "jobs": [{"title": "Dean"}]} for id in range(60)]
    pull(rig)
    rig.run({name: value for name, value in listed[0].items() if name != field})
    assert (held(rig, "warehouse"), rig.dead(), phones(rig)[0]) == ([], [], "555")
    assert warehouse(rig, "SELECT count(*) FROM jobs") == [(60,)]
    report = Verifier(rig.store, rig.config.plan, "warehouse").run(lambda count: None)
    assert (report.wrong, report.kept_fields) == (0, [field])


def test_a_field_that_comes_and_goes_is_not_gone_after_a_bulk_edit(rig):
    rig.configure(to_table())
    for some in ([ANN, {"id": 3}], *([ANN | {"id": id}] for id in range(60)), [{"id": 3}]):
        rig.run(some)
    assert held(rig, "warehouse") == []


@pytest.mark.parametrize("webhook_first", [False, True])
@pytest.mark.parametrize("rest", [{}, {"post": {"room": 7}}])
def test_lines_inside_an_object_go_too(rig, endpoint, listed, rest, webhook_first):
    lines = 'children = { from = "post.jobs", table = "jobs", parent_key = "person" }'
    rig.configure(to_table(destination=lines) + PULL.format(endpoint.url))
    listed[:] = [one | {"post": {"room": 7, "jobs": [{"title": "Dean"}]}} for one in (ANN, BOB)]
    pull(rig)
    listed[0] = ANN | rest
    rig.run(*[listed[0]] * webhook_first)
    for again in (pull, lambda rig: rig.reprocess(), pull):
        again(rig)
        rig.run()
        assert warehouse(rig, "SELECT person FROM jobs") == [(2,)]
    report = Verifier(rig.store, rig.config.plan, "warehouse").run(lambda count: None)
    assert (report.wrong, report.kept_fields, rig.dead()) == (0, [], [])


def test_lines_stay_while_their_object_is_gone(rig, endpoint, listed):
    lines = 'children = { from = "post.jobs", table = "jobs", parent_key = "person" }'
    rig.configure(to_table(destination=lines) + PULL.format(endpoint.url))
    listed[:] = [{"id": id, "post": {"jobs": [{"title": "Dean"}]}} for id in range(20)]
    pull(rig)
    listed[:] = [{"id": id} for id in range(20)]
    for _ in range(2):
        pull(rig)
    assert warehouse(rig, "SELECT count(*) FROM jobs") == [(20,)] and held(rig, "warehouse")


@pytest.mark.parametrize("field", ["phone", "home.phone"])
@pytest.mark.parametrize("by", ["webhook", "other list"])
def test_only_the_list_that_has_dropped_a_field_brings_it_back(rig, endpoint, by, field):
    other = '[pulls.other]\nsource = "hr"\napi = "hr"\nurl = "other"'
    rig.configure(to_table() + PULL.format(endpoint.url) + other)
    things, late = [{"id": id, field: "555"} for id in range(60)], {"id": 99, field: "777"}
    endpoint.respond = lambda one: (200, {}, [late] if "other" in one.path else things)
    pull(rig)
    things = [{"id": id} for id in range(60)]
    pull(rig)
    if by == "webhook":
        rig.run(late)
    else:
        rig.worker.pullers["other"].run()
    pull(rig)
    rows = partial(warehouse, rig, "SELECT * FROM people ORDER BY id")
    assert None not in {value for _, value in rows()} and held(rig, "warehouse")
    things[0][field] = "888"
    pull(rig)
    assert [id for id, value in rows() if value] == [0, 99] and not held(rig, "warehouse")


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_dropped_field_is_kept_in_each_event_type(mirror, rig, is_mapped):
    mirror.configure(processor="batch = 1", source='type = "open"\nevent_type = "kind"')
    rig.edit('map = { id = "id", name = "name" }', 'map = { id = "id", note = "note" }' * is_mapped)
    mirror.things = {id: {"id": id, "kind": "ab"[id > 30]} for id in range(1, 61)}
    for id in range(1, 61, 2):
        mirror.things[id]["note"] = "x"
    mirror.pull()
    for thing in mirror.things.values():
        thing.pop("note", None)
    mirror.pull()
    assert len(notes(mirror)) == 20


@pytest.mark.parametrize("keys", ["", 'map = { id = "id", phone = "phone" }'])
def test_one_record_that_loses_a_field_again_and_again_is_no_drift(rig, endpoint, listed, keys):
    rig.configure(to_table(keys) + PULL.format(endpoint.url))
    listed[1] = {"id": 2}
    pull(rig)
    listed[0] = {"id": 1}
    for _ in range(12):
        rig.run({"id": 2, "phone": "777"})
        pull(rig)
    assert (phones(rig), held(rig, "warehouse"), rig.dead()) == ([None, None], [], [])


def test_a_renamed_processor_still_knows_its_list_s_fields(rig, endpoint, listed):
    rig.configure(to_table() + PULL.format(endpoint.url))
    listed[1] = {"id": 2}
    pull(rig)
    rig.edit("processors.people", "processors.staff")
    rig.run()
    rename(rig.config, rig.store, "processor", "people", "staff")
    listed[0] = {"id": 1}
    pull(rig)
    assert phones(rig) == [None, None]
