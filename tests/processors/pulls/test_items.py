"""How pulled items rank beside webhooks, what they send, and what a read deletes."""

import sqlite3
from contextlib import closing

import pytest

from processors.pipeline import selection
from tests.processors.pulls.conftest import AS_STRIPE, BY_KEY, DELETING, STRIPE, query


def event(id, name, created, kind="updated"):
    thing = {"id": id, "name": name}
    about = {"id": f"evt_{id}_{name}", "created": int(created), "type": f"thing.{kind}"}
    return about | {"data": {"object": thing}}


def as_stripe(mirror):
    mirror.configure(DELETING + AS_STRIPE, 'records = "data.object"', STRIPE)


@pytest.mark.parametrize("stripe", [False, True])
def test_a_webhook_that_comes_during_the_request_is_newer(mirror, endpoint, rig, clock, stripe):
    def respond(request):
        page = mirror.listing(request)
        clock.advance(0.3)
        rig.run(event(1, "new", clock()) if stripe else {"id": 1, "name": "new"})
        return page

    as_stripe(mirror) if stripe else mirror.configure()
    mirror.fill(2)
    clock.advance(0.4)
    endpoint.respond = respond
    mirror.pull()
    assert mirror.table() == {1: "new", 2: "n2"}
    assert [line["name"] for line in mirror.logged()] == ["new", "n2"]


def test_an_unchanged_item_still_outranks_a_webhook_from_before_its_read(mirror, rig, clock):
    as_stripe(mirror)
    mirror.fill(1)
    mirror.pull()
    late = event(1, "for a moment", clock())
    mirror.pull()
    rig.run(late)
    mirror.assert_in_step()


def test_a_processors_own_version_is_read_from_the_item(mirror, rig):
    mirror.configure(processor='version = "rev"')
    mirror.fill(2)
    del mirror.things[2]["rev"]
    rig.run({"id": 1, "name": "newer", "rev": 2})
    mirror.pull()
    assert mirror.table() == {1: "newer"}
    assert "version" in rig.dead()[0]["error"]


def test_events_are_deduplicated_against_the_webhooks_that_came(mirror, endpoint, rig, clock):
    mirror.configure('url = "events"\nkind = "events"', 'records = "data.object"', STRIPE)
    came, missed = event(1, "b", clock() - 5), event(1, "a", clock() - 9)
    rig.run(came)
    endpoint.respond = lambda request: (200, {}, [came, missed])
    mirror.pull()
    assert mirror.table() == {1: "b"}
    assert [line["name"] for line in mirror.logged()] == ["b", "a"]


def test_a_quiet_night_sends_nothing_and_keeps_no_further_copy(mirror, rig):
    mirror.configure()
    mirror.fill(12)
    mirror.pull()
    first, sent = mirror.pages(), mirror.deliveries()
    for _ in range(3):
        mirror.pull()
        rig.prune(older_than=86400)
    assert mirror.deliveries() == sent
    assert mirror.pages()[:3] == first and len(mirror.pages()) == 6
    assert set(rig.outcomes(mirror.pages()[-1])) == {"duplicate"}

    rig.run({"id": 3, "name": "wrong"})
    mirror.pull()
    mirror.assert_in_step()
    assert [line["name"] for line in mirror.logged()[12:]] == ["wrong", "n3"]


def test_an_unchanged_item_writes_a_row_whose_first_delivery_still_waits(mirror, rig):
    mirror.configure()
    mirror.fill(2)
    assert mirror.puller.run()
    rig.process()
    rig.sql("UPDATE forebay_deliveries SET scope = 'newer' WHERE destination = 'table'")
    mirror.pull()
    mirror.assert_in_step()


@pytest.mark.parametrize("batch", [1, 500])
def test_pages_are_reprocessed(mirror, rig, batch):
    mirror.configure(processor=f"batch = {batch}")
    mirror.fill(7)
    mirror.pull()
    del mirror.things[7]
    mirror.pull()
    sent = mirror.deliveries()
    rig.reprocess()
    assert mirror.deliveries() == sent
    rig.edit('name = "name"', "name = \"join('', [name, '!'])\"")
    rig.reprocess()
    rig.deliver()
    assert mirror.table() == {id: f"n{id}!" for id in range(1, 7)}
    assert sorted(line["name"] for line in mirror.logged()[8:]) == sorted(mirror.table().values())


@pytest.mark.parametrize(
    ("format", "bad", "cause"),
    [
        ("json", 7, "not an object or an array"),
        ("json", '{"id": ', "JSON"),
        ("jsonl", '{"id": ', "line 1"),
        ("jsonl", "7", "not an object or an array"),
        ("xml", {"id": 2, "name": "b"}, 'The item is JSON, but the source has format = "xml"'),
    ],
)
def test_a_bad_item_is_dead_alone(mirror, endpoint, rig, format, bad, cause):
    good = [{"id": id, "name": "good"} for id in "ac"]
    if format == "xml":
        good = [f"<thing><id>{id}</id><name>good</name></thing>" for id in "ac"]
    mirror.configure('url = "things"', source=f'type = "open"\nformat = "{format}"')
    endpoint.respond = lambda request: (200, {}, [good[0], bad, good[1]])
    mirror.pull()
    assert mirror.table() == {"a": "good", "c": "good"}
    assert rig.outcomes(*mirror.pages()) == ["delivered", "dead", "delivered"]
    assert cause in rig.dead()[0]["error"]


def test_a_page_whose_items_hold_too_many_records_is_dead_whole(mirror, endpoint, rig, monkeypatch):
    monkeypatch.setattr(selection, "MOST_RECORDS", 3)
    mirror.configure('url = "things"', 'records = "lines"')
    items = [{"lines": [{"id": id}, {"id": -id}]} for id in (1, 2)]
    endpoint.respond = lambda request: (200, {}, items)
    mirror.pull()
    [letter] = rig.dead()
    assert ("records" in letter["error"], rig.records()) == (True, {})


def test_a_thing_that_is_listed_as_deleted_again_keeps_its_first_mark(mirror, rig):
    def marks():
        with closing(sqlite3.connect(rig.folder / "mirror.db")) as database:
            return database.execute("SELECT left_at FROM things").fetchall()

    mirror.configure(BY_KEY, 'delete_when = "gone"')
    rig.edit('key = "id"', 'key = "id"\non_delete = { set = { left_at = "received_at()" } }')
    mirror.fill(1)
    mirror.pull()
    mirror.things[1]["gone"] = True
    mirror.pull()
    first = marks()
    mirror.things[1]["name"] = "changed since"
    mirror.pull()
    assert marks() == first != [(None,)]


def test_deletes_touch_only_what_the_pull_gave_and_nothing_has_written_since(mirror, endpoint, rig):
    def respond(request):
        rig.clock.advance(1)
        rig.run({"id": 2, "name": "back"})
        return mirror.listing(request)

    mirror.configure(processor="when = \"name != 'hidden'\"")
    mirror.fill(4)
    rig.run({"id": 9, "name": "pushed"})
    mirror.pull()
    mirror.things = {3: {"id": 3, "name": "hidden"}, 4: mirror.things[4]}
    endpoint.respond = respond
    mirror.pull()
    assert mirror.table() == {2: "back", 3: "n3", 4: "n4", 9: "pushed"}
    assert mirror.state("deleted") == 1


def test_a_thing_that_one_read_missed_comes_back_at_the_same_version(mirror, rig):
    mirror.configure(processor='version = "rev"')
    mirror.fill(2)
    mirror.pull()
    del mirror.things[1]
    mirror.pull()
    mirror.assert_in_step()
    mirror.fill(2)
    for _ in range(2):
        mirror.pull()
        mirror.assert_in_step()
        rig.reprocess()
        rig.deliver()
        mirror.assert_in_step()


def test_deletes_wait_for_the_processor_and_for_items_without_an_id(mirror, endpoint):
    mirror.configure(BY_KEY.replace("data[-1].id", "cursor") + "deletes = true")
    mirror.fill(2)
    mirror.pull()
    mirror.things[2] = {"ID": 2}
    assert mirror.puller.run()
    assert mirror.puller.settle_deletes() == 0
    mirror.settle()
    assert mirror.table() == {1: "n1", 2: "n2"}
    assert mirror.held() == [2] and "without showing its id" in mirror.why_held()


def test_a_thing_that_an_offset_skipped_is_found_by_a_second_pass(mirror, endpoint):
    def respond(request):
        start = int(query(request).get("skip", 0))
        if start and mirror.pages()[3:]:
            mirror.things.pop(1, None)  # which moves the sixth into the page that has been read
        return 200, {}, list(mirror.things.values())[start : start + 5]

    mirror.configure('url = "things"\nnext = { offset = "skip" }\ndeletes = true')
    mirror.fill(12)
    endpoint.respond = respond
    mirror.pull()
    del mirror.things[11]
    mirror.puller.run()
    mirror.settle()
    assert len(mirror.table()) == 12 and mirror.puller.is_due()
    mirror.pull()
    assert sorted(mirror.table()) == [*range(1, 11), 12] and not mirror.puller.is_due()


def test_pages_do_not_hide_that_a_sender_is_silent(mirror, rig):
    mirror.configure()
    mirror.fill(1)
    mirror.pull()
    assert rig.status()["sources"]["hr"]["last_received"] is None
