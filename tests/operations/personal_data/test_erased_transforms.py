"""What an erasure does where a transform gives other ids than its record's own."""

import pytest

from operations.services import maintenance
from tests.operations.personal_data.test_erased_neighbours import read_list
from tests.operations.personal_data.test_erasure import ANN, bodies, tidy
from tests.processors.projects import to_table, warehouse
from tests.processors.state.test_holders import PULL

MEMBERS = '[Record(each["id"], each) for each in one["members"]]'


def transform(rig, gives, more="", version='version = "v"'):
    code = f"from forebay import Record\n\ndef run(one, context):\n    return {gives}\n"
    (rig.folder / "shape.py").write_text(code)
    rig.configure(to_table(f'transform = "shape.py:run"\n{version}') + more)


def forget(rig, *ids, **choices):
    chosen = maintenance.Choices(**choices)
    return maintenance.forget(rig.config, rig.store, ids, chosen, processor="people")


def household(v, *names):
    return {"id": "h", "v": v, "members": [{"id": name[0], "name": name} for name in names]}


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("version", ["", 'version = "v"'])
@pytest.mark.parametrize("by", [{"processor": "people"}, {"destination": "warehouse"}])
def test_the_others_that_a_transform_makes_of_a_record_go_on(rig, endpoint, by, version, block):
    pull = PULL.format(endpoint.url) + "deletes = true\ncovers = true"
    transform(rig, MEMBERS, pull, version)
    endpoint.respond = lambda request: (200, {}, [household(1, "Annabel", "Bob", "Cy")])
    for _ in range(2):
        read_list(rig)
    assert rig.forget("A", **by, delete=True, block=block and "processor" in by).bystanders
    for _ in range(2):
        read_list(rig)
        tidy(rig)
        assert warehouse(rig) == [("B", "Bob"), ("C", "Cy")] and "Annabel" not in bodies(rig)
    if block and "processor" in by:
        rig.run(household(2, "Annabel", "Bobby", "Di"))
        tidy(rig)
        assert warehouse(rig) == [("B", "Bobby"), ("C", "Cy"), ("D", "Di")]
        assert "Annabel" not in bodies(rig) and rig.dead() == []


@pytest.mark.parametrize("block", [False, True])
def test_the_others_of_a_forgotten_record_go_on_and_a_new_one_is_held(rig, endpoint, block):
    pull = PULL.format(endpoint.url) + "deletes = true\ncovers = true"
    transform(rig, MEMBERS, pull)
    endpoint.respond = lambda request: (200, {}, [household(1, "Annabel", "Bob") | {"id": "A"}])
    read_list(rig)
    assert forget(rig, "A", delete=True, block=block).kin == ["B"]
    for _ in range(2):
        read_list(rig)
        tidy(rig)
        assert warehouse(rig) == [("B", "Bob")] and "Annabel" not in bodies(rig)
    rig.run(household(1 + block, "Annabel", "Bob", "Cy") | {"id": "A"})
    assert warehouse(rig) == [("B", "Bob")] and len(rig.dead()) == 1
    rig.retry()
    rig.run()
    tidy(rig)
    assert warehouse(rig) == [("B", "Bob"), ("C", "Cy")] and "Annabel" not in bodies(rig)


@pytest.mark.parametrize("ids", [["1", "P-1"], ["P-1", "1"]])
def test_either_of_a_records_ids_names_the_other(rig, ids):
    transform(rig, """None if one.get("left") else Record(f"P-{one['id']}", one)""")
    rig.run(ANN, ANN | {"v": 6, "left": True}, {"id": 2, "name": "Bob", "v": 1})
    assert forget(rig, ids[0], block=True).kin == ids[1:]
    forget(rig, ids[1], block=True)
    rig.run(ANN | {"v": 7}, ANN | {"v": 8, "left": True})
    tidy(rig)
    assert "Annabel" not in bodies(rig) and "Bob" in bodies(rig) and rig.dead() == []


@pytest.mark.parametrize("pruned", [False, True])
def test_the_outputs_of_a_list_go_with_their_records_id(rig, pruned):
    transform(rig, '[{**one, "id": job} for job in one["jobs"]]')
    rig.run(ANN | {"jobs": [7, 8]}, {"id": 11, "name": "Bob", "v": 1, "jobs": [9]})
    if pruned:
        rig.prune()
    assert forget(rig, "1", delete=True, block=True).kin == []
    rig.run(ANN | {"v": 6, "jobs": [6, 7, 8]})
    tidy(rig)
    assert warehouse(rig) == [(9, "Bob")] and "Annabel" not in bodies(rig) and rig.dead() == []


@pytest.mark.parametrize("id", ["A", "B"])
def test_a_processor_without_an_id_holds_what_anothers_transform_splits(rig, endpoint, id):
    log = '[processors.log]\nsource = "hr"\nto = "crm"\n'
    log += f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"\n'
    transform(rig, MEMBERS, log)
    rig.run(household(1, "Annabel", "Bob") | {"id": id})
    forget(rig, "A", block=True)
    endpoint.requests.clear()
    rig.run(household(2, "Annabel", "Bobby") | {"id": id}, household(3, "Annabel") | {"id": "A"})
    rig.later(5)
    assert [one["processor"] for one in rig.dead()] == ["log"] and endpoint.requests == []
    assert ("B", "Bobby") in warehouse(rig)
