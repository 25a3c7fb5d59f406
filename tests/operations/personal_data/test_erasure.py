"""What is erased stays erased, and takes nobody else's history with it."""

import sqlite3
from contextlib import closing

import pytest

from capture.spool import Spool
from capture.tables import rejections, store_captures
from forebay.clock import Ids
from forebay.errors import ForebayError
from operations.maintenance.audit import audit
from operations.services import maintenance
from operations.services.against_source import against_source
from operations.services.store.renames import rename
from processors import dead_letters
from tests.operations.test_forgetting import everything
from tests.processors.projects import sent, to_http, to_table, warehouse
from tests.processors.pulls.conftest import AS_STRIPE, DELETING, STRIPE, mirror

__all__ = ["mirror"]

ANN = {"id": 1, "name": "Annabel", "v": 5}
DAY = 86400


def tidy(rig):
    while maintenance.prune(rig.config, rig.store):
        pass
    assert audit(rig.store)["faults"] == []


def bodies(rig):
    ids = [id for (id,) in rig.sql("SELECT id FROM forebay_captures")]
    return repr([rig.trace(id) for id in ids]) + everything(rig) + repr(rig.records())


@pytest.mark.parametrize("keys", ["", 'version = "v"', 'dedupe = "v"', 'map = { name = "name" }'])
@pytest.mark.parametrize("by_capture", [False, True])
def test_a_retry_of_the_same_event_brings_nothing_back(rig, endpoint, keys, by_capture):
    rig.configure(to_http(endpoint, keys))
    [capture] = rig.run(ANN)
    rig.forget(capture) if by_capture else rig.forget("1", processor="people")
    rig.clock.advance(5)
    rig.run([ANN, {"id": 2, "name": "Bob", "v": 1}])
    rig.reprocess()
    rig.deliver()
    tidy(rig)
    assert sent(endpoint, "name") == ["Annabel", "Bob"] and "Annabel" not in bodies(rig)
    rig.run({"id": 1, "name": "Ann", "v": 6})
    assert sent(endpoint, "name")[2:] == ["Ann"]


@pytest.mark.parametrize("keys", ['when = "staff"', 'schema = "staff.json"'])
def test_a_record_that_gave_no_output_is_known_again_by_its_version(rig, endpoint, keys):
    (rig.folder / "staff.json").write_text('{"required": ["staff"]}')
    rig.configure(to_http(endpoint, f'version = "v"\n{keys}'))
    rig.run(ANN | {"event": "updated"})
    rig.forget("1", processor="people")
    rig.clock.advance(5)
    rig.run(ANN)
    tidy(rig)
    assert "Annabel" not in bodies(rig) and rig.dead() == []


def test_an_older_event_brings_nothing_back_even_beside_a_newer_record(rig, endpoint):
    rig.configure(to_http(endpoint, 'version = "v"\npartial = true'))
    rig.run(ANN)
    rig.prune()
    rig.forget("1", processor="people")
    for event in ({"id": 1, "v": 6}, ANN | {"v": 4}, ANN):
        rig.clock.advance(5)
        rig.run(event)
    tidy(rig)
    assert sent(endpoint, "v") == [5, 6] and "Annabel" not in bodies(rig)


@pytest.mark.parametrize(
    "config", [(DELETING,), (DELETING + AS_STRIPE, 'records = "data.object"', STRIPE)]
)
def test_an_item_leaves_its_pages_and_the_others_keep_their_history(mirror, rig, config):
    mirror.configure(*config)
    mirror.fill(5)
    mirror.things[2]["name"] = "Annabel"
    for thing in mirror.things.values():
        thing["padding"] = "so long that it is stored as its differences from the page " * 20
    rig.edit('name = "name" }', 'name = "name", padding = "padding" }')
    mirror.pull()
    mirror.pull()
    erasure = rig.forget("2", processor="things")
    assert (erasure.captures, erasure.items, erasure.bystanders) == (0, 2, 0)
    assert audit(rig.store)["faults"] == [] and "Annabel" not in bodies(rig)
    records = rig.trace(mirror.pages()[0])["processors"]["things"]["records"]
    assert [one["deliveries"][1]["payload"]["name"] for one in records] == ["n1", "n3", "n4", "n5"]

    mirror.pull()
    tidy(rig)
    assert "Annabel" not in bodies(rig) and len(mirror.logged()) == 5
    rig.edit('name = "name"', 'name = "upper(name)"')
    rig.reprocess(retract=True)
    rig.deliver()
    assert mirror.table() == {1: "N1", 2: "Annabel", 3: "N3", 4: "N4", 5: "N5"}
    assert audit(rig.store)["faults"] == []

    mirror.things[2]["name"] = "Ann"
    mirror.pull()
    assert mirror.table()[2] == "ANN"


JOBS = """
[processors.jobs]
source = "hr"
records = "jobs"
id = "code"
to = "log"
"""


@pytest.mark.parametrize("edit", ["none", "removed", "retired", "renamed", "other records"])
@pytest.mark.parametrize("first", ["things", "jobs"])
def test_a_page_loses_only_the_item_whatever_became_of_its_other_processor(
    mirror, rig, edit, first
):
    mirror.configure()
    rig.edit("[destinations.table]", JOBS + "[destinations.table]")
    mirror.fill(4)
    for id, name in enumerate(["Annabel", "Bo", "Cy", "Dorothy"], 1):
        held = [{"code": f"J{id}{n}", "of": name} for n in range([3, 0, 1, 2][id - 1])]
        mirror.things[id] |= {"name": name, "jobs": held}
    mirror.pull()
    mirror.pull()
    order = [("things", "4"), ("jobs", "J40"), ("jobs", "J41")]
    rig.forget("1", processor="things")
    rig.forget("J10", "J11", "J12", processor="jobs")
    if edit == "other records":
        rig.edit('records = "jobs"', 'records = "jobs[:1]"')
        maintenance.carry_over(rig.config, rig.store, [], "jobs")
    elif edit == "renamed":
        rename(rig.config, rig.store, "processor", "jobs", "posts")
        rig.edit("processors.jobs", "processors.posts")
    elif edit != "none":
        rig.edit(JOBS, "")
    if edit == "retired":
        maintenance.retire(rig.config, rig.store, "jobs")

    for name, id in order if first == "things" else reversed(order):
        name = "posts" if (edit, name) == ("renamed", "jobs") else name
        assert rig.forget(id, processor=name).captures == 0
    assert audit(rig.store)["faults"] == []
    assert "Annabel" not in bodies(rig) and "Dorothy" not in bodies(rig)
    traced = rig.trace(mirror.pages()[0])["processors"]
    kept = {
        one["id"]: one["deliveries"][0]["payload"]
        for processor in traced.values()
        for one in processor["records"]
    }
    assert sorted(kept) == ["2", "3", "J30"] and kept["J30"]["of"] == "Cy"


@pytest.fixture
def teams(mirror, rig):
    mirror.configure(processor='records = "members"')
    names = {1: ["Annabel", "Bo", "Cy"], 2: ["Dee", "Ed"], 3: ["Flo"]}
    for id, some in names.items():
        mirror.things[id] = {"id": id, "members": [{"id": one[0], "name": one} for one in some]}
    return mirror


@pytest.mark.parametrize("pulls", [1, 2])
@pytest.mark.parametrize("selector", ["members", "members[*]"])
def test_a_retraction_leaves_the_others_of_an_erased_item(teams, rig, selector, pulls):
    for _ in range(pulls):
        teams.pull()
    rig.forget("A", processor="things", delete=True)
    rig.run()
    if selector != "members":
        rig.edit('"members"', f'"{selector}"')
        maintenance.carry_over(rig.config, rig.store, [], "things")
    rig.reprocess(retract=True)
    rig.run()
    assert sorted(teams.table()) == sorted(rig.records()) == [*"BCDEF"]
    rig.edit('table = "things"', 'table = "copy"')
    rig.reprocess()
    rig.run()
    with closing(sqlite3.connect(rig.folder / "mirror.db")) as database:
        assert database.execute("SELECT count(*) FROM copy").fetchall() == [(5,)]
    assert audit(rig.store)["faults"] == []


@pytest.mark.parametrize("is_item_gone", [False, True])
def test_a_record_that_a_page_no_longer_gives_takes_only_its_item(teams, rig, is_item_gone):
    teams.pull()
    rig.edit('"members"', '"members[:1]"')
    rig.reprocess()
    rig.run()
    for id in "AB"[not is_item_gone :]:
        assert rig.forget(id, processor="things").captures == 0
    assert '"Bo"' not in bodies(rig) and "'Bo'" not in bodies(rig)
    assert audit(rig.store)["faults"] == []
    traced = rig.trace(teams.pages()[0])["processors"]["things"]["records"]
    sent = {one["id"]: len(one["deliveries"]) for one in traced}
    assert sent["D"] >= 2 and sent["F"] >= 2 and "Ed" in bodies(rig)


@pytest.mark.parametrize("reprocessed", [False, True])
def test_copies_that_had_no_delivery_are_found_after_an_edit_of_records(teams, rig, reprocessed):
    rig.edit('records = "members"', 'records = "members"\ndedupe = "name"')
    teams.pull()
    teams.pull()
    rig.run(teams.things[1], teams.things[1])
    rig.edit('"members"', '"members[:1]"')
    if reprocessed:
        rig.reprocess()
        rig.run()
    done = maintenance.forget(
        rig.config, rig.store, ["B"], maintenance.Choices(), processor="things"
    )
    assert (done.erasure.captures, done.erasure.items, done.kin) == (2, 2, [])
    assert '"Bo"' not in bodies(rig) and audit(rig.store)["faults"] == []


def test_a_retraction_takes_a_record_whose_position_an_erased_item_has_now(teams, rig):
    teams.pull()
    rig.edit('"members"', '"members[:1]"')
    rig.reprocess()
    rig.forget("D", processor="things", delete=True, force=True)
    rig.run()
    rig.reprocess(retract=True)
    rig.run()
    assert sorted(teams.table()) == sorted(rig.records()) == ["A", "F"]


@pytest.mark.parametrize("cure", ["put back", "force"])
def test_a_page_that_cannot_lose_one_item_goes_only_with_force(mirror, rig, cure):
    mirror.configure()
    rig.edit("[destinations.table]", JOBS + "[destinations.table]")
    mirror.things = {id: {"id": id, "name": "A", "jobs": [{"code": f"J{id}"}]} for id in (1, 2)}
    mirror.pull()
    rig.sql("UPDATE forebay_jobs SET readings = NULL")  # as release 0.2 has left them
    with_jobs = rig.text
    rig.edit(JOBS, "")
    with pytest.raises(ForebayError, match="cannot lose just one item"):
        rig.forget("1", processor="things")
    if cure == "put back":
        rig.configure(with_jobs)
    erasure = rig.forget("1", processor="things", force=cure == "force")
    assert (erasure.captures, erasure.items) == ((1, 0) if cure == "force" else (0, 1))


def test_a_removed_processor_says_which_id_it_lacks(mirror, rig):
    mirror.configure()
    mirror.fill(1)
    mirror.pull()
    rig.edit("processors.things", "processors.others")
    with pytest.raises(ForebayError, match="things has no record '7'"):
        rig.forget("1", "7", processor="things")


def test_a_blocked_item_leaves_a_page_that_a_removed_processor_has_run(mirror, rig):
    mirror.configure()
    rig.edit("[destinations.table]", JOBS + "[destinations.table]")
    rig.forget("1", processor="things", block=True)
    mirror.things = {1: ANN | {"jobs": []}, 2: {"id": 2, "name": "Bo", "jobs": [{"code": "J"}]}}
    mirror.pull()
    rig.edit(JOBS, "")
    tidy(rig)
    assert "Annabel" not in bodies(rig)
    [record] = rig.trace(mirror.pages()[0])["processors"]["things"]["records"]
    assert record["id"] == "2"


def test_a_pages_other_replies_and_dead_letters_stay(mirror, rig, endpoint):
    def respond(request):
        if "things/" not in request.path:
            return mirror.listing(request)
        return 400 if request.path.endswith("/3") else (200, {}, {"born": request.path})

    endpoint.respond = respond
    mirror.configure(DELETING, 'fetch = { api = "hr", url = "things/${id}" }')
    mirror.fill(3)
    mirror.pull()
    rig.forget("1", processor="things")
    assert rig.sql("SELECT position FROM forebay_replies") == [(1,)] and len(rig.dead()) == 1
    endpoint.respond = lambda request: (200, {}, {})
    rig.retry()
    rig.run()
    assert sorted(rig.records()) == ["2", "3"]


def test_it_names_where_a_record_went_after_its_captures_are_pruned(mirror, rig):
    mirror.configure()
    mirror.fill(3)
    mirror.pull()
    rig.prune()
    assert rig.forget("1", processor="things").delivered == {"table": 1, "log": 1}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("id", ["", 'id = "event"'])
def test_a_row_is_erased_by_its_key(rig, pruned, id):
    rig.configure(to_table().replace('id = "id"\ndelete_when = "gone"', id))
    events = [ANN | {"event": "a", "name": "Annabel Old"}, ANN | {"event": "b"}]
    rig.run(*events, {"id": 2, "name": "Bob", "event": "c"})
    if pruned:
        rig.prune()
    rig.forget("1", destination="warehouse", delete=True)
    rig.run()
    assert warehouse(rig) == [(2, "Bob")]
    rig.clock.advance(5)
    rig.run(events[1])
    tidy(rig)
    assert warehouse(rig) == [(2, "Bob")]
    assert "Annabel" not in bodies(rig)
    with pytest.raises(ForebayError, match="no row with the key '3'"):
        rig.forget("3", destination="warehouse")


@pytest.mark.parametrize("id", ["", 'id = "event"'])
@pytest.mark.parametrize("base", [0, 1_800_000_000])
def test_an_older_event_for_a_row_erased_by_its_key_is_erased_too(rig, id, base):
    rig.configure(to_table('version = "v"').replace('id = "id"\ndelete_when = "gone"', id))
    rig.run(ANN | {"event": "b", "v": base + 5})
    rig.forget("1", destination="warehouse", delete=True)
    rig.clock.advance(5)
    rig.run(ANN | {"event": "a", "v": base + 4}, {"id": 2, "name": "Bob", "event": "c", "v": 1})
    letters = [letter["id"] for letter in rig.dead()]
    assert len(letters) == bool(id and not base)  # by a counter, another id may be another person
    dead_letters.discard(rig.store, letters)
    tidy(rig)
    assert warehouse(rig) == [(2, "Bob")] and "Annabel" not in bodies(rig)
    rig.run({"id": 1, "name": "Ann", "event": "d", "v": base + 6})
    assert warehouse(rig) == [(1, "Ann"), (2, "Bob")]


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("version", ["", 'version = "v"'])
@pytest.mark.parametrize("id", ["", 'id = "event"'])
def test_a_row_is_unblocked_by_its_key(rig, id, version, pruned):
    rig.configure(to_table(version).replace('id = "id"\ndelete_when = "gone"', id))
    events = ANN | {"event": "a"}, {"id": 2, "name": "Bob", "v": 1, "event": "b"}
    rig.run(*events)
    if pruned:
        rig.prune()
    rig.forget("1", "2", destination="warehouse")
    warehouse(rig, "DELETE FROM people")
    maintenance.unblock(rig.config, rig.store, ["1"], "people")
    rig.clock.advance(5)
    rig.run(*events)
    assert warehouse(rig) == [(1, "Annabel")]


def test_it_names_the_tables_where_other_records_wrote_the_same_row(rig):
    staff = '[processors.staff]\nsource = "staff"\nto = "warehouse"\n'
    rig.configure(f'{to_table()}{staff}[sources.staff]\ntype = "open"')
    rig.capture({"id": 1, "room": "Annabel's"}, source="staff")
    rig.run(ANN, {"id": 2, "name": "Bob"})
    assert rig.forget("2", processor="people").shared == set()
    assert rig.forget("1", processor="people").shared == {"warehouse"}
    assert rig.forget("1", destination="warehouse").shared == set()
    assert "Annabel" not in bodies(rig)


@pytest.mark.parametrize(("id", "left"), [("", {"copy"}), ('id = "id"', set())])
def test_it_names_the_other_tables_that_get_no_delete(rig, id, left):
    copy = '[destinations.copy]\ntype = "sql"\nurl = "sqlite:///warehouse.db"\nkey = "id"\n'
    config = to_table().replace('id = "id"\ndelete_when = "gone"', id)
    rig.configure(
        config.replace('["warehouse"]', '["warehouse", "copy"]') + copy + 'table = "copy"'
    )
    rig.run(ANN)
    assert rig.forget("1", destination="warehouse", delete=True).not_followed == left
    rig.run()
    assert len(warehouse(rig, "SELECT * FROM copy")) == len(left) and warehouse(rig) == []


def test_delete_goes_wherever_the_id_has_been(mirror, rig):
    mirror.configure()
    mirror.fill(3)
    mirror.pull()
    rig.prune()
    rig.forget("2", processor="things", delete=True)
    rig.run()
    mirror.pull()
    assert sorted(mirror.table()) == [1, 3] and mirror.logged()[3:] == [
        {"id": "2", "deleted": True}
    ]


def test_a_blocked_id_is_erased_as_it_comes_until_it_is_unblocked(rig, endpoint):
    rig.configure(to_http(endpoint, 'version = "v"\nwhen = "!hidden"'))
    rig.forget("ann@example.org", processor="people", block=True)
    ann = ANN | {"id": "ann@example.org"}
    rig.run(ann, ann | {"hidden": True}, ann | {"v": "unreadable"}, {"id": 2, "v": 1})
    tidy(rig)
    assert (sent(endpoint, "id"), rig.dead()) == ([2], [])
    assert "Annabel" not in bodies(rig) and "ann@" not in bodies(rig)
    maintenance.unblock(rig.config, rig.store, ["ann@example.org"], "people")
    rig.run(ann)
    assert sent(endpoint, "id") == [2, "ann@example.org"]


def test_keep_bounds_the_state_of_a_feed_with_an_id_for_each_event(rig, endpoint):
    crm = f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"'
    rig.configure(to_table('keep = "40d"').replace('["warehouse"]', '["warehouse", "crm"]') + crm)
    endpoint.respond = lambda request: 400 if request.json["id"] == 3 else 200
    rig.run(*({"id": id, "name": "a"} for id in (1, 2, 3, 4)), {"id": 4, "gone": True})
    rig.clock.advance(30 * DAY)
    rig.run({"id": 2, "name": "b"})
    rig.clock.advance(11 * DAY)
    tidy(rig)
    for table, column in (("records", "id"), ("layers", "key"), ("marks", "key")):
        left = rig.sql(f"SELECT DISTINCT {column} FROM forebay_{table} ORDER BY 1")
        assert [id[-1] for (id,) in left] == ["2", "3"]  # which is recent, and has a dead letter
    assert warehouse(rig) == [(1, "a"), (2, "b"), (3, "a")]


@pytest.mark.parametrize("by_capture", [False, True])
@pytest.mark.parametrize("fetch", [False, True])
def test_what_was_a_dead_letter_stays_erased_once_its_cause_is_mended(
    rig, endpoint, fetch, by_capture
):
    keys = 'version = "v"\nmap = { name = "name", n = "add(n, `1`)" }\n'
    keys += 'fetch = { api = "p", url = "x/${f}", when = "f" }' if fetch else ""
    rig.configure(to_http(endpoint, keys) + f'[apis.p]\nbase_url = "{endpoint.url}"')
    newest = ANN | {"n": "many"}
    _, dead = rig.run(ANN | {"v": 1, "n": 0}, newest)
    assert len(rig.dead()) == 1
    rig.forget(dead) if by_capture else rig.forget("1", processor="people")
    rig.edit("add(n, `1`)", "n")
    rig.run(newest, *[] if by_capture else [ANN | {"v": 3, "n": 3}])
    rig.run(ANN | {"v": 6, "n": 6})
    assert (sent(endpoint, "n"), rig.dead()) == ([1, 6], [])


def test_it_lists_the_rejected_and_unreadable_requests_that_mention_the_id(rig):
    def reject(body, url="/hooks/hr"):
        row = {"id": ids.new(rig.clock()), "received_at": rig.clock(), "source": "hr", "size": 1}
        row |= {"method": "POST", "url": url, "client": "", "headers": "{}", "body": body}
        with rig.store.write() as transaction:
            transaction.insert(rejections, [row | {"reason": "no secret matches"}])
        return row["id"]

    def mentions(dry_run):
        choices = maintenance.Choices(dry_run=dry_run)
        by = {"processor": "people"}
        return maintenance.forget(rig.config, rig.store, ["ü 17"], choices, **by).mentions

    ids = Ids()
    rig.configure(to_table())
    _, cut, _ = rig.run(ANN | {"id": "ü 17"}, '{"id": "ü 17", "na'.encode(), b'{"id": "u 170')
    rejected = [reject(b'{"id": "\\u00fc 17"}'), reject(None, "/hooks/hr?id=%C3%BC+17")]
    reject('{"id": "ü 170"}'.encode())
    assert mentions(True) == mentions(False) == sorted([cut, *rejected])
    rig.forget(cut, *rejected)
    assert mentions(True) == []


def repeat_after_a_newer_record(rig, by_capture):
    [capture] = rig.run(ANN)
    rig.forget(capture) if by_capture else rig.forget("1", processor="people")
    for event in ({"id": 1, "name": "Ann", "v": 6}, ANN):
        rig.clock.advance(5)
        rig.run(event)
    tidy(rig)


def decide(rig, id, *, is_news, processor="people"):
    [letter] = rig.dead()
    if is_news:
        maintenance.unblock(rig.config, rig.store, [id], processor)
        rig.retry()
    else:
        dead_letters.discard(rig.store, [letter["id"]])
    rig.run()
    tidy(rig)
    assert rig.dead() == [] and ("Annabel" in bodies(rig)) == is_news
    assert bool(rig.sql(f"SELECT id FROM forebay_captures WHERE id = '{letter['capture']}'")) == (
        is_news or processor == "things"
    )


@pytest.mark.parametrize("keys", ['version = "v"', 'dedupe = "v"'])
@pytest.mark.parametrize("by_capture", [False, True])
def test_a_retry_stays_erased_after_a_newer_record(rig, endpoint, keys, by_capture):
    rig.configure(to_http(endpoint, keys))
    repeat_after_a_newer_record(rig, by_capture)
    assert sent(endpoint, "name") == ["Annabel", "Ann"] and "Annabel" not in bodies(rig)


@pytest.mark.parametrize("is_news", [False, True])
@pytest.mark.parametrize("fetch", [False, True])
@pytest.mark.parametrize("by_capture", [False, True])
def test_a_retry_that_may_be_a_change_back_waits_for_a_person(
    rig, endpoint, by_capture, fetch, is_news
):
    keys = 'fetch = { api = "p", url = "x/${id}" }\n' * fetch
    rig.configure(to_table(keys) + f'[apis.p]\nbase_url = "{endpoint.url}"')
    endpoint.respond = lambda request: (200, {}, {})
    repeat_after_a_newer_record(rig, by_capture)
    assert warehouse(rig) == [(1, "Ann")] and "same as an event" in rig.dead()[0]["error"]
    assert against_source(rig.config, rig.store, "warehouse").held
    decide(rig, "1", is_news=is_news)
    assert warehouse(rig) == [(1, "Annabel" if is_news else "Ann")]


def test_the_same_event_with_another_reply_waits_for_a_person(rig, endpoint):
    keys = 'fetch = { api = "p", url = "x/${id}" }\nmap = { id = "id", name = "fetched().name" }'
    rig.configure(to_table(keys) + f'[apis.p]\nbase_url = "{endpoint.url}"')
    endpoint.respond = lambda request: (200, {}, {"name": name})
    name = "Ann"
    rig.run({"id": 1})
    rig.forget("1", processor="people", delete=True)
    for name in ("Ann", "Annabel"):
        rig.clock.advance(5)
        rig.run({"id": 1})
        tidy(rig)
        assert warehouse(rig) == [] and len(rig.dead()) == (name == "Annabel")
    assert "Annabel" not in bodies(rig)
    decide(rig, "1", is_news=True)


@pytest.mark.parametrize("by", ["list", "fetch"])
def test_a_list_or_a_fetch_shows_a_change_back_after_an_erasure(mirror, rig, endpoint, by):
    def respond(request):
        return (200, {}, mirror.things[1]) if "things/" in request.path else mirror.listing(request)

    def rename(name, by):
        mirror.things[1] = {"id": 1, "name": name}
        rig.clock.advance(5)
        mirror.pull() if by == "list" else rig.run({"id": 1})
        assert mirror.table() == {1: name}

    fetch = 'fetch = { api = "hr", url = "things/${id}" }' if by == "fetch" else ""
    mirror.configure(processor=fetch)
    rig.edit('name = "name"', 'name = "fetched().name"' if fetch else 'name = "name"')
    endpoint.respond = respond
    rename("Annabel", by)
    rig.forget("1", processor="things")
    rename("Ann", "list")
    rename("Annabel", by)


@pytest.mark.parametrize("id", ['id = "id"', ""])
def test_an_older_event_does_not_fill_in_for_a_forgotten_capture(rig, id):
    rig.configure(to_table('version = "v"').replace('id = "id"\ndelete_when = "gone"', id))
    [capture] = rig.run(ANN)
    rig.forget(capture)
    warehouse(rig, "UPDATE people SET name = NULL")
    rig.run(ANN | {"v": 4, "name": "Older"})
    assert warehouse(rig) == [(1, None)]


def test_a_forgotten_dead_letter_without_an_id_stays_erased(rig):
    rig.configure(to_table())
    [capture] = rig.run({"name": "Annabel"})
    rig.forget(capture)
    rig.run({"name": "Annabel"}, {"name": "Bob"})
    tidy(rig)
    assert "Annabel" not in bodies(rig) and len(rig.dead()) == 1


def test_a_pruned_rows_records_are_found_through_its_tables_map(rig):
    columns = """map = { id = "account", name = "name", via = "header('x-via')" }"""
    config = to_table(destination=columns).replace('id = "id"\ndelete_when = "gone"', 'id = "n"')
    rig.configure(config)
    anns = [{"n": n, "id": 5, "account": 1, "name": "Annabel"} for n in (1, 2)]
    rig.run(*anns, {"n": 3, "id": 1, "account": 2, "name": "Bob"})
    rig.prune()
    rig.forget("1", destination="warehouse")
    assert list(rig.records()) == ["3"]
    rig.edit('id = "account"', """id = "header('x-account') || account" """)
    by_key = (rig.config, rig.store, ["2"], maintenance.Choices(dry_run=True))
    assert not maintenance.forget(*by_key, destination="warehouse").searched


@pytest.mark.parametrize("by", [{"processor": "people"}, {"destination": "warehouse"}])
def test_what_was_spooled_before_an_erasure_is_erased_on_arrival(rig, by):
    rig.configure(to_table('version = "v"'))
    rig.run(ANN)
    spooled = rig.make(ANN | {"v": 6})
    rig.clock.advance(5)
    rig.forget("1", **by, delete=True)
    store_captures(rig.store, [spooled])
    rig.run()
    if "processor" in by:
        rig.run(ANN | {"v": 6})
    tidy(rig)
    assert warehouse(rig) == [] and "Annabel" not in bodies(rig)


def test_a_spool_that_has_drained_holds_no_bytes(rig, tmp_path):
    rig.configure(to_table())
    with closing(Spool(tmp_path / "spool" / "spool.db", 2**24)) as spool:
        spool.add(batch := [rig.make(ANN | {"v": v}) for v in range(200)])
        for some in (batch[:150], batch[150:]):
            assert any(b"Annabel" in file.read_bytes() for file in spool.file.parent.iterdir())
            spool.remove(some)
        assert not any(b"Annabel" in file.read_bytes() for file in spool.file.parent.iterdir())


def test_a_retry_of_an_erased_delete_leaves_a_newer_record(rig):
    rig.configure(to_table('dedupe = "event"'))
    rig.run(ANN | {"event": 1}, delete := {"id": 1, "gone": True, "event": 2})
    rig.forget("1", processor="people")
    rig.clock.advance(5)
    rig.run({"id": 1, "name": "Ann", "event": 3})
    rig.run(delete)
    assert warehouse(rig) == [(1, "Ann")]


@pytest.mark.parametrize("keys", ["", 'dedupe = "event"'])
@pytest.mark.parametrize("block_first", [False, True])
def test_a_replay_is_known_though_its_request_went_with_somebody_else(rig, keys, block_first):
    def replay():
        rig.clock.advance(5)
        rig.run([{"id": 2, "name": "Bob", "event": 1}, ANN | {"event": 2}], newer)
        tidy(rig)

    rig.configure(to_table(keys))
    newer = {"id": 1, "name": "Ann", "event": 3}
    if not block_first:
        replay()
    rig.forget("2", processor="people", block=True, delete=True)
    replay()
    replay()
    assert warehouse(rig) == [(1, "Ann")]
    rig.forget("1", processor="people", delete=True)
    replay()
    assert warehouse(rig) == [] and "Annabel" not in bodies(rig)


def test_an_earlier_output_stays_erased_in_another_envelope(rig):
    rig.configure(to_table('map = { id = "id", name = "name" }'))
    rig.run(ANN, ANN | {"name": "Ann"})
    rig.forget("1", processor="people", delete=True)
    rig.clock.advance(5)
    rig.run(ANN | {"attempt": 2})
    tidy(rig)
    assert warehouse(rig) == [] and "Annabel" not in bodies(rig)
    rig.run({"id": 1, "name": "Anna"})
    rig.run(ANN | {"attempt": 3})
    assert warehouse(rig) == [(1, "Anna")] and len(rig.dead()) == 1


def test_a_row_without_an_id_stays_erased_though_its_request_went_with_another(rig):
    rig.configure(to_table().replace('id = "id"\ndelete_when = "gone"', ""))
    rig.run(batch := [{"id": 2, "name": "Bob"}, ANN, {"id": 3, "name": "Cy"}])
    for key in ("2", "1"):
        rig.forget(key, destination="warehouse", delete=True)
    rig.clock.advance(5)
    rig.run(batch)
    tidy(rig)
    assert warehouse(rig) == [(3, "Cy")] and "Annabel" not in bodies(rig)
    maintenance.unblock(rig.config, rig.store, ["1"], "people")
    rig.run(ANN)
    assert (1, "Annabel") in warehouse(rig)


@pytest.mark.parametrize("to_a_table", [False, True])
def test_a_retry_brings_the_work_that_was_given_up_with_an_erasure(rig, endpoint, to_a_table):
    keys = 'dedupe = "event"'
    rig.configure(to_table(keys) if to_a_table else to_http(endpoint, keys))
    bob = {"id": 2, "name": "Bob", "event": 2}
    rig.capture([ANN | {"event": 1}, bob])
    rig.process()
    rig.forget("1", processor="people", force=True)
    rig.run(bob)
    assert warehouse(rig) == [(2, "Bob")] if to_a_table else sent(endpoint, "name") == ["Bob"]


@pytest.mark.parametrize("pruned", [False, True])
def test_a_row_leaves_a_record_that_had_its_key_before_another(rig, pruned):
    rig.configure(to_table(key='"mail"'))
    rig.run({"id": 1, "name": "Ann", "mail": "dean"}, {"id": 1, "name": "Ann", "mail": "ann"})
    rig.run({"id": 2, "name": "Bo", "mail": "dean"})
    if pruned:
        rig.prune()
    choices = maintenance.Choices(delete=True)
    done = maintenance.forget(rig.config, rig.store, ["dean"], choices, destination="warehouse")
    rig.run()
    assert warehouse(rig) == [(1, "Ann")] and "Bo" not in bodies(rig)
    assert done.moved == ["1"] * (not pruned)  # only her captures tell that she had the key
    rig.reprocess()
    rig.run({"id": 1, "name": "Anna", "mail": "ann"})
    assert warehouse(rig) == [(1, "Anna")]


@pytest.mark.parametrize("id", [2, 3])
def test_the_key_of_a_forgotten_row_can_pass_to_another_record(rig, id):
    rig.configure(to_table('version = "v"', '"mail"', 'on_key_change = "move"'))
    rig.run(ANN | {"mail": "dean"})
    rig.run({"id": 2, "name": "Al", "mail": "al", "v": 1})
    rig.forget("dean", destination="warehouse", delete=True)
    rig.clock.advance(5)
    rig.run({"id": id, "name": "Bo", "mail": "dean", "v": 2})
    assert len(rig.dead()) == (id == 3)
    rig.retry()
    rig.run({"id": id, "name": "Bob", "mail": "dean", "v": 3}, ANN | {"mail": "dean"})
    tidy(rig)
    assert warehouse(rig, "SELECT id, name FROM people WHERE mail = 'dean'") == [(id, "Bob")]
    assert rig.dead() == [] and "Annabel" not in bodies(rig)


def test_a_new_holder_is_let_in_without_lifting_the_last_ones_erasure(rig):
    rig.configure(to_table(key='"mail"'))
    rig.run(ann := ANN | {"mail": "dean"})
    rig.prune()
    rig.forget("dean", destination="warehouse", delete=True)
    rig.clock.advance(5)
    rig.run({"id": 2, "name": "Bo", "mail": "dean"})
    assert len(rig.dead()) == 1
    rig.retry()
    rig.run(ann)
    assert warehouse(rig) == [(2, "Bo")]


def test_unblocking_a_key_leaves_its_record_blocked(rig):
    rig.configure(to_table('version = "v"', '"mail"'))
    rig.run(ANN | {"mail": "dean"})
    rig.forget("dean", destination="warehouse", delete=True)
    rig.run()
    rig.forget("1", processor="people", block=True)
    maintenance.unblock(rig.config, rig.store, ["dean"], "people")
    rig.clock.advance(5)
    rig.run(ANN | {"mail": "dean", "v": 6})
    assert warehouse(rig) == []


@pytest.mark.parametrize("id", ["", 'id = "event"'])
def test_forgetting_a_row_lists_the_filtered_requests_with_its_key(rig, id):
    config = to_table('when = "is_staff"', '"name"')
    rig.configure(config.replace('id = "id"\ndelete_when = "gone"', id))
    _, guest, _ = rig.run(
        ANN | {"event": "a", "is_staff": True},
        ANN | {"event": "b", "is_staff": False},
        {"id": 2, "name": "Bob", "event": "c", "is_staff": False},
    )
    by_key = rig.config, rig.store, ["Annabel"], maintenance.Choices()
    assert maintenance.forget(*by_key, destination="warehouse").mentions == [guest]


@pytest.mark.parametrize("is_another", [False, True])
@pytest.mark.parametrize("version", ["", 'version = "v"'])
def test_another_ids_unprocessed_event_with_a_forgotten_key_is_held(rig, version, is_another):
    rig.configure(to_table(version, '"login"', 'on_key_change = "move"'))
    rig.run(ANN | {"login": "a", "v": 1_800_000_000})
    rig.capture({"id": 2, "name": "Bob", "login": "a", "v": 1_800_000_001})
    rig.clock.advance(5)
    rig.forget("a", destination="warehouse", delete=True)
    rig.run()
    [letter] = rig.dead()
    rig.retry() if is_another else dead_letters.discard(rig.store, [letter["id"]])
    rig.run()
    tidy(rig)
    assert (warehouse(rig), "Bob" in bodies(rig)) == ([(2, "Bob")] * is_another, is_another)


def test_a_list_with_no_version_that_has_a_forgotten_key_under_another_id_is_held(mirror, rig):
    mirror.configure()
    rig.edit('key = "id"', 'key = "name"')
    mirror.things = {1: {"id": 1, "name": "Annabel"}}
    mirror.pull()
    rig.forget("Annabel", destination="table", delete=True)
    mirror.things = {2: {"id": 2, "name": "Annabel"}}
    for _ in range(2):
        mirror.pull()
        assert (mirror.table(), len(rig.dead())) == ({}, 1)
    rig.retry()
    mirror.pull()
    assert (mirror.table(), rig.dead()) == ({2: "Annabel"}, [])


def to_both(endpoint):
    crm = f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"'
    return to_table('version = "v"').replace('["warehouse"]', '["warehouse", "crm"]') + crm


def test_delete_replaces_a_senders_delete_that_was_still_waiting(rig, endpoint):
    rig.configure(to_both(endpoint))
    rig.run(ANN)
    rig.capture({"id": 1, "v": 6, "gone": True})
    rig.process()
    rig.forget("1", processor="people", delete=True, block=True)
    rig.run()
    assert warehouse(rig) == [] and endpoint.requests[-1].json == {"id": "1", "deleted": True}


def test_it_names_a_destination_that_has_left_to_and_reaches_it_once_it_is_back(rig, endpoint):
    rig.configure(to_both(endpoint))
    rig.run(ANN)
    for old, new, unrouted in ((', "crm"]', "]", {"crm"}), ('use"]', 'use", "crm"]', set())):
        rig.edit(old, new)
        assert rig.forget("1", processor="people", delete=True).unrouted == unrouted
        rig.run()
        assert len(endpoint.requests) == 2 - len(unrouted)


def test_it_names_a_destination_where_an_attempt_seemed_to_fail(rig, endpoint):
    endpoint.respond = lambda request: 504
    rig.configure(to_both(endpoint))
    rig.run(ANN)
    assert rig.forget("1", processor="people").unsure == {"crm"}


@pytest.mark.parametrize(("choice", "shared"), [("move", set()), ("keep", {"warehouse"})])
def test_a_key_that_has_passed_on_is_shared_only_if_values_are_left_in_it(rig, choice, shared):
    rig.configure(to_table("partial = true", '"login"', f'on_key_change = "{choice}"'))
    for event in (ANN | {"login": "x"}, {"id": 1, "login": "y"}, {"id": 2, "login": "x"}):
        rig.run(event)
    assert rig.forget("1", processor="people").shared == shared


@pytest.mark.parametrize("status", [200, 400, 500])
def test_the_answer_to_an_erasures_delete_leaves_only_its_status(rig, endpoint, status):
    rig.configure(to_http(endpoint))
    rig.run(ANN)
    rig.forget("1", processor="people", delete=True)
    endpoint.respond = lambda request: (status, {}, ANN)
    rig.run()
    assert endpoint.requests[-1].json["deleted"] and "Annabel" not in bodies(rig)
    assert [str(status) in one["error"] for one in rig.dead()] == [True] * (status == 400)


def test_a_delete_that_still_waits_counts_as_no_delivery(rig, endpoint):
    rig.configure(to_http(endpoint))
    rig.capture(ANN)
    rig.process()
    rig.forget("1", processor="people", delete=True)
    rig.process()
    erasure = rig.forget("1", processor="people")
    assert (erasure.delivered, erasure.unsure) == ({}, {"crm"})


def test_a_failed_pulls_error_loses_its_values(mirror, rig, endpoint):
    mirror.configure()
    mirror.things = {1: ANN}
    mirror.pull()
    endpoint.respond = lambda request: (422, {}, {"invalid": ANN})
    with pytest.raises(ForebayError, match="Annabel"):
        mirror.pull()
    rig.forget("1", processor="things")
    assert "422" in mirror.state("error") and "Annabel" not in bodies(rig) + mirror.state("error")
