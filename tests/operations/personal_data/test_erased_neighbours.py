"""What an erasure does to the records that share a key or a request with it."""

import pytest

from operations.services import maintenance
from processors.jobs.reprocessing import Selection
from processors.verification.verifier import Verifier
from tests.operations.personal_data.test_erasure import ANN, bodies
from tests.processors.projects import to_http, to_table, warehouse
from tests.processors.state.test_holders import PULL

MOVE = 'on_key_change = "move"'
SOFT = "on_delete = { set = { is_gone = true } }"


@pytest.mark.parametrize("delete", [False, True])
@pytest.mark.parametrize("keys", ["", "partial = true"])
def test_a_keys_next_holder_inherits_no_forgotten_value(rig, keys, delete):
    rig.configure(to_table(f'version = "v"\n{keys}', '"login"', f"{MOVE}\n{SOFT}"))
    rig.run(ANN | {"login": "a", "phone": "555"})  # no other row has that field
    rig.forget("1", processor="people", delete=delete)
    rig.run()
    rig.clock.advance(5)
    rig.run({"id": 2, "v": 1, "login": "a", "name": "Bob"})
    assert warehouse(rig, "SELECT id, name, phone FROM people") == [(2, "Bob", None)]
    columns = warehouse(rig, "SELECT name FROM pragma_table_info('people')")
    assert sorted(name for (name,) in columns) == ["id", "is_gone", "login", "name", "phone", "v"]
    warehouse(rig, "UPDATE people SET name = 'Eve'")
    assert Verifier(rig.store, rig.config.plan, "warehouse").run(lambda count: None).differing == 1


def test_forgetting_a_row_leaves_a_record_that_has_another_key_and_no_row(rig):
    rig.configure(to_table("", '"login"', f'{MOVE}\nwhen = "staff"\nunmatched = "delete"'))
    rig.run({"id": 2, "login": "a", "staff": True}, {"id": 2, "login": "b", "staff": False})
    rig.run(ANN | {"login": "a", "staff": True})
    choices = maintenance.Choices()
    done = maintenance.forget(rig.config, rig.store, ["a"], choices, destination="warehouse")
    assert (done.writers, done.moved) == (["1"], ["2"])


@pytest.mark.parametrize("send", ["all", "changed", "latest"])
@pytest.mark.parametrize("then", ["replay", "pull"])
def test_work_that_an_erasure_gave_up_comes_with_a_replay_or_a_pull(rig, endpoint, send, then):
    bob = {"id": 2, "name": "Bob", "v": 2}
    pull = (
        f'[apis.hr]\nbase_url = "{endpoint.url}"\n[pulls.all]\nsource = "hr"\napi = "hr"\nurl = "x"'
    )
    rig.configure(to_http(endpoint, 'version = "v"', f'send = "{send}"\n{pull}'))
    rig.run(bob | {"name": "Bo", "v": 1})
    endpoint.respond = lambda request: 503
    rig.run([ANN, bob])
    assert rig.forget("1", processor="people", force=True).given_up == {"2"}
    endpoint.respond = lambda request: (200, {}, [bob])
    endpoint.requests.clear()
    rig.clock.advance(3600)
    rig.capture([ANN, bob]) if then == "replay" else rig.worker.pullers["all"].run()
    rig.clock.advance(2)
    rig.run()
    assert [one.json["name"] for one in endpoint.requests if one.body] == ["Bob"]


def read_list(rig):
    rig.clock.advance(2)
    (puller := rig.worker.pullers["all"]).run()
    rig.clock.advance(2)
    rig.run()
    puller.settle_deletes()
    rig.run()


def test_forgetting_a_row_takes_an_older_item_without_an_id(rig, endpoint):
    config = to_table('version = "v"').replace('id = "id"\ndelete_when = "gone"', "")
    rig.configure(config + PULL.format(endpoint.url))
    rig.run(ANN | {"name": "Ann"})
    endpoint.respond = lambda request: (200, {}, [ANN | {"v": 1}, {"id": 2, "name": "Bob", "v": 1}])
    read_list(rig)
    rig.forget("1", destination="warehouse")
    assert "Annabel" not in bodies(rig) and "Bob" in bodies(rig)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("how", ["widened", "resent", "resent by id"])
def test_reprocessing_ends_on_what_went_with_anothers_request(rig, endpoint, how, listed):
    when = 'when = "v > `9`"' * (how == "widened")
    keys = 'version = "v"\ndelete_when = "gone"'
    rig.configure(to_http(endpoint, keys, when) + PULL.format(endpoint.url))
    bob = {"id": 2, "name": "Bob", "v": 2}
    rig.run(bob | {"name": "Bo", "v": 1}, {"id": 3, "name": "Cy", "v": 1})
    rig.run([ANN, bob, {"id": 3, "v": 2, "gone": True}])
    rig.forget("1", processor="people")
    endpoint.respond = lambda request: (200, {}, [bob] * listed)
    read_list(rig)
    if when:
        rig.edit(when, "")
    endpoint.requests.clear()
    rig.reprocess(selection=Selection(ids=("2", "3") * (how == "resent by id")), resend=not when)
    rig.deliver()
    last = {str(one.json["id"]): one.json for one in endpoint.requests}
    assert last == {"2": bob, "3": {"id": "3", "deleted": True}} and len(endpoint.requests) == 4


def test_the_record_of_an_earlier_id_is_named(rig):
    rig.configure(to_table())
    rig.edit('id = "id"', 'id = "name"')
    rig.run([ANN, {"id": 2, "name": "Bob"}])
    rig.edit('id = "name"', 'id = "id"')
    rig.reprocess()
    rig.deliver()
    done = maintenance.forget(
        rig.config, rig.store, ["1"], maintenance.Choices(), processor="people"
    )
    assert done.kin == ["Annabel"]


@pytest.mark.parametrize("table", ["people", "persons"])
def test_a_destinations_earlier_table_is_named(rig, table):
    rig.configure(to_table())
    rig.run(ANN)
    rig.edit('table = "people"', f'table = "{table}"')
    rig.run(ANN | {"v": 6})
    erasure = rig.forget("1", processor="people", delete=True)
    assert erasure.retargeted == ({"warehouse"} if table == "persons" else set())


@pytest.mark.parametrize(
    "edit", [('"jobs", parent', '"posts", parent'), ("children", "# children")]
)
def test_a_destinations_former_child_table_is_named(rig, edit):
    lines = 'children = { from = "jobs", table = "jobs", parent_key = "person" }'
    rig.configure(to_table(destination=lines))
    rig.run(ANN | {"jobs": [{"title": "Dean"}]})
    assert rig.forget("1", processor="people", dry_run=True).former_children == {}
    rig.edit(*edit)
    rig.run()
    assert rig.forget("1", processor="people").former_children == {"warehouse": ["jobs"]}


def test_another_source_s_record_with_the_same_id_is_named(rig):
    night = '[sources.night]\ntype = "open"\n[processors.night]\nsource = "night"\nid = "id"\n'
    rig.configure(to_table() + night)
    rig.capture(ANN, source="night")
    rig.run(ANN, {"id": 2})
    assert rig.forget("2", processor="people").namesakes == set()
    assert rig.forget("1", processor="people").namesakes == {"night"}
    assert rig.forget("1", processor="night").namesakes == set()


@pytest.mark.parametrize("is_removed", [False, True])
def test_another_processor_s_records_with_the_id_are_listed_after_pruning(rig, is_removed):
    rig.configure(to_table() + '[processors.audit]\nsource = "hr"\nwhen = "event"\nid = "event"\n')
    rig.run(ANN | {"event": "a"}, {"id": 2, "event": "b"}, ANN | {"event": "c"}, ANN)
    if is_removed:
        rig.configure(to_table())
        rig.run()
        maintenance.retire(rig.config, rig.store, "audit")
    rig.prune()
    done = maintenance.forget(
        rig.config, rig.store, ["1"], maintenance.Choices(), processor="people"
    )
    assert (done.mentioned_by, done.removed) == ({"audit": ["a", "c"]}, ["audit"] * is_removed)


BADGES = """
[processors.badges]
source = "hr"
when = "badge"
id = "badge"
map = { id = "owner", badge = "badge" }
to = "warehouse"
"""


def test_forgetting_a_row_leaves_a_record_that_has_moved_to_anothers_row(rig):
    rig.configure(to_table('when = "name"') + BADGES)
    rig.run(ANN, {"id": 2, "name": "Bob"})
    for owner in (1, 2):
        rig.run({"badge": "B", "owner": owner})
    choices = maintenance.Choices(delete=True)
    done = maintenance.forget(rig.config, rig.store, ["1"], choices, destination="warehouse")
    rig.run()
    assert (done.writers, done.moved) == (["1"], ["B"])
    assert warehouse(rig, "SELECT id, name, badge FROM people") == [(2, "Bob", "B")]


@pytest.mark.parametrize("is_newest", [False, True])
def test_a_partial_record_keeps_what_other_captures_gave_it(rig, is_newest):
    rig.configure(to_table("partial = true"))
    rig.run({"id": 2, "name": "Bob", "login": "b"})
    [capture] = rig.run({"id": 2, "login": "annabel"})
    if not is_newest:
        rig.run({"id": 2, "room": 1})
    assert rig.forget(capture).affected == {"2"} and "annabel" not in bodies(rig)
    assert "Bob" in repr(rig.records())
    rig.run({"id": 2, "login": "c"})
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig, "SELECT id, name, login FROM people") == [(2, "Bob", "c")]


def test_an_erasures_delete_leaves_a_row_while_another_processor_has_values_in_it(rig):
    rig.configure(to_table('when = "name"') + BADGES)
    rig.run(ANN, {"badge": "B", "owner": 1})
    assert rig.forget("B", processor="badges", delete=True).shared == {"warehouse"}
    rig.run()
    assert warehouse(rig) == [(1, "Annabel")]
    rig.forget("1", processor="people", delete=True)
    rig.run()
    assert warehouse(rig) == []


@pytest.mark.parametrize("path", ["${name}", "${id}", "${record_id()}"])
def test_a_delete_whose_url_needs_a_field_is_foreseen_and_explained(rig, endpoint, path):
    rig.configure(to_http(endpoint).replace(endpoint.url, f"{endpoint.url}/{path}"))
    rig.run(ANN)
    fails = rig.config.plan.destinations["crm"].deletes_need_fields
    rig.forget("1", processor="people", delete=True)
    rig.run()
    assert fails == (path == "${name}")
    assert ["a delete has only" in one["error"] for one in rig.dead()] == [True] * fails
