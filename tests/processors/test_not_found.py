"""`not_found = "delete"` deletes what is gone, but not all that a broken gateway cannot find."""

import pytest

from operations.services.against_source import against_source
from processors import dead_letters
from tests.processors.projects import to_table, warehouse

FETCH = """
fetch = { api = "hr", url = "people/${id}", not_found = "delete" }
map = { id = "id", name = "fetched().name" }
"""


@pytest.fixture
def gone(rig, endpoint):
    """The ids for which the API answers 404. The table has 40 people."""

    def respond(request):
        return 404 if int(request.path.split("/")[-1]) in gone else (200, {}, {"name": "Ada"})

    gone, endpoint.respond = set(), respond
    rig.configure(to_table(FETCH) + f'[apis.hr]\nbase_url = "{endpoint.url}"')
    rig.run([{"id": id} for id in range(40)])
    return gone


def touch(rig, ids):
    rig.run(*({"id": id} for id in ids))


def test_a_few_go_in_each_hour(rig, gone):
    for start in (0, 8):
        gone.update(ids := range(start, start + 8))
        touch(rig, ids)
        rig.clock.advance(3700)
    assert (len(warehouse(rig)), rig.dead()) == (24, [])


def test_a_404_for_everyone_is_held_until_the_api_is_back(rig, gone):
    gone.update(range(40))
    touch(rig, range(40))
    assert (len(warehouse(rig)), len(rig.dead())) == (40, 40)
    assert "holds 40 deletes" in against_source(rig.config, rig.store, "warehouse").held[0]
    rig.retry()
    rig.run()
    assert (len(warehouse(rig)), len(rig.dead())) == (40, 40)
    gone.intersection_update({7})
    rig.retry()
    rig.run()
    assert (len(warehouse(rig)), rig.dead()) == (39, [])


@pytest.mark.parametrize("pruned", [False, True])
def test_a_first_404_is_checked_against_other_records(rig, gone, pruned):
    if pruned:
        rig.prune()
    gone.add(3)
    touch(rig, [3])
    gone.update(range(40))
    touch(rig, [5])
    assert [id for id, _ in warehouse(rig)] == [0, 1, 2, *range(4, 40)]
    assert "none of the other records" in rig.dead()[0]["error"]
    assert "holds 1 delete" in against_source(rig.config, rig.store, "warehouse").held[0]
    rig.retry(confirm_deletes=True)
    rig.run()
    assert (len(warehouse(rig)), rig.dead()) == (38, [])


def test_a_404_that_ends_before_its_check_deletes_nothing(rig, endpoint, gone):
    replies = iter([404])
    endpoint.respond = lambda request: next(replies, (200, {}, {"name": "Bo"}))
    touch(rig, [5])
    assert (dict(warehouse(rig))[5], rig.dead()) == ("Bo", [])


def test_a_mistyped_url_deletes_nothing(rig, endpoint, gone):
    found = endpoint.respond
    endpoint.respond = lambda request: found(request) if "people" in request.path else 404
    rig.edit("people/${id}", "peeple/${id}")
    touch(rig, [5])
    assert (len(warehouse(rig)), len(rig.dead())) == (40, 1)


def test_a_404_waits_while_its_check_fails(rig, endpoint, gone):
    found = endpoint.respond
    endpoint.respond = lambda request: 404 if request.path.endswith("/5") else 500
    [capture] = rig.run({"id": 5})
    assert (len(warehouse(rig)), rig.outcomes(capture)) == (40, ["waiting"])
    assert "people/" not in repr(rig.trace(capture))
    gone.add(5)
    endpoint.respond = found
    rig.later(60)
    assert (len(warehouse(rig)), rig.dead()) == (39, [])


def test_the_only_record_goes_on_its_404(rig, endpoint):
    rig.configure(to_table(FETCH) + f'[apis.hr]\nbase_url = "{endpoint.url}"')
    for reply in ((200, {}, {"name": "Ada"}), 404):
        endpoint.respond = lambda request, reply=reply: reply
        touch(rig, [1])
    assert (warehouse(rig), rig.dead()) == ([], [])


def test_one_at_a_time_no_more_than_ten_go_and_those_come_back(rig, gone):
    gone.update(range(20))
    for id in range(20):
        touch(rig, [id])
    assert (len(warehouse(rig)), len(rig.dead())) == (30, 10)
    gone.clear()
    rig.reprocess(refetch=True)
    rig.deliver()
    assert (len(warehouse(rig)), rig.dead()) == (40, [])


def test_a_confirmation_deletes_those_that_are_still_not_found(rig, gone):
    gone.update(range(30))
    touch(rig, range(30))
    gone.remove(3)
    rig.retry(confirm_deletes=True)
    rig.run()
    assert [id for id, _ in warehouse(rig)] == [3, *range(30, 40)]


def test_a_dead_letters_retry_asks_again(rig, endpoint):
    keys = 'fetch = { api = "p", url = "x/${id}" }'
    rig.configure(to_table(keys) + f'[apis.p]\nbase_url = "{endpoint.url}"')
    endpoint.respond = lambda request: 404
    rig.run({"id": 1, "name": "Ada"})
    endpoint.respond = lambda request: (200, {}, {})
    rig.retry()
    rig.run()
    assert warehouse(rig) == [(1, "Ada")]


def test_a_false_404_holds_the_deletes_of_the_next_ten_minutes(rig, endpoint, gone):
    found, replies = endpoint.respond, iter([404])
    endpoint.respond = lambda request: next(replies, None) or found(request)
    touch(rig, [5])
    gone.update([6, 7])
    touch(rig, [6])
    assert len(warehouse(rig)) == 40 and "then found" in rig.dead()[0]["error"]
    rig.clock.advance(601)
    touch(rig, [7])
    assert (len(warehouse(rig)), len(rig.dead())) == (39, 1)


def test_a_url_that_has_never_found_anything_is_doubted(rig, endpoint):
    endpoint.respond = lambda request: 404
    rig.configure(to_table(FETCH) + f'[apis.hr]\nbase_url = "{endpoint.url}"')
    for id in range(3):
        touch(rig, [id])
    assert len(rig.dead()) == 2


def test_an_event_with_a_bad_link_deletes_nothing(rig, endpoint, gone):
    found = endpoint.respond
    endpoint.respond = lambda request: 404 if "v1" in request.path else found(request)
    rig.edit('"people/${id}"', '"link"')
    rig.run(*({"id": id, "link": f"people/{id}"} for id in range(40)))
    gone.add(6)
    rig.run({"id": 5, "link": "v1/people/5"}, {"id": 6, "link": "v1/people/6"})
    assert [id for id, _ in warehouse(rig)] == [*range(6), *range(7, 40)]
    assert "its last event gave" in rig.dead()[0]["error"]


def test_a_new_thing_is_given_a_moment_to_reach_the_api(rig, gone, monkeypatch):
    async def sleep(seconds):
        waits.append(seconds)
        gone.clear()

    waits = []
    monkeypatch.setattr(rig.worker._apis["hr"], "sleep", sleep)
    gone.add(40)
    rig.capture({"id": 40})
    rig.later(2)
    assert (len(warehouse(rig)), waits) == (41, [3])


@pytest.mark.parametrize("refetch", [False, True])
def test_a_thing_that_is_found_again_at_its_old_version_comes_back(rig, endpoint, refetch):
    rig.configure(
        to_table(FETCH + 'version = "fetched().v"') + f'[apis.hr]\nbase_url = "{endpoint.url}"'
    )
    found = (200, {}, {"name": "Ada", "v": 1})
    for reply, rows in ((found, 1), (404, 0), (found, 1), (404, 0), (found, 1)):
        endpoint.respond = lambda request, reply=reply: reply
        touch(rig, [1])
        assert len(warehouse(rig)) == rows
        rig.clock.advance(3700)
    rig.reprocess(refetch=refetch)
    rig.deliver()
    assert (warehouse(rig), rig.dead()) == ([(1, "Ada")], [])


def test_a_thing_comes_back_also_by_a_fetch_that_was_retried(rig, endpoint):
    rig.configure(
        to_table(FETCH + 'version = "fetched().v"') + f'[apis.hr]\nbase_url = "{endpoint.url}"'
    )
    found = (200, {}, {"name": "Ada", "v": 1})
    replies = iter([found, 404, 500, found])
    endpoint.respond = lambda request: next(replies)
    for _ in range(3):
        touch(rig, [1])
    assert warehouse(rig) == []
    rig.later(5)
    assert warehouse(rig) == [(1, "Ada")]


@pytest.mark.parametrize("page", [b"<html>404 nginx</html>", b"<html>Not found</html>"])
def test_a_404_that_looks_like_a_gateways_is_held_until_one_is_confirmed(rig, endpoint, gone, page):
    gone.add(1)
    touch(rig, [1])
    found, reply = endpoint.respond, (404, {"Content-Type": "text/html"}, page)
    endpoint.respond = lambda request: (
        reply if request.path[-2:] in ("/5", "/6") else found(request)
    )
    touch(rig, [5])
    assert len(warehouse(rig)) == 39 and "web page" in rig.dead()[0]["error"]
    rig.retry(confirm_deletes=True)
    touch(rig, [6])
    assert (len(warehouse(rig)), rig.dead()) == (37, [])


def test_ids_that_were_never_stored_hold_no_delete(rig, gone):
    gone.update([*range(100, 160), 7])
    rig.capture([{"id": id} for id in range(100, 160)])
    rig.later(10)
    touch(rig, [7])
    assert (len(warehouse(rig)), rig.dead()) == (39, [])


def test_records_whose_captures_are_pruned_serve_as_checks_too(rig, gone):
    rig.edit("people/${id}", "org/3/people/${id}")
    rig.prune()
    touch(rig, [3, 4])
    gone.update([3, 4])
    touch(rig, [3, 4])
    assert (len(warehouse(rig)), rig.dead()) == (38, [])


def test_a_held_delete_lapses_once_its_record_is_found(rig, gone):
    gone.update(range(40))
    touch(rig, [5, 6])
    gone.clear()
    touch(rig, [5])
    assert (len(warehouse(rig)), len(rig.dead())) == (40, 1)


def test_deletes_that_were_made_another_way_hold_no_later_one(rig, gone):
    gone.update(range(20))
    touch(rig, range(20))
    assert len(rig.dead()) == 20
    touch(rig, range(20))
    later = sorted(rig.dead(), key=lambda letter: letter["capture"])[20:]
    dead_letters.retry(
        rig.store, rig.config.plan, [one["id"] for one in later], confirm_deletes=True
    )
    rig.run()
    gone.add(30)
    touch(rig, [30])
    assert (len(warehouse(rig)), rig.dead()) == (19, [])


def test_a_reprocessing_does_not_hold_settled_deletes_again(rig, gone):
    gone.update(range(20))
    touch(rig, range(20))
    rig.retry(confirm_deletes=True)
    rig.run()
    gone.remove(1)
    touch(rig, [1])
    rig.reprocess()
    rig.run()
    assert (len(warehouse(rig)), rig.dead()) == (21, [])


@pytest.mark.parametrize("missing", [30, 40])
def test_a_delete_that_a_refetch_has_held_outlasts_a_reprocessing(rig, gone, missing):
    touch(rig, range(40))
    gone.update(range(missing))
    rig.reprocess(refetch=True)
    rig.reprocess()
    assert len(warehouse(rig)) == 40 and len(rig.dead()) >= missing
    rig.retry(confirm_deletes=True)
    rig.run()
    assert (len(warehouse(rig)), rig.dead()) == (40 - missing, [])
