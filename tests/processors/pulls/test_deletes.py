"""A pull deletes only on evidence that has been checked, and holds what is doubtful."""

import sqlite3
from contextlib import closing

import pytest

from forebay.clock import instant
from forebay.errors import DataError, ForebayError
from operations.maintenance.restoring import hold_back
from operations.services import drift
from operations.services.against_source import against_source
from operations.services.pulls.held import dismiss, to_read_again
from operations.services.pulls.outcome import outcome_of
from processors.delivery.outbox.controls import set_paused
from processors.jobs.reprocessing import Selection
from tests.processors.pulls.conftest import BY_KEY, DELETING, query

ONE_PAGE = 'url = "things"\nitems = "data"\ndeletes = true\n'
TWO_LISTS = """
url = "open"
deletes = true

[pulls.shut]
source = "hr"
api = "hr"
url = "shut"
deletes = true
"""
SECOND_PROCESSOR = """
[processors.copies]
source = "hr"
id = "id"
"""


def filled(mirror, count, *config):
    mirror.configure(*config)
    mirror.fill(count)
    mirror.pull()


def newest(mirror, most, beside=dict, headers=dict):
    def respond(request):
        things = list(mirror.things.values())
        return (
            200,
            headers(total=len(things)),
            {"data": things[-most:], **beside(total=len(things))},
        )

    mirror.endpoint.respond = respond


@pytest.mark.parametrize(
    ("beside", "headers"),
    [
        (dict, lambda total: {}),
        (lambda total: {"meta": {"totalCount": total, "count": 20}}, lambda total: {}),
        (lambda total: {}, lambda total: {"X-Total-Count": total}),
        (lambda total: {}, lambda total: {"Content-Range": f"0-19/{total}"}),
    ],
)
def test_a_list_with_fewer_items_than_it_says_deletes_nothing(mirror, endpoint, beside, headers):
    newest(mirror, 20, beside, headers)
    filled(mirror, 20, ONE_PAGE)
    mirror.fill(23)
    with pytest.raises(DataError, match="it has 23 items, but a second read found only 20"):
        mirror.pull()
    mirror.settle()
    mirror.assert_in_step()
    assert len(endpoint.requests) == 3


def test_a_total_can_be_named_or_ignored(mirror):
    newest(mirror, 2, lambda total: {"total": 99, "hits": total}, lambda total: {})
    filled(mirror, 2, ONE_PAGE + "total = false")
    mirror.configure(ONE_PAGE + 'total = "hits"')
    mirror.fill(3)
    with pytest.raises(DataError, match="it has 3 items"):
        mirror.pull()


def test_what_goes_missing_with_an_edit_of_the_paging_is_held(mirror, endpoint):
    def respond(request):
        things = list(mirror.things.values())
        page = {"data": things[100:]} if query(request) else {"data": things[:100], "cursor": "c"}
        return 200, {}, page

    endpoint.respond = respond
    filled(mirror, 110, ONE_PAGE + 'next = { token = "cursor", query = "c" }')
    mirror.rig.edit('"cursor"', '"cursr"')
    for _ in range(2):
        mirror.pull()
        mirror.assert_in_step()
        assert mirror.held() == list(range(101, 111)) and "an edit" in mirror.why_held()
    mirror.rig.edit('"cursr"', '"cursor"')
    mirror.pull()
    assert mirror.held() == []


@pytest.mark.parametrize(
    ("had", "left", "held"), [(10, 0, 10), (3, 1, 2), (100, 89, 11), (100, 90, 0), (1, 0, 0)]
)
def test_many_deletes_are_held(mirror, had, left, held):
    filled(mirror, had)
    mirror.fill(left)
    mirror.pull()
    assert (len(mirror.table()), len(mirror.held())) == (left + held, held)
    assert bool(against_source(mirror.rig.config, mirror.rig.store, "table").held) == bool(held)


def test_a_confirmation_takes_only_what_was_held_and_is_still_missing(mirror, rig):
    filled(mirror, 60, DELETING, SECOND_PROCESSOR)
    thirds = list(range(3, 61, 3))
    for id in thirds:
        del mirror.things[id]
    mirror.pull()
    assert mirror.held() == thirds and rig.status()["pulls"]["things"]["held_deletes"] == 20
    mirror.fill(40)
    mirror.pull(confirm_deletes=True)
    left = {id for id in range(1, 61) if id <= 40 or id % 3}
    assert set(mirror.table()) == set(map(int, rig.records("copies"))) == left
    assert mirror.held() == sorted(left - set(range(41)))
    mirror.pull(confirm_deletes=True)
    mirror.assert_in_step()


def test_a_confirmation_does_not_outlive_its_run(mirror, endpoint):
    filled(mirror, 30)
    mirror.fill(5)
    mirror.pull()
    endpoint.respond = lambda request: 400
    with pytest.raises(ForebayError):
        mirror.pull(confirm_deletes=True)
    endpoint.respond = mirror.listing
    mirror.pull()
    assert (len(mirror.table()), len(mirror.held())) == (30, 25)


def test_a_held_delete_lapses_when_its_id_comes_back_and_a_dismissed_one_stays(mirror, rig):
    filled(mirror, 30)
    mirror.fill(5)
    mirror.pull()
    rig.run({"id": 6, "name": "back"})
    assert mirror.held() == list(range(7, 31))
    assert dismiss(rig.config, rig.store, "things") == 24
    mirror.fill(6)
    mirror.pull()
    assert (len(mirror.table()), mirror.held()) == (30, [])


def test_an_id_goes_only_once_each_pull_has_missed_it(mirror, rig, endpoint):
    lists = {"open": [1, 2, 3, 4, 5], "shut": [6, 7, 8]}
    endpoint.respond = lambda request: (
        200,
        {},
        [{"id": id, "name": request.path[4:]} for id in lists[request.path[4:]]],
    )
    mirror.configure(TWO_LISTS)
    for name in ("things", "shut"):
        mirror.pull(name)
    lists["shut"].append(lists["open"].pop())
    lists["open"].remove(1)
    mirror.pull()
    assert len(mirror.table()) == 8
    lists["open"].remove(2)
    mirror.pull()
    lists["open"].append(2)  # it has been in the other list meanwhile
    mirror.pull("shut")
    assert len(mirror.table()) == 8 and to_read_again(rig.config, rig.store, "shut") == ["things"]
    mirror.pull()
    assert sorted(mirror.table()) == list(range(2, 9)) and mirror.table()[5] == "shut"
    assert [one["id"] for one in mirror.logged() if one.get("deleted")] == ["1"]
    assert [one["id"] for one in mirror.logged()].count(5) == 2


@pytest.mark.parametrize(
    ("covers", "left", "held"),
    [
        ("", [8, 9], [8, 9]),
        ("covers = true", [], []),
        ("covers = false", [8, 9], []),
        ("covers = \"name == 'mine'\"", [9], []),
    ],
)
def test_covers_says_what_becomes_of_ids_that_were_never_listed(mirror, rig, covers, left, held):
    filled(mirror, 7, DELETING + covers)
    rig.run({"id": 8, "name": "mine"}, {"id": 9, "name": "theirs"})
    mirror.pull()
    assert (sorted(mirror.table())[7:], mirror.held()) == (left, held)
    assert ("`covers`" in mirror.why_held()) == bool(held)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_deleted_id_that_a_late_webhook_brings_back_goes_again(mirror, rig, pruned):
    filled(mirror, 5)
    del mirror.things[2]
    for _ in range(3):
        mirror.pull()
        if pruned:
            rig.prune()
    rig.run({"id": 2, "name": "late"})
    mirror.pull()
    mirror.assert_in_step()


def test_a_renamed_pull_still_covers_what_its_list_has_had(mirror, rig):
    filled(mirror, 5)
    rig.edit("[pulls.things]", "[pulls.everything]")
    del mirror.things[2]
    mirror.pull("everything")
    mirror.assert_in_step()


@pytest.fixture
def lost(mirror, endpoint):
    """The ids, of five things, for which the API answers 404."""
    fetch = 'fetch = { api = "hr", url = "things/${id}", not_found = "delete" }'
    lost = set()

    def respond(request):
        if "things/" not in request.path:
            return mirror.listing(request)
        return 404 if request.path[-1] in lost else (200, {}, {})

    endpoint.respond = respond
    filled(mirror, 5, BY_KEY, fetch)
    return lost


def test_a_listed_id_whose_fetch_finds_nothing_is_held(mirror, lost):
    lost.add("2")
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.held() == [2] and "their fetch finds nothing" in mirror.why_held()


@pytest.mark.parametrize("id", [2, 6])
def test_a_listed_id_without_a_row_is_held_until_its_fetch_finds_it(mirror, rig, lost, id):
    mirror.fill(6)
    lost.add(str(id))
    rig.run({"id": 2, "name": "n2"})
    for _ in range(2):
        mirror.pull()
        assert id not in mirror.table() and mirror.held() == [id]
    lost.clear()
    mirror.pull()
    mirror.assert_in_step()
    assert rig.dead() == []


@pytest.mark.parametrize("id", [2, 6])
def test_a_listed_id_whose_delete_was_confirmed_is_not_held_again(mirror, rig, lost, id):
    mirror.fill(6)
    lost.add(str(id))
    mirror.pull()
    rig.retry(confirm_deletes=True)
    for between in (rig.run, rig.reprocess, rig.prune, rig.run):
        between()
        assert rig.dead() == []
        mirror.pull()
        assert id not in mirror.table() and rig.dead() == []


def test_a_listed_ids_held_delete_lapses_once_an_event_finds_it(mirror, rig, lost):
    lost.add("2")
    mirror.pull()
    lost.clear()
    rig.run({"id": 2, "name": "n2"})
    assert rig.dead() == []


def test_an_old_page_is_no_word_against_a_404_that_a_refetch_finds(mirror, rig, lost):
    rig.run({"id": 2, "name": "newer"})
    lost.add("2")
    rig.reprocess(refetch=True)
    rig.run()
    assert 2 not in mirror.table() and rig.dead() == []


@pytest.mark.parametrize(
    ("paging", "more"),
    [
        ("", {"next": "/v1/things?page=2"}),
        ('next = { url = "nxt" }', {"has_more": True}),
        ('next = { url = "nxt" }', {"next_cursor": "10"}),
    ],
)
def test_a_last_page_that_tells_of_more_deletes_nothing(mirror, rig, paging, more):
    mirror.configure(f"{ONE_PAGE}covers = true\n{paging}")
    mirror.fill(12)
    rig.run(list(mirror.things.values()))
    newest(mirror, 10, lambda total: more, lambda total: {})
    with pytest.raises(DataError, match="says that there is one"):
        mirror.pull()
    mirror.settle()
    mirror.assert_in_step()


def test_covers_that_holds_for_nothing_listed_is_reported(mirror):
    filled(mirror, 5, DELETING + 'covers = "nmae != `null`"')
    mirror.fill(4)
    mirror.pull()
    assert "covers holds for none" in mirror.state("error")


def test_an_absorbed_id_does_not_count_as_listed(mirror):
    filled(mirror, 5, DELETING, 'version = "rev"\nreplaces = "merged"')
    mirror.things[2]["rev"] = 9
    mirror.pull()
    mirror.things[1] |= {"rev": 2, "merged": mirror.things.pop(2)["id"]}
    mirror.pull()
    mirror.assert_in_step()


def test_a_listed_record_takes_the_key_of_one_that_is_deleted(mirror, rig):
    mirror.configure(DELETING, 'version = "rev"')
    rig.edit('key = "id"', 'key = "name"')
    for things in (
        {1: {"id": 1, "name": "A", "rev": 7}},
        {},
        {9: {"id": 9, "name": "A", "rev": 1}},
    ):
        mirror.things = things
        mirror.pull()
    mirror.assert_in_step()


def test_an_id_that_moves_to_a_list_which_comes_back_empty_is_held(mirror, endpoint):
    lists = {"open": [1, 2, 3, 4], "shut": [5, 6, 7, 8]}
    endpoint.respond = lambda request: (200, {}, [{"id": id} for id in lists[request.path[-4:]]])
    mirror.configure(TWO_LISTS)
    for name in ("things", "shut"):
        mirror.pull(name)
    lists.update(open=[1, 2, 3], shut=[])
    for name in ("things", "shut"):
        mirror.pull(name)
    assert len(mirror.table()) == 8 and mirror.held() == [4]
    assert list(outcome_of(mirror.rig.config, mirror.rig.store, "shut").held) == ["things"]


def test_a_dead_letter_from_before_the_delete_brings_nothing_back(mirror, rig):
    filled(mirror, 5, DELETING, 'version = "rev"')
    rig.run({"id": 1, "name": "Al", "revision": 2})
    del mirror.things[1]
    mirror.pull()
    rig.edit('version = "rev"', 'version = "rev || revision"')
    rig.retry()
    for _ in range(2):
        rig.run()
        mirror.assert_in_step()
        rig.reprocess()
    mirror.pull()  # which follows the late event with the delete
    assert not rig.dead() and mirror.logged()[-1]["deleted"]


def test_a_thing_that_is_restored_at_its_old_version_comes_back(mirror, rig):
    filled(mirror, 3, DELETING, 'version = "rev"\ndelete_when = "gone"')
    rig.run({"id": 1, "rev": 1, "gone": True}, {"id": 2, "rev": 5, "gone": True})
    mirror.pull()
    assert list(mirror.table()) == [3]  # the list may be lagging
    rig.clock.advance(61)
    mirror.pull()
    for _ in range(2):
        assert sorted(mirror.table()) == [1, 3]
        rig.reprocess()
        rig.run()
    [held] = against_source(rig.config, rig.store, "table").held
    assert "stored as deleted" in held


def test_some_held_deletes_are_dismissed_and_the_rest_confirmed(mirror, rig):
    filled(mirror, 4)
    mirror.fill(1)
    mirror.pull()
    with pytest.raises(ForebayError, match="no delete for '1'"):
        dismiss(rig.config, rig.store, "things", ids=["1", "2"])
    assert dismiss(rig.config, rig.store, "things", ids=["2", "4"]) == 2
    mirror.pull(confirm_deletes=True)
    assert sorted(mirror.table()) == [1, 2, 4] and mirror.held() == []


@pytest.mark.parametrize("instead", [{}, {"fullName": "Ada"}])
def test_a_field_that_a_short_list_drops_or_renames_clears_nothing(mirror, rig, instead):
    filled(mirror, 4)
    mirror.things = {id: {"id": id, **instead} for id in mirror.things}
    mirror.pull()
    assert set(mirror.table().values()) == {"n1", "n2", "n3", "n4"} and len(rig.dead()) == 4


def test_a_thing_that_moves_behind_a_cursor_is_not_deleted(mirror, endpoint):
    def respond(request):
        before = int(query(request).get("before", 99))
        newest_first = sorted(mirror.things.values(), key=lambda one: -one["rev"])
        page = [one for one in newest_first if one["rev"] < before][:5]
        if edits and before == 99:
            mirror.things[edits.pop()] = {"id": 2, "name": "edited", "rev": 20}
        return 200, {}, page

    edits, endpoint.respond = [], respond
    mirror.configure('url = "x"\ndeletes = true\nnext = { token = "[-1].rev", query = "before" }')
    mirror.things = {id: {"id": id, "name": "a", "rev": id} for id in range(1, 9)}
    mirror.pull()
    edits.append(2)
    mirror.pull()
    mirror.assert_in_step()
    assert not any(line.get("deleted") for line in mirror.logged())


@pytest.mark.parametrize("status", [403, 503])
def test_a_second_pass_that_failed_long_ago_is_no_evidence(mirror, rig, endpoint, status):
    filled(mirror, 12)
    third = mirror.things.pop(3)
    mirror.puller.run()
    mirror.settle()
    endpoint.respond = lambda request: status if query(request) else mirror.listing(request)
    with pytest.raises(ForebayError):
        mirror.puller.run()
    endpoint.respond, mirror.things[3] = mirror.listing, third
    rig.clock.advance(3600 if status == 503 else 0)
    mirror.pull()
    mirror.assert_in_step()


def test_a_second_pass_fetches_only_what_is_new(mirror, endpoint):
    def respond(request):
        if request.path == "/v1/things":
            mirror.things[3]["name"] += " and edited"
        return (200, {}, {}) if "things/" in request.path else mirror.listing(request)

    endpoint.respond = respond
    filled(mirror, 9, DELETING, 'fetch = { api = "hr", url = "things/${id}" }')
    del mirror.things[5]
    endpoint.requests.clear()
    mirror.pull()
    mirror.assert_in_step()
    fetched = [int(one.path[-1]) for one in endpoint.requests if "things/" in one.path]
    assert sorted(fetched) == [1, 2, 3, 3, 4, 6, 7, 8, 9]


def test_a_merge_that_was_undone_is_no_sign_of_a_lower_version(mirror, rig):
    mirror.configure(processor='version = "rev"\nreplaces = "old"')
    mirror.things = {1: {"id": 1, "name": "a", "rev": 1, "old": 2}}
    mirror.pull()
    mirror.things[2] = {"id": 2, "name": "b", "rev": 2}
    for _ in range(2):
        mirror.pull()
        rig.clock.advance(61)
    mirror.assert_in_step()
    assert against_source(rig.config, rig.store, "table").held == []


def test_a_pull_after_a_restore_mends_what_changed_and_changed_back(mirror, rig, endpoint):
    def respond(request):
        if request.method != "PUT":
            return mirror.listing(request)
        service[request.json["id"]] = request.json["name"]
        return 200

    service, endpoint.respond = {}, respond
    mirror.configure()
    put = f'[destinations.put]\ntype = "http"\nurl = "{endpoint.url}"\nmethod = "PUT"\n'
    rig.configure(rig.text.replace('"log"]', '"log", "put"]') + put)
    mirror.fill(2)
    mirror.pull()
    service[1] = "after the backup"
    with closing(sqlite3.connect(rig.folder / "mirror.db")) as table, table:
        table.execute("UPDATE things SET name = 'after the backup' WHERE id = 1")
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    for name in rig.config.plan.destinations:
        set_paused(rig.store, name, False)
    mirror.pull()
    mirror.assert_in_step()
    assert service == mirror.table() and len(mirror.logged()) == 2
    service.clear()
    mirror.pull()
    assert service == {}


@pytest.mark.parametrize("reads", [1, 3])
def test_retracting_takes_the_rows_that_later_reads_found_unchanged(mirror, rig, reads):
    filled(mirror, 3)
    for _ in range(reads - 1):
        mirror.pull()
    mirror.configure(processor='when = "id > `1`"')
    rig.reprocess(retract=True)
    rig.run()
    assert sorted(mirror.table()) == [2, 3]


@pytest.mark.parametrize("pruned", [False, True])
def test_a_webhook_from_before_the_read_brings_nothing_back(mirror, rig, pruned):
    def stamp(id, name):
        rig.clock.advance(100)
        mirror.things[id] = {"id": id, "name": name, "at": instant(rig.clock())}
        return mirror.things[id]

    mirror.configure(processor='version = "at"')
    for id in range(1, 5):
        stamp(id, "first")
    mirror.pull()
    if pruned:
        rig.prune()
    delayed = stamp(2, "edited")
    del mirror.things[2]
    rig.clock.advance(100)
    mirror.pull()
    rig.run(delayed)
    mirror.assert_in_step()
    for reset in (False, True):
        rig.reprocess(selection=Selection(ids=("2",) * reset), reset_versions=reset)
        rig.run()
        mirror.assert_in_step()
    rig.run(stamp(2, "made again"))
    rig.reprocess()
    rig.run()
    mirror.assert_in_step()


@pytest.mark.parametrize("version", ["", 'version = "rev"'])
@pytest.mark.parametrize(("survivor", "former"), [(1, 2), (2, 1), (1, 12), (12, 1)])
def test_an_id_that_is_listed_and_also_replaced_is_held(mirror, rig, version, survivor, former):
    filled(mirror, 12, DELETING, f'replaces = "old"\nbatch = 1\n{version}')
    mirror.things[survivor] |= {"rev": 2, "old": former}
    mirror.pull()
    mirror.pull()
    sent = len(mirror.logged())
    mirror.pull()
    [held] = against_source(rig.config, rig.store, "table").held
    assert "says were merged" in held and len(mirror.logged()) == sent
    assert [one["record"] for one in rig.dead()] == [str(former)] and former not in mirror.table()

    del mirror.things[survivor]["old"]
    mirror.things[survivor]["rev"] = mirror.things[former]["rev"] = 3
    mirror.pull()
    mirror.pull()
    mirror.assert_in_step()
    assert rig.dead() == []


def test_a_merge_that_the_list_has_undone_is_reported_and_overwritten(mirror, rig):
    filled(mirror, 4, DELETING, 'replaces = "old"\nversion = "rev"')
    mirror.things[1] |= {"rev": 2, "old": 2}
    mirror.pull()
    del mirror.things[1]["old"]
    mirror.pull()
    assert "--overwrite" in against_source(rig.config, rig.store, "table").held[0]
    mirror.pull(overwrite=True)
    mirror.assert_in_step()


def test_an_optional_field_that_a_whole_list_drops_clears_nothing(mirror, rig, endpoint):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())})
    mirror.configure(ONE_PAGE)
    mirror.things = {id: {"id": id} if id % 9 else {"id": id, "name": "a"} for id in range(1, 109)}
    mirror.pull()
    mirror.things = {id: {"id": id} for id in mirror.things}
    mirror.pull()
    assert list(mirror.table().values()).count("a") == len(rig.dead()) == 12


def test_accepted_drift_lets_no_whole_list_drop_its_field(mirror, rig, endpoint):
    endpoint.respond = lambda request: (200, {}, {"data": list(mirror.things.values())})
    filled(mirror, 61, ONE_PAGE)
    del mirror.things[61]["name"]
    mirror.pull()
    drift.accept(rig.config, rig.store)
    rig.retry()
    mirror.things = {id: {"id": id} for id in mirror.things}
    mirror.pull()
    assert mirror.table()[1] == "n1" and len(rig.dead()) == 60


@pytest.mark.parametrize("how", ["late", "dead"])
def test_a_thing_that_has_only_left_what_covers_selects_keeps_its_row(mirror, rig, how):
    mirror.configure(DELETING + """covers = "name != 'shut'" """, 'version = "at"')
    at = instant(rig.clock())
    mirror.things = {id: {"id": id, "name": "open", "at": at} for id in range(1, 5)}
    mirror.pull()
    rig.clock.advance(100)
    del mirror.things[2]
    shut = {"id": 2, "at": instant(rig.clock())}
    if how == "dead":
        rig.run(shut | {"title": "shut"})
    rig.clock.advance(100)
    mirror.pull()
    if how == "dead":
        rig.edit('name = "name"', 'name = "title || name"')
        rig.retry()
    rig.run(*[shut | {"name": "shut"}] * (how == "late"))
    mirror.pull()
    assert mirror.table()[2] == "shut"


def test_verify_tells_of_rows_that_only_a_removed_processor_has(mirror, rig):
    mirror.configure()
    mirror.fill(3)
    mirror.pull()
    del mirror.things[1]
    rig.edit("processors.things", "processors.stuff")
    mirror.pull()
    remarks = against_source(rig.config, rig.store, "table").remarks
    assert "things has left the config, and was the last to write 1 row" in remarks[0]
