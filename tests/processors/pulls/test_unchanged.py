"""An item that equals its record is noted with its page, and nowhere else."""

import pytest

from processors.delivery.outbox.controls import set_paused
from tests.processors.pulls.test_items import as_stripe, event

BOOKS = ("entries", "records", "layers", "deliveries", "bundles")


def books(rig):
    return {name: sorted(rig.sql(f"SELECT * FROM forebay_{name}"), key=str) for name in BOOKS}


def test_it_writes_no_row_and_is_still_shown(mirror, rig):
    mirror.configure()
    mirror.fill(12)
    mirror.pull()
    before = books(rig)
    mirror.pull()
    assert books(rig) == before
    assert rig.outcomes(mirror.pages()[-1]) == ["duplicate"] * 2
    mirror.assert_in_step()


def test_it_outranks_a_late_webhook_even_after_its_page_is_pruned(mirror, rig, clock):
    as_stripe(mirror)
    mirror.fill(7)
    mirror.pull()
    late = event(6, "for a moment", clock())
    mirror.pull()
    rig.prune()
    assert mirror.pages() == []
    rig.run(late)
    mirror.assert_in_step()
    assert rig.records()["6"]["name"] == "n6"


def test_what_pruned_pages_listed_does_not_pile_up_and_still_shows_a_delete(mirror, rig):
    mirror.configure()
    mirror.fill(12)
    for _ in range(6):
        mirror.pull()
        rig.prune()
    assert rig.sql("SELECT count(*) FROM forebay_sightings") == [(3,)]
    del mirror.things[4]
    mirror.pull()
    mirror.assert_in_step()


def test_a_waiting_page_holds_up_no_webhook(mirror, rig):
    mirror.configure(processor="batch = 1")
    mirror.fill(15)
    assert mirror.puller.run()
    rig.clock.advance(1)
    rig.capture({"id": 15, "name": "live"})
    seen = []
    rig.worker.process_now("things", lambda count: seen.append(rig.records()))
    assert seen[0] == {"15": {"id": 15, "name": "live"}}
    mirror.settle()
    mirror.things[15]["name"] = "live"
    mirror.assert_in_step()


def test_forgetting_a_record_finds_the_pages_that_listed_it_unchanged(mirror, rig):
    mirror.configure()
    mirror.fill(7)
    for _ in range(3):
        mirror.pull()
    pages = mirror.pages()
    assert rig.forget("6", processor="things").items == 3
    assert mirror.pages() == pages


def test_forgetting_by_force_leaves_no_other_row_of_the_page_behind(mirror, rig):
    mirror.configure()
    mirror.fill(3)
    mirror.pull()
    set_paused(rig.store, "table", True)
    mirror.things[1]["name"] = "new"
    mirror.things[4] = {"id": 4, "name": "n4"}
    mirror.pull()
    erasure = rig.forget("2", processor="things", force=True)
    set_paused(rig.store, "table", False)
    rig.run()
    assert erasure.cancelled == {}
    mirror.assert_in_step()


@pytest.mark.parametrize("was_sent", [False, True])
@pytest.mark.parametrize("is_repeat", [False, True])
def test_a_repeated_webhook_does_not_undo_what_a_read_found(mirror, rig, is_repeat, was_sent):
    mirror.configure(processor='version = "rev"')
    rig.run(event := {"id": 1, "name": "first", "rev": 1})
    mirror.fill(1)
    rig.run(*[mirror.things[1]] * was_sent)
    mirror.pull()
    for _ in range(2):
        rig.run(event if is_repeat else event | {"name": "third"})
    assert mirror.table() == {1: "n1" if is_repeat else "third"}
    rig.reprocess()
    rig.deliver()
    assert mirror.table() == {1: "n1" if is_repeat else "third"}


def test_a_repeat_stays_behind_a_read_once_its_first_copy_is_pruned(mirror, rig):
    mirror.configure(processor='version = "rev"')
    rig.run(event := {"id": 1, "name": "first", "rev": 1})
    rig.clock.advance(1000)
    mirror.fill(1)
    mirror.pull()
    rig.run(event)
    rig.prune(older_than=500)
    assert rig.sql("SELECT count(*) FROM forebay_captures") == [(2,)]
    for _ in range(2):
        rig.reprocess()
        rig.deliver()
        mirror.assert_in_step()


def test_a_fetch_that_only_adds_to_a_stale_webhook_brings_nothing_back(mirror, rig, endpoint):
    endpoint.respond = lambda one: (200, {}, {}) if "teams" in one.path else mirror.listing(one)
    mirror.configure(processor='version = "rev"\nfetch = { api = "hr", url = "teams/${rev}" }')
    mirror.fill(3)
    mirror.pull()
    stale = mirror.things.pop(2)
    mirror.pull()
    rig.run(stale)
    mirror.assert_in_step()
