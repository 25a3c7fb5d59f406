"""A request that has brought a forgotten record again is shown to nobody until it is erased."""

import pytest

from forebay.errors import ForebayError
from operations.services.files.captures import export_captures
from operations.services.listings import Window
from operations.services.search import TextSearch, positions_with
from operations.services.trace import find_body
from operations.services.trial.previews import preview_processor
from tests.operations.personal_data.test_erasure import ANN, tidy
from tests.processors.projects import to_table, warehouse


def shown(rig, capture):
    config, store = rig.config, rig.store
    found = [rig.trace(capture), *export_captures(config, store, "hr", Window())]
    found += preview_processor(config, store, config.plan, "people")
    return repr(found)


def finds(rig, capture):
    listed = list(TextSearch(rig.config, rig.store, Window(), "annabel", bounded=True))
    return bool(listed), bool(positions_with(rig.config, rig.store, capture, "people", "annabel"))


def kinds(rig):
    return [one["kind"] for one in rig.status()["attention"]]


def test_it_is_withheld_while_another_records_dead_letter_keeps_it(rig, caplog):
    rig.configure(to_table('version = "v"'))
    rig.forget("1", processor="people", block=True)
    [capture] = rig.run([ANN, {"id": 2, "name": "Bob", "rev": 1}])
    tidy(rig)
    assert "Annabel" not in shown(rig, capture) and finds(rig, capture) == (False, False)
    assert "Bob" in shown(rig, capture) and f"{capture} is left out" in caplog.text
    assert "erasure" in kinds(rig)
    with pytest.raises(ForebayError, match="forgotten record"):
        find_body(rig.config, rig.store, capture)

    rig.edit('version = "v"', 'version = "v || rev"')
    rig.retry()
    rig.run()
    tidy(rig)
    assert warehouse(rig) == [(2, "Bob")] and "erasure" not in kinds(rig)
    assert rig.sql("SELECT id FROM forebay_captures") == []


def test_one_that_may_be_news_can_be_looked_at(rig):
    rig.configure(to_table())
    rig.run(ANN | {"name": "Ann"})
    rig.prune()
    rig.forget("1", processor="people")
    rig.clock.advance(5)
    [capture] = rig.run(ANN)
    assert "Annabel" in shown(rig, capture) and finds(rig, capture) == (True, True)
    assert "erasure" not in kinds(rig)
