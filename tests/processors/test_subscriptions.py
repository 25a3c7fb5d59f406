"""A processor runs its own source's captures, all of them and no others, as configs change."""

from dataclasses import replace

from operations.config import parse
from operations.maintenance.audit import audit
from processors.jobs import subscriptions
from processors.jobs.registry import HANDOVER
from processors.retirement import retire
from processors.scheduler import Scheduler
from processors.worker import Worker
from tests.support.rig import OPEN_SOURCE

SIBLING = '[sources.live]\ntype = "open"\n[processors.sibling]\nsource = "hr"\n'


def people(source, more=""):
    table = f'[processors.people]\nsource = "{source}"\nid = "id"\nschedule = "continuous"\n'
    return SIBLING + table + more


def elsewhere(rig, tables):
    plan = parse(OPEN_SOURCE + tables, rig.folder / "forebay.toml").plan
    plan = replace(plan, file=rig.folder / "elsewhere.toml")
    worker = Worker(rig.store, plan, plan.processors, ())
    worker.register()
    return worker


def records_of(rig, id):
    return rig.trace(id)["processors"]["people"]["records"]


def test_the_old_source_stops_after_a_move_and_its_jobs_end_visibly(rig):
    with elsewhere(rig, people("hr")) as old:
        before = rig.capture({"id": "test 1"})
        old.process_now("sibling")
    rig.configure(people("live"))
    rig.capture({"id": "real"}, source="live")
    [during] = rig.run({"id": "test 2"})
    assert list(rig.records("people")) == ["real"]
    assert Scheduler(rig.worker).due() == []

    rig.clock.advance(HANDOVER + 1)
    rig.worker.register()
    [after] = rig.run({"id": "test 3"})
    for id in (before, during):
        [record] = records_of(rig, id)
        assert record["outcome"] == "discarded" and "`source` has changed" in record["error"]
    assert list(rig.trace(after)["processors"]) == ["sibling"]
    assert list(rig.records("people")) == ["real"]
    assert rig.status()["waiting"] == 0 and audit(rig.store)["balanced"]


def test_two_configs_side_by_side_each_run_their_own_source(rig):
    rig.configure(people("live"))
    with elsewhere(rig, people("hr")) as old:
        for turn in range(3):
            rig.capture({"id": f"hr {turn}"})
            rig.capture({"id": f"live {turn}"}, source="live")
            rig.clock.advance(HANDOVER / 2)
            rig.worker.register()
            old.register()
            rig.run()
            assert f"hr {turn}" not in rig.records("people")
            old.process_now("people")
    assert len(rig.records("people")) == 6 and audit(rig.store)["balanced"]


def test_a_retry_of_the_old_source_is_not_run_and_holds_nothing_up(rig):
    (rig.folder / "shape.py").write_text("def run(record, context):\n    return record['data']\n")
    transform = 'transform = "shape.py:run"\n'
    with elsewhere(rig, people("hr", transform)) as old:
        failing = rig.capture({"id": 1})
        old.process_now("people")
    rig.configure(people("live", transform))
    rig.capture({"id": 1, "data": {"n": 2}}, source="live")
    rig.later(60)
    assert rig.records("people") == {"1": {"n": 2}}
    rig.clock.advance(HANDOVER)
    rig.worker.register()
    [record] = records_of(rig, failing)
    assert (record["outcome"], record["attempts"]) == ("discarded", 1)
    assert audit(rig.store)["balanced"]


def test_going_back_to_a_source_runs_what_was_discarded_and_missed(rig):
    rig.configure(people("hr"))
    waiting = rig.capture({"id": 1})
    rig.worker.process_now("sibling")
    rig.configure(people("live"))
    rig.run({"id": 2})
    assert (records_of(rig, waiting)[0]["outcome"], rig.records("people")) == ("discarded", {})
    rig.configure(people("hr"))
    rig.run()
    assert list(rig.records("people")) == ["1", "2"] and audit(rig.store)["balanced"]


def test_a_processor_that_is_added_again_catches_up_in_order(rig, endpoint, monkeypatch):
    monkeypatch.setattr(subscriptions, "_AT_ONCE", 2)
    crm = f'to = "crm"\n[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"\n'
    rig.configure(SIBLING)
    rig.run({"id": 1, "n": "before it was new"})
    rig.configure(people("hr", crm))
    rig.run({"id": 1, "n": 0})
    rig.configure(SIBLING)
    for n in range(1, 6):
        rig.run({"id": 1, "n": n})
    rig.capture({"id": 1, "n": 6})
    rig.configure(people("hr", crm))
    rig.run({"id": 1, "n": 7})
    assert [request.json["n"] for request in endpoint.requests] == list(range(8))
    assert audit(rig.store)["balanced"]


def test_a_retired_processor_comes_back_as_a_new_one(rig):
    rig.configure(people("hr"))
    rig.configure(SIBLING)
    rig.run({"id": 1})
    retire(rig.store, rig.config.plan, "people")
    rig.configure(people("hr"))
    rig.run({"id": 2})
    assert list(rig.records("people")) == ["2"]
