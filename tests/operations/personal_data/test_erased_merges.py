"""An erasure follows merges, and asks where one may have been undone."""

import pytest

from operations.maintenance.forgetting.arrivals import absorbed_by_erased
from operations.services import maintenance
from processors import dead_letters
from tests.operations.personal_data.test_erasure import ANN, bodies, decide, tidy
from tests.processors.projects import sent, to_http, to_table, warehouse
from tests.processors.pulls.conftest import mirror

__all__ = ["mirror"]


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("version", ["", 'version = "v"'])
def test_a_merged_record_goes_with_its_former_ids(rig, version, pruned):
    def forget(id, **choices):
        choices = maintenance.Choices(**choices)
        return maintenance.forget(rig.config, rig.store, [id], choices, processor="people")

    rig.configure(to_table(f'replaces = "old"\n{version}'))
    first = ANN | {"id": 7}
    rig.run(first, ANN | {"id": 8, "old": 7}, {"id": 2, "name": "Bob", "v": 1})
    rig.run([ANN | {"old": 8, "v": 6}, {"id": 3, "name": "Cy", "v": 1}], ANN | {"v": 7})
    if pruned:
        rig.prune()
    assert forget("8", dry_run=True).survivors == ["1"]
    assert forget("1", delete=True, block=pruned).absorbed == ["7", "8"]
    rig.clock.advance(5)
    rig.run(first)
    if pruned and not version:  # nothing then shows that it is from before the merge
        decide(rig, "7", is_news=False)
    tidy(rig)
    assert warehouse(rig) == [(2, "Bob"), (3, "Cy")] and "Annabel" not in bodies(rig)
    maintenance.unblock(rig.config, rig.store, ["1"], "people")
    rig.run(first | {"v": 9})
    assert (7, "Annabel") in warehouse(rig)
    assert forget("1", dry_run=True).absorbed == ["8"]


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("version", ["", 'version = "v"'])
@pytest.mark.parametrize("on_delete", ["", "on_delete = { set = { active = false } }"])
@pytest.mark.parametrize("key", ['"id"', '"name"'])
def test_a_wrong_merge_that_is_retracted_takes_nobody_along(rig, key, on_delete, version, pruned):
    rig.configure(to_table(f'replaces = "boss"\n{version}', key, on_delete))
    rig.run(
        bob := {"id": 7, "name": "Bob", "v": 1, "active": True}, {"id": 8, "name": "Cy", "v": 1}
    )
    rig.run({"id": 8, "gone": True, "v": 2})
    if pruned:
        rig.prune()
    rig.run(ANN | {"boss": 7, "active": True})
    rig.edit('replaces = "boss"', "")
    rig.reprocess(retract=True)
    rig.run(*[bob] * pruned)
    live = warehouse(rig, "SELECT id FROM people WHERE active ORDER BY id")
    assert (live, sorted(rig.records())) == ([(1,), (7,)], ["1", "7"])
    rig.forget("1", processor="people")
    tidy(rig)
    assert rig.records() == {"7": bob} and rig.dead() == []


def test_it_names_the_ids_that_another_processor_keeps_from_the_same_request(rig):
    rig.configure(to_table() + '[processors.badges]\nsource = "hr"\nid = "badge"\n')
    rig.run(ANN | {"badge": "B9"})
    assert rig.forget("1", processor="people").kept_ids == {"badges": {"B9"}}


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("then", ["edit", "retry"])
def test_a_merge_that_was_undone_takes_nobody_along(rig, then, together):
    rig.configure(to_table('replaces = "old"\nversion = "v"'))
    rig.run(merge := {"id": 1, "old": 7, "v": 1})
    later = [{"id": 7, "name": "Bob", "v": 2}, {"id": 7, "gone": True, "v": 3}]
    rig.edit('replaces = "old"', "") if then == "edit" else later.append(merge)
    for events in [later] if together else [[one] for one in later]:
        rig.run(*events)
    rig.forget("1", processor="people")
    assert "Bob" in bodies(rig)


def test_a_merge_that_comes_after_the_old_ids_delete_counts(rig):
    rig.configure(to_table('replaces = "old"\nversion = "v"'))
    rig.run(ANN | {"id": 7}, {"id": 7, "gone": True, "v": 7}, {"id": 1, "old": 7, "v": 6})
    rig.forget("1", processor="people")
    assert "Annabel" not in bodies(rig)


def test_what_a_blocked_record_absorbs_goes_once_it_is_deleted(rig):
    rig.configure(to_table('replaces = "old"'))
    rig.run({"id": 1}, ANN | {"id": 7})
    rig.forget("1", processor="people", block=True)
    rig.capture({"id": 1, "old": 7, "name": "Annabel"})
    rig.process()
    tidy(rig)
    rig.run()
    tidy(rig)
    assert warehouse(rig) == [(1, None)] and "Annabel" not in bodies(rig)


def test_a_list_that_repeats_a_blocked_records_merge_is_acted_on_once(mirror, rig):
    mirror.configure(processor='replaces = "old"')
    mirror.fill(4)
    mirror.things[2]["name"] = "Annabel"
    mirror.pull()
    rig.forget("1", processor="things", block=True)
    mirror.things[1] |= {"old": mirror.things.pop(2)["id"], "name": "Annabel"}
    for expected in (["2"], []):
        mirror.pull()
        assert [one.id for one in absorbed_by_erased(rig.store)] == expected
        tidy(rig)
        assert 2 not in mirror.table() and "Annabel" not in bodies(rig)


@pytest.mark.parametrize("is_news", [False, True])
def test_a_blocked_records_former_id_may_be_another_persons_again(rig, is_news):
    rig.configure(to_table('replaces = "old"'))
    rig.run({"id": 7, "name": "Bob"}, {"id": 8, "old": 7}, {"id": 1, "old": 8})
    rig.forget("1", processor="people", block=True, delete=True)
    rig.clock.advance(5)
    rig.run(ANN | {"id": 7})
    tidy(rig)
    assert warehouse(rig) == [] and "merge has been undone" in rig.dead()[0]["error"]
    decide(rig, "7", is_news=is_news)
    rig.run(ANN)
    assert warehouse(rig) == [(7, "Annabel")] * is_news


@pytest.mark.parametrize("is_news", [False, True])
def test_a_former_id_that_is_listed_as_it_was_waits_for_a_person(mirror, rig, is_news):
    mirror.configure(processor='replaces = "old"')
    mirror.fill(4)
    mirror.things[2]["name"] = "Annabel"
    mirror.pull()
    rig.run({"id": 1, "name": "n1", "old": 2})
    rig.forget("1", processor="things")
    mirror.pull()
    tidy(rig)
    assert 2 not in mirror.table()
    decide(rig, "2", is_news=is_news, processor="things")
    assert (2 in mirror.table()) == is_news


@pytest.mark.parametrize("keys", ["", 'dedupe = "event"'])
@pytest.mark.parametrize("when", ["before", "before a block", "during a block"])
def test_a_retry_of_an_erased_merge_leaves_who_has_come_back(rig, keys, when):
    rig.configure(to_table(f'replaces = "old"\n{keys}'))
    if when == "during a block":
        rig.forget("1", processor="people", block=True)
    rig.run(merge := ANN | {"old": 7, "event": 1})
    tidy(rig)
    if when == "during a block":
        maintenance.unblock(rig.config, rig.store, ["7"], "people")
    rig.run({"id": 7, "name": "Bob", "event": 2})
    if when != "during a block":
        rig.forget("1", processor="people", block=when != "before", delete=True)
    rig.clock.advance(5)
    rig.run(merge)
    tidy(rig)
    assert warehouse(rig) == [(7, "Bob")] and "Annabel" not in bodies(rig)


@pytest.mark.parametrize("is_news", [False, True])
def test_a_record_that_absorbs_a_blocked_id_may_be_the_same_person(rig, is_news):
    rig.configure(to_table('replaces = "old"'))
    rig.run({"id": 7, "name": "Ann"})
    rig.forget("7", processor="people", block=True, delete=True)
    rig.clock.advance(5)
    rig.run(ANN | {"old": 7})
    assert warehouse(rig) == [] and "a blocked record's id" in rig.dead()[0]["error"]
    decide(rig, "7", is_news=is_news)


def test_unblocking_a_record_leaves_its_former_ids_own_block(rig):
    rig.configure(to_table('replaces = "old"'))
    rig.run({"id": 1, "name": "Ann", "old": 7})
    for id in ("7", "1"):
        rig.forget(id, processor="people", block=True, delete=True)
    maintenance.unblock(rig.config, rig.store, ["1"], "people")
    rig.clock.advance(5)
    rig.run(ANN | {"id": 7})
    assert warehouse(rig) == []


def test_a_blocked_record_that_merges_again_takes_nobody_unasked(rig):
    rig.configure(to_table('replaces = "old"'))
    rig.run({"id": 1, "old": 7}, {"id": 7, "name": "Bob"})
    rig.forget("1", processor="people", block=True, delete=True)
    rig.clock.advance(5)
    rig.run(ANN | {"old": 7})
    decide(rig, "1", is_news=False)
    assert warehouse(rig) == [(7, "Bob")]


def test_it_names_the_ids_that_only_a_dead_letter_has_absorbed(rig):
    rig.configure(to_table('replaces = "old"'))
    rig.forget("7", processor="people", block=True)
    rig.run({"id": 8}, {"id": 1, "old": [8, 7]})
    by = {"processor": "people"}
    done = maintenance.forget(rig.config, rig.store, ["1"], maintenance.Choices(), **by)
    assert done.unmerged == ["7", "8"]


def test_one_absorbed_id_that_must_wait_holds_up_no_other(rig):
    rig.configure(to_table('replaces = "old"'))
    rig.run([{"id": 7, "name": "Bob"}, {"name": "dead"}], ANN | {"id": 8})
    rig.forget("1", "2", processor="people", block=True)
    rig.run({"id": 1, "old": 7}, {"id": 2, "old": 8})
    tidy(rig)
    assert "Annabel" not in bodies(rig) and "Bob" in bodies(rig)
    dead_letters.discard(rig.store, [rig.dead()[0]["id"]])
    tidy(rig)
    assert "Bob" not in bodies(rig)


def test_a_new_id_that_replaces_a_blocked_records_former_id_is_held(rig):
    rig.configure(to_table('replaces = "old"\nversion = "v"'))
    rig.run(ANN | {"id": 7}, ANN | {"old": 7})
    rig.forget("1", processor="people", delete=True, block=True)
    rig.clock.advance(5)
    rig.run(ANN | {"id": 9, "old": 7, "v": 6})
    assert warehouse(rig) == [] and ["former id" in one["error"] for one in rig.dead()] == [True]


@pytest.mark.parametrize("start", [0, 1_800_000_000])
def test_a_former_id_at_a_higher_version_goes_too_or_is_named(rig, start):
    """A counter is its own record's, but a later time may be from after the merge was undone."""
    rig.configure(to_table('replaces = "old"\nversion = "v"'))
    rig.run(ANN | {"id": 7, "v": start + 9})
    rig.run(ANN | {"old": 7, "v": start + 1})
    for _ in range(2):
        assert [id for id, _ in warehouse(rig)] == [1, 7][: 1 + bool(start)]
        rig.reprocess()
        rig.deliver()
    done = maintenance.forget(
        rig.config, rig.store, ["1"], maintenance.Choices(), processor="people"
    )
    assert (done.absorbed, done.unmerged) == (([], ["7"]) if start else (["7"], []))


def test_a_merge_stands_through_a_retraction_when_its_item_was_erased_for_another(mirror, rig):
    mirror.configure('url = "things"\nitems = "data"', 'records = "members"\nreplaces = "old"')
    rig.run({"members": [{"id": 7, "name": "Bo"}]})
    mirror.things = {1: {"id": 1, "members": [ANN, {"id": 8, "name": "Bo", "old": 7}]}}
    mirror.pull()
    rig.forget("1", processor="things", delete=True)
    rig.run()
    rig.reprocess(retract=True)
    rig.run()
    assert mirror.table() == {8: "Bo"}


@pytest.mark.parametrize("send", ["all", "latest"])
def test_an_event_destination_is_sent_a_wrongly_merged_record_again(rig, endpoint, send):
    rig.configure(to_http(endpoint, 'replaces = "boss"', f'send = "{send}"'))
    rig.run({"id": 7, "name": "Bob"})
    rig.run(ANN | {"boss": 7})
    endpoint.requests.clear()
    rig.edit('replaces = "boss"', "")
    rig.reprocess(retract=True)
    rig.run()
    if send == "all":
        rig.reprocess(resend=True)
        rig.run()
    assert sorted(sent(endpoint, "name")) == ["Annabel"] * (send == "all") + ["Bob"]
