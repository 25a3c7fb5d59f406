"""A list that its API may have cut short deletes nothing."""

import pytest

from tests.processors.pulls.conftest import DELETING, query
from tests.processors.pulls.test_deletes import ONE_PAGE, filled


def test_a_list_that_is_cut_at_a_round_number_and_states_no_total_deletes_nothing(mirror, endpoint):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())[-20:]})
    filled(mirror, 19, ONE_PAGE)
    mirror.fill(22)
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [1, 2] and "round number" in mirror.why_held()


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("before", [35, 37])
def test_a_cap_of_any_size_deletes_nothing(mirror, endpoint, before, newest_first):
    def respond(request):
        newest = list(mirror.things.values())[-37:]
        return 200, {}, {"data": newest[::-1] if newest_first else newest}

    endpoint.respond = respond
    filled(mirror, before, ONE_PAGE)
    for count in (39, 40):
        mirror.fill(count)
        mirror.pull()
        mirror.assert_in_step()
    assert mirror.held() == [1, 2, 3] and "at one end" in mirror.why_held()


def test_a_cap_shows_though_the_last_reads_pages_are_pruned(mirror, rig, endpoint):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())[-37:]})
    filled(mirror, 37, ONE_PAGE)
    mirror.fill(39)
    rig.clock.advance(100)
    mirror.puller.run()
    rig.process()
    rig.prune(older_than=50)
    mirror.settle()
    assert mirror.held() == [1, 2] and len(mirror.pages()) == 1


def test_a_cap_shows_when_an_edit_moves_a_thing_beyond_it(mirror, rig, endpoint):
    def respond(request):
        return 200, {}, {"data": list(mirror.things.values())[:37], "count": 37}

    endpoint.respond = respond
    filled(mirror, 37, ONE_PAGE)
    mirror.things[38] = {"id": 38, "name": "new"}
    mirror.things[7] = mirror.things.pop(7) | {"name": "edited"}
    rig.run(mirror.things[7])
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [7]


@pytest.mark.parametrize("cap", [37, 100])
def test_a_cap_on_one_of_several_urls_deletes_nothing(mirror, endpoint, cap):
    def respond(request):
        things = list(mirror.things.values())
        return 200, {}, {"data": things[:13] if "shut" in request.path else things[13:][-cap:]}

    endpoint.respond = respond
    filled(mirror, 13 + cap, ONE_PAGE.replace('"things"', '["shut", "open"]'))
    mirror.fill(15 + cap)
    mirror.pull()
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [14, 15]


def test_a_cap_shows_though_the_last_item_has_moved_to_the_front(mirror, endpoint):
    def respond(request):
        return 200, {}, {"data": list(mirror.things.values())[::-1][:37]}

    endpoint.respond = respond
    filled(mirror, 37, ONE_PAGE)
    mirror.things[1] = mirror.things.pop(1)
    mirror.things[38] = {"id": 38, "name": "new"}
    mirror.pull()
    assert mirror.held() == [2]


@pytest.mark.parametrize(
    ("gone", "added", "total", "keys"),
    [
        (7, 1, {}, ""),
        (1, 0, {}, ""),
        (37, 1, {}, ""),
        (1, 1, {"total": 37}, ""),
        (1, 1, {}, "total = false"),
    ],
)
def test_a_delete_that_no_cap_explains_goes(mirror, endpoint, gone, added, total, keys):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values()), **total})
    filled(mirror, 37, f"{ONE_PAGE}\n{keys}")
    mirror.fill(37 + added)
    del mirror.things[gone]
    mirror.pull()
    mirror.assert_in_step()


@pytest.mark.parametrize("cap", [100, 256])
def test_a_cap_that_the_api_brings_in_deletes_nothing(mirror, endpoint, cap):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())})
    filled(mirror, cap + 3, ONE_PAGE)
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())[:cap]})
    mirror.pull()
    mirror.assert_in_step()
    assert len(mirror.held()) == 3


def test_a_short_list_that_only_shrinks_to_a_round_number_is_believed(mirror):
    filled(mirror, 21)
    del mirror.things[7]
    mirror.pull()
    mirror.assert_in_step()


@pytest.mark.parametrize("kept", [slice(40), slice(3, None)])
def test_a_list_that_loses_an_end_down_to_a_round_size_deletes_nothing(mirror, endpoint, kept):
    shown = slice(None)
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())[shown]})
    filled(mirror, 43, ONE_PAGE)
    shown = kept
    mirror.pull()
    mirror.assert_in_step()
    assert len(mirror.held()) == 3


def test_a_cursor_that_the_api_renames_deletes_nothing(mirror, endpoint):
    def respond(request):
        rest = list(mirror.things.values())[int(query(request).get("at", 0)) :]
        return 200, {}, {"data": rest[:42], field: 42 if rest[42:] else None}

    field, endpoint.respond = "cursor", respond
    filled(mirror, 45, ONE_PAGE + 'next = { token = "cursor", query = "at" }')
    field = "more_at"
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [43, 44, 45]


def test_a_new_field_beside_the_list_holds_deletes_until_they_are_confirmed(mirror, rig, endpoint):
    def respond(request):
        return 200, {}, {"data": list(mirror.things.values())[:15], **beside}

    beside, endpoint.respond = {}, respond
    filled(mirror, 14, ONE_PAGE + 'covers = true\nnext = { token = "cursor", query = "at" }')
    mirror.fill(17)
    beside["resume_at"] = "15"
    mirror.pull()
    rig.run(mirror.things[16], mirror.things[17])
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [16, 17] and "new field" in mirror.why_held()
    mirror.fill(15)
    mirror.pull(confirm_deletes=True)
    del mirror.things[7]
    mirror.pull()
    mirror.assert_in_step()


def test_a_row_that_a_late_webhook_brought_back_was_not_pushed_out(mirror, rig):
    filled(mirror, 14)
    late = mirror.things.pop(5)
    mirror.pull()
    rig.run(late)
    mirror.pull()
    mirror.assert_in_step()


def test_saying_that_a_list_is_whole_releases_what_seemed_pushed_out(mirror):
    filled(mirror, 24)
    mirror.fill(25)
    del mirror.things[1]
    mirror.pull()
    assert mirror.held() == [1]
    mirror.configure(DELETING + "total = false")
    mirror.pull()
    mirror.assert_in_step()


def test_a_list_that_ends_after_a_round_number_of_pages_deletes_nothing(mirror, endpoint):
    def respond(request):
        at = int(query(request).get("at", 0))
        rest = list(mirror.things.values())[at:most]
        return 200, {}, {"data": rest[:7], "cursor": at + 7 if rest[7:] else None}

    most, endpoint.respond = None, respond
    filled(mirror, 73, ONE_PAGE + 'next = { token = "cursor", query = "at" }')
    most = 70
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [71, 72, 73]
