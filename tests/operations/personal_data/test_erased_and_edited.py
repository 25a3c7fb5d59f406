"""No edit of a processor's name or `id` lets a forgotten record come back unnoticed."""

import pytest

from forebay.errors import ConfigError
from operations.services import maintenance
from operations.services.store.renames import rename
from tests.operations.personal_data.test_erasure import ANN, bodies, tidy
from tests.processors.projects import sent, to_http

BOB = {"id": 2, "name": "Bob"}


@pytest.fixture
def blocked(rig, endpoint):
    rig.configure(to_http(endpoint))
    rig.run(ANN)
    rig.forget("1", processor="people", block=True)
    endpoint.requests.clear()


@pytest.mark.parametrize("cure", ["put back", "block"])
def test_work_waits_after_an_edit_of_id(rig, endpoint, blocked, cure):
    rig.edit('id = "id"', 'id = "name"')
    for run in (lambda: rig.run(ANN, BOB), rig.reprocess):
        with pytest.raises(ConfigError, match="id has changed"):
            run()
    if cure == "block":
        rig.forget("Annabel", processor="people", block=True, force=True)
    else:
        rig.edit('id = "name"', 'id = "id"')
    rig.run()
    tidy(rig)
    assert sent(endpoint, "name") == ["Bob"] and "Annabel" not in bodies(rig)


def test_another_erasure_does_not_end_the_wait(rig, blocked):
    rig.run(BOB)
    rig.edit('id = "id"', 'id = "name"')
    rig.forget("2", processor="people")
    with pytest.raises(ConfigError, match="id has changed"):
        rig.run(ANN)


def test_work_waits_once_id_is_removed(rig, blocked):
    rig.edit('id = "id"', "")
    with pytest.raises(ConfigError, match="id has changed"):
        rig.run(ANN)


@pytest.mark.parametrize("cure", ["rename", "block", "retire"])
def test_work_waits_under_a_new_name(rig, endpoint, blocked, cure):
    rig.edit("processors.people", "processors.staff")
    with pytest.raises(ConfigError, match="rename processor people staff"):
        rig.run(ANN, BOB)
    if cure == "rename":
        assert rename(rig.config, rig.store, "processor", "people", "staff").forgotten == []
    elif cure == "block":
        rig.forget("1", processor="staff", block=True, force=True)
    else:
        maintenance.retire(rig.config, rig.store, "people")
    rig.run()
    assert sorted(sent(endpoint, "name")) == ["Annabel"] * (cure == "retire") + ["Bob"]


def test_work_still_waits_after_a_rename_if_id_was_edited_too(rig, blocked):
    rig.edit("processors.people", "processors.staff")
    rig.edit('id = "id"', 'id = "name"')
    with pytest.raises(ConfigError, match="staff is new"):
        rig.run(ANN)
    rename(rig.config, rig.store, "processor", "people", "staff")
    with pytest.raises(ConfigError, match="id has changed"):
        rig.run()


def test_a_rename_names_the_forgotten_ids_that_the_new_name_has_taken(rig, blocked):
    rig.edit("processors.people", "processors.staff")
    maintenance.retire(rig.config, rig.store, "people")
    rig.run(ANN, BOB)
    assert rename(rig.config, rig.store, "processor", "people", "staff").forgotten == ["1"]
    rig.forget("1", processor="staff")
    assert "Annabel" not in bodies(rig)
