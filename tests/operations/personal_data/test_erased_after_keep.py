"""An erasure reaches, and outlasts, what a processor's `keep` has pruned."""

import pytest

from operations.services import maintenance
from tests.operations.personal_data.test_erasure import ANN, DAY, bodies, tidy
from tests.processors.projects import sent, to_table, warehouse


def configure(rig, endpoint, keys=""):
    crm = f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"'
    config = to_table(f'keep = "1d"\n{keys}')
    rig.configure(config.replace('["warehouse"]', '["warehouse", "crm"]') + crm)


def wait(rig, days):
    rig.clock.advance(days * DAY)
    tidy(rig)


@pytest.mark.parametrize("days", [2, 40])
@pytest.mark.parametrize("by", [{"processor": "people"}, {"destination": "warehouse"}])
def test_a_delete_reaches_the_row_of_an_id_that_is_past_keep(rig, endpoint, days, by):
    configure(rig, endpoint)
    rig.run(ANN, {"id": 2, "name": "Bob"})
    wait(rig, days)
    assert bool(rig.records()) == (days == 2)  # they stay as long as their captures
    choices = maintenance.Choices(delete=True)
    assert maintenance.forget(rig.config, rig.store, ["1"], choices, **by).with_keep == ["people"]
    rig.run()
    assert warehouse(rig) == [(2, "Bob")] and "Annabel" not in bodies(rig)
    assert any(sent(endpoint, "deleted")) == (days == 2 or "processor" in by)


@pytest.mark.parametrize("block", [False, True])
def test_a_forgotten_record_and_its_former_id_stay_so_past_keep(rig, endpoint, block):
    configure(rig, endpoint, 'replaces = "old"\nversion = "v"')
    events = ANN | {"id": 7}, ANN | {"old": 7}
    rig.run(*events)
    rig.forget("1", processor="people", delete=True, block=block)
    rig.run()
    wait(rig, 40)
    wait(rig, 40)
    rig.run(*events)
    tidy(rig)
    assert warehouse(rig) == [] and "Annabel" not in bodies(rig)
    if block:
        rig.run(ANN | {"id": 7, "v": 9})
        assert warehouse(rig) == [] and len(rig.dead()) == 1
