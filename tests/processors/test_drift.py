"""A field that a sender renames or drops is reported, and clears nothing until a person agrees."""

import json
import os
import random

import pytest

from operations.services import drift
from operations.services.against_source import against_source
from tests.processors.projects import to_table, warehouse
from tests.processors.pulls.conftest import mirror
from tests.support.samples import sample

__all__ = ["mirror"]

MAP = 'map = { id = "id", name = "name" }\n'
FETCHED = """
fetch = { api = "hr", url = "people/${id}" }
map = { id = "id", name = "fetched().name", jobs = "fetched().jobs" }
"""
JOBS = 'children = { from = "jobs", table = "jobs", parent_key = "person" }\n'


def learn(rig, processor=MAP, count=50, **more):
    rig.configure(to_table(processor))
    rig.run([{"id": id, "name": "Ada", **more} for id in range(count)])


def changes(rig):
    found = drift.list_drift(rig.config, rig.store)
    return [(one["field"], one["change"], one["mapped"]) for one in found]


def name_of(rig, id=1):
    return dict(warehouse(rig))[id]


@pytest.mark.parametrize(("keys", "is_told"), [("", True), ("partial = true", False)])
def test_without_a_map_a_column_that_goes_stale_is_reported(rig, keys, is_told):
    learn(rig, keys)
    rig.run({"id": 1, "full_name": "Ada Lark"})
    held = against_source(rig.config, rig.store, "warehouse").held
    assert ["«name» is gone" in one for one in held] == [True] * is_told
    assert (name_of(rig), rig.dead()) == ("Ada", [])
    drift.accept(rig.config, rig.store)
    assert against_source(rig.config, rig.store, "warehouse").held == []


def test_a_renamed_field_is_a_dead_letter_until_the_map_is_mended(rig):
    learn(rig)
    [capture] = rig.run({"id": 1, "full_name": "Ada Lark"})
    rig.run({"id": 2, "full_name": "Bo"})
    assert (name_of(rig), name_of(rig, 2)) == ("Ada", "Ada")
    assert ["It lacks name" in letter["error"] for letter in rig.dead()] == [True, True]
    assert changes(rig) == [("name", "gone", True), ("full_name", "new", False)]
    assert {one["capture"] for one in drift.list_drift(rig.config, rig.store)} == {capture}
    rig.edit('name = "name"', 'name = "full_name || name"')
    rig.retry()
    rig.run()
    assert (name_of(rig), rig.dead()) == ("Ada Lark", [])


def test_accepted_drift_clears_the_value(rig):
    learn(rig)
    rig.run({"id": 1})
    drift.accept(rig.config, rig.store)
    rig.retry()
    rig.run({"id": 2})
    assert (name_of(rig), name_of(rig, 2), changes(rig), rig.dead()) == (None, None, [], [])


@pytest.mark.parametrize(
    ("processor", "count", "body", "name"),
    [
        (MAP, 50, {"id": 1, "name": None}, None),
        (MAP, 49, {"id": 1}, None),
        (MAP + 'drift = "ignore"', 50, {"id": 1}, None),
        (MAP + "partial = true", 50, {"id": 1}, "Ada"),
        (MAP, 50, {"id": 1, "name": 7}, "7"),
    ],
)
def test_what_is_no_loss_makes_no_dead_letter(rig, processor, count, body, name):
    learn(rig, processor, count)
    rig.run(body)
    assert (name_of(rig), rig.dead()) == (name, [])


def test_a_field_of_another_type_needs_attention_only_if_it_is_mapped(rig):
    learn(rig, age=3)
    rig.run({"id": 1, "name": "Ada", "age": "three"})
    assert (changes(rig), rig.status()["processors"]["people"]["drift"]) == (
        [("age", "retyped", False)],
        [],
    )
    rig.run({"id": 1, "name": 7, "age": 3})
    assert rig.status()["processors"]["people"]["drift"] == ["name is retyped"]


@pytest.fixture
def reply(rig, endpoint):
    reply = {"name": "Ada", "jobs": [{"title": "Dean"}]}
    endpoint.respond = lambda request: (200, {}, reply)
    rig.configure(to_table(FETCHED, destination=JOBS) + f'[apis.hr]\nbase_url = "{endpoint.url}"')
    return reply


def test_a_reply_that_renames_its_fields_clears_no_value_and_no_lines(rig, reply):
    rig.run([{"id": id} for id in range(50)])
    reply.update(fullName=reply.pop("name"), positions=reply.pop("jobs"))
    rig.run({"id": 1})
    assert name_of(rig) == "Ada" and warehouse(rig, "SELECT count(*) FROM jobs") == [(50,)]
    assert "It lacks fetched().jobs, fetched().name" in rig.dead()[0]["error"]


def test_a_field_that_is_renamed_in_the_lines_blanks_no_column(rig, reply):
    rig.run([{"id": id} for id in range(50)])
    reply["jobs"] = [{"position": "Dean"}]
    rig.run({"id": 1})
    assert warehouse(rig, "SELECT count(title) FROM jobs") == [(50,)]
    assert ("fetched().jobs.title", "gone", True) in changes(rig)


def test_a_schema_guards_a_reply(rig, reply):
    (rig.folder / "reply.json").write_text('{"required": ["name"]}')
    rig.edit('${id}"', '${id}", schema = "reply.json"')
    rig.run({"id": 1})
    reply["fullName"] = reply.pop("name")
    rig.run({"id": 1})
    assert name_of(rig) == "Ada" and "reply" in rig.dead()[0]["error"]


def test_a_profile_is_bounded_and_holds_no_ids_or_addresses(rig):
    rig.configure('[sources.hr]\ntype = "open"\nevent_type = "kind"\n' + to_table(MAP))
    wide = {f"{a}{b}{c}": 1 for a in "abcdefghijkl" for b in "abcdefghijkl" for c in "abcdefghijkl"}
    rig.run([{"id": id, "kind": f"k{id}"} for id in range(300)])
    rig.run([{"id": id, "kind": "k1"} for id in range(50)])
    rig.run({"id": 1, "kind": "k1", "ada@example.org": 1, "u20481": 1, **wide})
    assert rig.sql("SELECT count(*) FROM forebay_profiles") == [(201,)]
    new = {field for field, _, _ in changes(rig)}
    assert 900 < len(new) <= 1000 and new <= wide.keys()


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", "2"))))
def test_githubs_samples_in_any_order_make_no_dead_letter(rig, seed):
    files = sorted(sample("github").rglob("*.json"))
    rig.configure(
        """
        [sources.hr]
        type = "github"
        secret = "s3cret"

        [processors.events]
        source = "hr"
        id = "repository.id || `0`"
        dedupe = false

        [processors.events.map]
        action = "action"
        repository = "repository.full_name"
        organization = "organization.login"
        installation = "installation.id"
        sender = "sender.login"
        title = "issue.title || pull_request.title"
        labels = "issue.labels[*].name"
        """
    )
    random.Random(seed).shuffle(files)
    for file in files:
        rig.capture(json.loads(file.read_bytes()), {"x-github-event": file.parent.name})
    rig.run()
    assert len(files) == 259 and rig.records() and rig.dead() == []


def test_the_first_of_two_fields_is_watched_though_the_second_could_stand_in(rig):
    learn(rig, 'map = { id = "id", name = "name || old_name" }\n')
    rig.run({"id": 1, "old_name": "Al"}, {"id": 2, "headline": "Bo"})
    assert (name_of(rig), name_of(rig, 2)) == ("Al", "Ada")
    assert ["It lacks name" in letter["error"] for letter in rig.dead()] == [True]


def test_lines_that_are_wrapped_in_an_object_replace_no_stored_ones(rig, reply):
    rig.run([{"id": id} for id in range(50)])
    reply["jobs"] = {"count": 1, "items": reply["jobs"]}
    rig.run({"id": 1})
    assert warehouse(rig, "SELECT count(title) FROM jobs") == [(50,)] and len(rig.dead()) == 1


@pytest.mark.parametrize("count", [2, 30, 3000])
@pytest.mark.parametrize("first", [1, 9999])
def test_a_renamed_field_clears_nothing_however_few_records_had_it(rig, count, first):
    rig.configure(to_table(MAP))
    rig.run([{"id": id, "name": "Ada"} if id % 2 else {"id": id} for id in range(count)])
    rig.run(*[{"id": first, "full_name": "Ada Lark"}] * (first > 1), {"id": 1, "full_name": "Al"})
    assert name_of(rig) == "Ada" and ("name", "gone", True) in changes(rig)
    drift.accept(rig.config, rig.store)
    rig.retry()
    rig.run()
    assert (name_of(rig), rig.dead()) == (None, [])


@pytest.mark.parametrize(
    "bodies",
    [
        [{"id": 1, "age": 36}],
        [{"id": 2, "nick": "Bo"}, {"id": 3, "name": "Cy"}, {"id": 1, "nick": "Al"}],
        [{"id": 1, "room": {"floor": 2}}],
    ],
)
def test_a_new_field_that_cannot_be_the_absent_one_holds_nothing(rig, bodies):
    learn(rig, count=2)
    rig.run(*bodies)
    assert (name_of(rig), rig.dead()) == (None, [])


def test_a_renamed_list_is_known_by_its_lines(rig, reply):
    rig.run({"id": 1})
    reply["positions"] = reply.pop("jobs")
    rig.run({"id": 1})
    assert warehouse(rig, "SELECT count(*) FROM jobs") == [(1,)] and len(rig.dead()) == 1


@pytest.mark.parametrize(
    "bodies",
    [
        [{"id": 1, "profile": {"full_name": "Al"}}],
        [{"id": 0, "name": "Bo", "full_name": "Bo"}, {"id": 1, "full_name": "Al"}],
    ],
)
def test_a_field_that_moves_or_has_two_names_for_a_while_clears_nothing(rig, bodies):
    learn(rig, count=3)
    rig.run(*bodies)
    assert name_of(rig) == "Ada" and "full_name" in rig.dead()[0]["error"]


def test_a_field_that_a_sorted_list_has_only_at_first_is_accepted_once(rig):
    rig.configure(to_table(MAP))
    for expected in ([("name", "gone", True)], []):
        rig.run([{"id": id, "name": "Ada"} if id < 70 else {"id": id} for id in range(100)])
        assert (changes(rig), rig.dead()) == (expected, [])
        drift.accept(rig.config, rig.store)


def test_a_reply_that_lacks_several_usual_fields_clears_nothing(rig, reply):
    rig.run([{"id": id} for id in range(10)])
    reply.clear()
    reply["ok"] = False
    rig.run({"id": 1})
    assert name_of(rig) == "Ada" and len(rig.dead()) == 1


@pytest.mark.parametrize("count", [3, 50])
@pytest.mark.parametrize("first", [[], [{"id": 99, "name": None, "full_name": "Cy"}]])
def test_a_rename_that_leaves_a_null_clears_nothing(rig, count, first):
    learn(rig, count=count)
    rig.run(*first, {"id": 1, "name": None, "full_name": "Ada"})
    rig.run({"id": 2, "name": None, "full_name": "Bo"}, {"id": 0, "name": None, "full_name": None})
    assert [name_of(rig, id) for id in (0, 1, 2)] == [None, "Ada", "Ada"]
    assert len(rig.dead()) == 2 + len(first) * (count > 3)
    assert ("name", "gone", True) in changes(rig)
    rig.edit('name = "name"', 'name = "full_name || name"')
    rig.retry()
    rig.run()
    assert (name_of(rig, 2), rig.dead()) == ("Bo", [])


def test_a_null_after_two_names_for_a_while_clears_nothing(rig):
    learn(rig)
    rig.run({"id": 1, "name": "Ada", "full_name": "Ada"})
    rig.run({"id": 7, "name": None, "full_name": None})
    rig.run({"id": 1, "name": None, "full_name": "Ada Lark"})
    assert (name_of(rig), name_of(rig, 7), len(rig.dead())) == ("Ada", None, 1)


@pytest.mark.parametrize("count", [3, 50])
def test_a_null_beside_its_old_value_is_accepted_once(rig, count):
    learn(rig, count=count)
    rig.run({"id": 1, "name": None, "was": "Ada"})
    drift.accept(rig.config, rig.store)
    rig.retry()
    rig.run({"id": 2, "name": None, "was": "Ada"})
    assert (name_of(rig), name_of(rig, 2), rig.dead()) == (None, None, [])


@pytest.mark.parametrize("empty", [None, ""])
@pytest.mark.parametrize(
    "new",
    [
        {"full_name": "Ada Lark"},
        {"profile": {"name": "Ada"}},
        {"names": ["Ada"]},
        {"first": "Ada", "last": "Lark"},
    ],
)
def test_a_null_in_whose_place_a_field_has_come_clears_nothing(rig, new, empty):
    learn(rig, MAP.replace('name = "name"', 'name = "upper(name)"'))
    rig.run({"id": 99, "name": empty, **new})
    assert ("name", "gone", True) in changes(rig)
    rig.run({"id": 1, "name": empty, **new})
    assert (name_of(rig), len(rig.dead())) == ("ADA", 2)


def test_a_new_field_that_others_have_beside_a_value_holds_no_null(rig):
    learn(rig)
    rig.run({"id": 0, "name": None})
    rig.run({"id": 0, "name": None, "motto": "Onward"})
    rig.run({"id": 2, "name": "Ada", "motto": "Upward"})
    rig.run({"id": 1, "name": None, "motto": "Inward"})
    assert (name_of(rig), rig.dead()) == (None, [])
    assert changes(rig) == [("motto", "new", False)]


@pytest.mark.parametrize(
    ("count", "more"),
    [
        (3, {"reason": "asked"}),
        (50, {}),
        (50, {"hidden": True}),
        (50, {"previous": {"name": "Ada"}}),
        (50, {"old_name": "Ada"}),
    ],
)
def test_any_other_null_clears_its_value(rig, count, more):
    learn(rig, count=count, login="Ada")
    rig.run({"id": 1, "name": None, "login": "Ada", **more})
    assert (name_of(rig), rig.dead()) == (None, [])


@pytest.mark.parametrize(
    "change",
    [
        {"name": None, "fullName": "Ada"},
        {"jobs": None, "positions": [{"title": "Dean"}]},
        {"jobs": [], "positions": [{"title": "Dean"}]},
        {"jobs": [{"title": None, "position": "Dean"}]},
    ],
)
def test_a_null_in_a_reply_or_its_lines_is_watched_too(rig, reply, change):
    rig.run({"id": 1}, {"id": 2})
    reply.update(change)
    rig.run({"id": 1})
    assert name_of(rig) == "Ada" and warehouse(rig, "SELECT count(title) FROM jobs") == [(2,)]
    assert len(rig.dead()) == 1


def learn_with_nulls(rig):
    learn(rig)
    rig.run({"id": 0, "name": None})


def test_a_rename_is_held_though_its_new_field_was_accepted(rig):
    learn_with_nulls(rig)
    rig.run({"id": 0, "name": None, "label": None})
    drift.accept(rig.config, rig.store)
    rig.run({"id": 1, "name": None, "label": "Ada Lark"})
    assert (name_of(rig), len(rig.dead())) == ("Ada", 1)


def test_a_rename_is_held_after_an_overlap_in_another_form(rig):
    learn_with_nulls(rig)
    rig.run([{"id": id, "name": "Ada", "displayName": "ADA"} for id in range(1, 60)])
    rig.run({"id": 1, "name": None, "displayName": "ADA"})
    assert (name_of(rig), len(rig.dead())) == ("Ada", 1)


def test_a_field_that_is_often_null_is_held_if_it_has_had_no_value_since_another_came(rig):
    learn_with_nulls(rig)
    rig.run({"id": 1, "name": None, "label": "Ada Lark"})
    assert (name_of(rig), len(rig.dead())) == ("Ada", 1)


def test_a_field_that_is_often_null_is_cleared_once_it_has_had_a_value_beside_a_new_one(rig):
    learn_with_nulls(rig)
    rig.run({"id": 0, "name": None, "locale": "en"})
    rig.run({"id": 2, "name": "Bo", "locale": "en"})
    rig.run({"id": 1, "name": None, "locale": "en"})
    assert (name_of(rig), rig.dead()) == (None, [])


def test_a_renamed_list_whose_lines_have_a_further_field_keeps_them(rig, reply):
    rig.run([{"id": id} for id in range(50)])
    reply["jobs"] = []
    rig.run({"id": 99})
    reply["positions"] = [{"title": "Dean", "share": 1}]
    rig.run({"id": 1})
    assert warehouse(rig, "SELECT count(*) FROM jobs") == [(50,)] and len(rig.dead()) == 1


@pytest.mark.parametrize("count", [3, 15])
def test_an_erasure_leaves_a_young_profile_its_mapped_fields(rig, count):
    learn(rig, count=count, team="x")
    rig.forget("0", processor="people")
    rig.run({"id": 1, "full_name": "Ada", "team": "x"})
    assert (name_of(rig), len(rig.dead())) == ("Ada", 1)


@pytest.mark.parametrize("more", [{}, {"label": "ADA"}])
def test_a_list_that_nulls_a_field_is_held_if_it_has_lately_gained_one(mirror, rig, endpoint, more):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())})
    mirror.configure()
    mirror.fill(60)
    for change in ({}, more, {"name": None}):
        for thing in mirror.things.values():
            thing.update(change)
        mirror.pull()
    assert (mirror.table()[60], len(rig.dead())) == (("n60", 60) if more else (None, 0))


@pytest.mark.parametrize("unrenamed", [{}, {"label": None}])
@pytest.mark.parametrize("first", [0, 1])
def test_a_rename_that_goes_a_record_at_a_time_stays_held(rig, unrenamed, first):
    learn(rig)
    for id in range(10 + first, 20):
        old, new = {"name": "Ada", **unrenamed}, {"name": None, "label": "Ada"}
        rig.run({"id": id} | (new if id % 2 else old))
    assert (warehouse(rig, "SELECT count(*) - count(name) FROM people"), len(rig.dead())) == (
        [(0,)],
        5,
    )


def test_a_field_that_came_empty_takes_nobodys_place_with_another_value(rig):
    learn(rig)
    rig.run({"id": 2, "name": "Ada", "left_on": None})
    rig.run({"id": 1, "name": None, "left_on": "2027-01-01"})
    assert (name_of(rig), rig.dead()) == (None, [])


@pytest.mark.parametrize("count", [11, 50, 3000])
@pytest.mark.parametrize("old", [{}, {"name": None}])
@pytest.mark.parametrize("together", [False, True])
def test_a_new_id_that_comes_during_a_rename_is_held_too(rig, count, old, together):
    learn(rig, count=count + bool(old))
    new = [{"id": id, "label": "Bo", **old} for id in range(5000, 5003)]
    for body in [new] if together else new:
        rig.run(body)
    assert warehouse(rig, "SELECT id FROM people WHERE name IS NULL") == []
    assert ["leave a value out" in letter["error"] for letter in rig.dead()] == [True] * 3
    rig.edit('name = "name"', 'name = "label || name"')
    rig.retry()
    rig.run({"id": 5003, "label": "Cy", **old})
    assert (name_of(rig, 5000), name_of(rig, 5003), rig.dead()) == ("Bo", "Cy", [])


@pytest.mark.parametrize(("new", "held"), [("fullName", 1), ("motto", 0)])
def test_after_few_records_only_its_name_shows_that_a_new_ids_field_is_renamed(rig, new, held):
    learn(rig, count=3)
    rig.run({"id": 99, new: "Bo"})
    assert len(rig.dead()) == held


def test_a_new_id_that_only_lacks_a_field_is_written(rig):
    learn(rig)
    rig.run({"id": 98, "label": "Bo"}, {"id": 99})
    assert (name_of(rig, 99), len(rig.dead())) == (None, 1)


@pytest.mark.parametrize(("new", "gone"), [("fullName", ["name is gone"]), ("motto", [])])
def test_a_partial_records_field_under_a_longer_name_needs_attention(rig, new, gone):
    learn(rig, MAP + "partial = true")
    rig.run({"id": 1, new: "Ada Lark"})
    assert (name_of(rig), rig.status()["processors"]["people"]["drift"]) == ("Ada", gone)


def test_the_cure_for_a_rename_keeps_false(rig):
    learn(rig, 'map = { id = "id", name = "on" }\n', on=True)
    rig.run({"id": 1, "is_on": False})
    assert "not_null(new, old)" in rig.dead()[0]["error"]
    rig.edit('"on"', '"not_null(is_on, on)"')
    rig.retry()
    rig.run()
    assert (name_of(rig), rig.dead()) == (False, [])


def test_a_partial_records_lines_are_watched_since_they_are_replaced_whole(rig):
    rig.configure(to_table("partial = true", destination=JOBS))
    rig.run([{"id": id, "name": "Ada", "jobs": [{"title": "Dean"}]} for id in range(50)])
    rig.run({"id": 2, "name": "Bo"}, {"id": 1, "jobs": [{"position": "Dean"}]})
    assert warehouse(rig, "SELECT count(title) FROM jobs") == [(50,)] and len(rig.dead()) == 1


def test_a_partial_records_field_whose_value_a_new_one_has_needs_attention(rig):
    learn(rig, MAP + "partial = true")
    for event, gone in (({"label": "Ada"}, ["name is gone"]), ({"name": "Al"}, [])):
        rig.run({"id": 1} | event)
        assert rig.status()["processors"]["people"]["drift"] == gone


def learn_optional(rig):
    rig.configure(to_table(MAP))
    rig.run([{"id": id, "name": "Ada"} if id % 2 else {"id": id} for id in range(60)])


def test_an_optional_field_that_only_new_ids_have_by_a_longer_name_is_held(rig):
    learn_optional(rig)
    rig.run({"id": 98, "full_name": "Bo"}, {"id": 99, "full_name": "Cy"})
    assert (len(warehouse(rig)), len(rig.dead())) == (60, 2)


def test_an_optional_field_that_goes_as_another_comes_is_held_only_until_it_is_seen_again(rig):
    learn_optional(rig)
    rig.run({"id": 1, "leave": "parental"}, {"id": 3})
    assert (name_of(rig), name_of(rig, 3), len(rig.dead())) == ("Ada", None, 1)
    rig.run({"id": 5, "name": "Bo"}, {"id": 7, "leave": "sick"})
    assert (name_of(rig, 7), changes(rig)) == (None, [("leave", "new", False)])
    rig.retry()
    rig.run()
    assert (name_of(rig), rig.dead()) == (None, [])


def test_an_optional_field_with_a_longer_name_from_the_start_takes_nobodys_place(rig):
    rig.configure(to_table(MAP))
    rig.run([{"id": id, "name" if id % 3 else "nick_name": "Ada"} for id in range(-1, 60)])
    assert len(rig.dead()) == 1  # the second, when every record so far had had `name`
    rig.retry()
    rig.run({"id": 1, "nick_name": "Al"})
    assert (name_of(rig), rig.dead()) == (None, [])


@pytest.mark.parametrize(
    ("new", "stays", "gone"), [("label", False, ["name is gone"]), ("last_name", True, [])]
)
def test_a_list_shows_whether_a_partial_records_field_is_renamed(
    mirror, rig, endpoint, new, stays, gone
):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())})
    mirror.configure(processor="partial = true")
    mirror.fill(60)
    mirror.pull()
    for thing in mirror.things.values():
        thing[new] = "Lark"
        if not stays:
            del thing["name"]
    for _ in range(2):
        rig.run({"id": 1, new: "Lark"})
        mirror.pull()
    rig.run({"id": 1, new: "Lark"})
    assert rig.status()["processors"]["things"]["drift"] == gone


@pytest.mark.parametrize(("old", "every"), [({"name": None}, 1), ({"name": None}, 9), ({}, 9)])
def test_a_list_that_had_both_names_from_the_start_clears_nothing(
    mirror, rig, endpoint, old, every
):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())})
    mirror.configure()
    named = range(every, 46, every)
    mirror.things = {id: {"id": id, **old} for id in range(1, 46)}
    mirror.things |= {id: {"id": id, "name": f"n{id}", "label": f"n{id}"} for id in named}
    mirror.pull()
    mirror.things |= {id: {"id": id, "label": f"n{id}", **old} for id in named}
    mirror.pull()
    assert (mirror.table()[45], len(rig.dead())) == ("n45", len(named))


def test_verify_says_how_many_records_are_dead(rig):
    learn(rig, count=1)
    rig.run({"name": "Bo"})
    assert "has 1 dead record" in against_source(rig.config, rig.store, "warehouse").remarks[-1]


def test_an_erasure_hides_rare_names_and_no_later_change(rig):
    learn(rig)
    rig.run({"id": 1, "name": "Ada", "nick": "A"}, {"id": 2, "name": "Bo", "Bo Wren": 1})
    rig.forget("2", processor="people")
    assert changes(rig) == []
    rig.run({"id": 3, "name": "Cy", "nick": "C", "ssn": "1"})
    assert changes(rig) == [("nick", "new", False), ("ssn", "new", False)]
