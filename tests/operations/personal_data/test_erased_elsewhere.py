"""A processor without an id does not pass on what another of its source has forgotten."""

import pytest

from operations.services import maintenance
from processors import dead_letters
from tests.operations.personal_data.test_erasure import ANN, bodies, tidy
from tests.processors.projects import sent, to_table, warehouse

BOB = {"id": 2, "name": "Bob"}


def configure(rig, endpoint, keys="", people=""):
    log = f'[processors.log]\nsource = "hr"\nto = "crm"\n{keys}\n'
    crm = f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}/log"\n'
    rig.configure(log + crm + to_table(people) + f'[apis.p]\nbase_url = "{endpoint.url}"')


def send(rig, *events):
    rig.clock.advance(5)
    rig.run(*events)
    rig.later(5)
    tidy(rig)


@pytest.mark.parametrize("block", [False, True])
def test_it_goes_by_what_the_other_decides(rig, endpoint, block):
    configure(rig, endpoint)
    rig.run(ANN)
    rig.forget("1", processor="people", block=block)
    send(rig, [ANN, BOB])
    assert sent(endpoint, "name") == ["Annabel", "Bob"] and "Annabel" not in bodies(rig)
    send(rig, {"id": 1, "name": "Ann"})
    assert sent(endpoint, "name")[2:] == ["Ann"] * (not block) and rig.dead() == []


@pytest.mark.parametrize("is_news", [False, True])
def test_it_waits_while_the_other_holds_the_record(rig, endpoint, is_news):
    configure(rig, endpoint)
    rig.run(ANN | {"name": "Ann"})
    rig.prune()
    rig.forget("1", processor="people")
    send(rig, ANN)
    [letter] = rig.dead()
    assert sent(endpoint, "name") == ["Ann"]
    if is_news:
        maintenance.unblock(rig.config, rig.store, ["1"], "people")
        rig.retry()
    else:
        dead_letters.discard(rig.store, [letter["id"]])
    send(rig)
    assert sent(endpoint, "name")[1:] == ["Annabel"] * is_news
    assert ("Annabel" in bodies(rig)) == is_news


def test_it_goes_by_the_url_where_the_id_needs_a_fetch(rig, endpoint):
    configure(rig, endpoint, people='fetch = { api = "p", url = "x/${id}" }')
    rig.edit('id = "id"', 'id = "fetched().key"')
    endpoint.respond = lambda request: (200, {}, {"key": request.path[-1]})
    rig.run(ANN)
    rig.forget("1", processor="people", block=True)
    send(rig, ANN | {"v": 6}, BOB)
    assert [one.json["name"] for one in endpoint.requests if "log" in one.path] == [
        "Annabel",
        "Bob",
    ]


def test_a_relay_holds_a_request_that_has_others_too(rig, endpoint):
    configure(rig, endpoint, "raw = true")
    rig.forget("1", processor="people", block=True)
    send(rig, ANN, [ANN, BOB], BOB)
    assert [one.json for one in endpoint.requests] == [BOB]
    assert ["beside others" in letter["error"] for letter in rig.dead()] == [True]
    rig.retry()
    send(rig)
    assert [one.json for one in endpoint.requests] == [BOB, [ANN, BOB]]
    assert "Annabel" not in bodies(rig)


def test_a_reprocessing_does_not_relay_what_is_held(rig, endpoint):
    configure(rig, endpoint, "raw = true")
    rig.forget("1", processor="people", block=True)
    send(rig, [ANN, BOB])
    rig.reprocess("log")
    send(rig)
    assert (endpoint.requests, len(rig.dead())) == ([], 1)


def test_what_was_discarded_stays_so_after_its_id_is_unblocked(rig, endpoint):
    configure(rig, endpoint)
    rig.run(ANN | {"name": "Ann"})
    rig.prune()
    rig.forget("1", processor="people")
    send(rig, ANN, ANN | {"name": "Anna"})
    first = min(rig.dead(), key=lambda letter: letter["capture"])
    dead_letters.discard(rig.store, [first["id"]])
    maintenance.unblock(rig.config, rig.store, ["1"], "people")
    send(rig)
    assert sent(endpoint, "name") == ["Ann"]
    rig.retry()
    send(rig)
    assert sent(endpoint, "name") == ["Ann", "Anna"] and "Annabel" not in bodies(rig)


@pytest.mark.parametrize("by", ["fetch", "key"])
def test_it_waits_for_one_that_takes_more_than_the_body_to_tell(rig, endpoint, by):
    fetch = 'fetch = { api = "p", url = "x/${v}" }' * (by == "fetch")
    configure(rig, endpoint, people=f'version = "v"\n{fetch}')
    rig.edit('\nid = "id"', '\nid = "fetched().key"' if fetch else '\nid = "v"')
    endpoint.respond = lambda request: (200, {}, {"key": 2 if request.path[-1] == "9" else 1})
    rig.run(ANN | {"name": "Ann"})
    whose = {"processor": "people", "block": True} if fetch else {"destination": "warehouse"}
    rig.forget("1", **whose)
    send(rig, ANN | {"v": 4}, BOB | {"v": 9})
    assert [one.json["name"] for one in endpoint.requests if "log" in one.path] == ["Ann", "Bob"]


@pytest.mark.parametrize("resend", [False, True])
def test_a_request_with_others_is_held_though_it_fails_too(rig, endpoint, resend):
    configure(rig, endpoint, 'version = "typo"', 'records = "people"')
    rig.forget("1", processor="people", block=True)
    send(rig, {"people": [ANN, BOB], "v": 1})
    [letter] = rig.dead()
    assert "beside others" in letter["error"] and "Annabel" not in repr(rig.trace(letter["id"]))
    rig.edit("typo", "v")
    rig.retry(resend=resend)
    send(rig)
    assert sent(endpoint, "v") == [1]


def test_an_event_that_deletes_a_forgotten_id_leaves_no_values(rig, endpoint):
    configure(rig, endpoint, people='dedupe = "v"')
    rig.run(ANN | {"name": "Ann", "v": 1})
    rig.forget("1", processor="people")
    send(rig, delete := ANN | {"gone": True})
    assert warehouse(rig) == [] and sent(endpoint, "name") == ["Ann"]
    assert "Annabel" not in bodies(rig)
    send(rig, {"id": 1, "name": "Anna", "v": 7})
    send(rig, delete)
    assert warehouse(rig) == [(1, "Anna")] and "Annabel" not in bodies(rig)


def without_ids(rig, endpoint):
    configure(rig, endpoint)
    rig.edit('id = "id"\ndelete_when = "gone"\n', "")


@pytest.mark.parametrize("pruned", [False, True])
def test_it_goes_by_a_row_that_another_without_an_id_has_forgotten(rig, endpoint, pruned):
    without_ids(rig, endpoint)
    rig.run(ANN)
    if pruned:
        rig.prune()
    by_key = {"destination": "warehouse"}
    done = maintenance.forget(rig.config, rig.store, ["1"], maintenance.Choices(), **by_key)
    send(rig, [ANN, BOB])
    assert sent(endpoint, "name") == ["Annabel", "Bob"] and "Annabel" not in bodies(rig)
    assert done.others == ["log"]


@pytest.mark.parametrize("pruned", [False, True])
def test_two_that_have_each_forgotten_a_row_do_not_wait_for_each_other(rig, endpoint, pruned):
    without_ids(rig, endpoint)
    copy = '[destinations.copy]\ntype = "sql"\nurl = "sqlite:///copy.db"\ntable = "p"\nkey = "id"\n'
    rig.edit('to = "crm"\n', f'to = ["crm", "copy"]\n{copy}')
    rig.run(ANN)
    if pruned:
        rig.prune()
    for table in ("warehouse", "copy"):
        rig.forget("1", destination=table)
    send(rig, BOB, ANN | {"name": "Ann"})
    assert len(rig.dead()) == 2 * pruned
    if pruned:
        for processor in ("people", "log"):
            maintenance.unblock(rig.config, rig.store, ["1"], processor)
        rig.retry()
    send(rig)
    send(rig)
    # Only one id's deliveries keep their order, and each of these records is its own.
    assert sorted(sent(endpoint, "name")) == ["Ann", "Annabel", "Bob"]
    assert (1, "Ann") in warehouse(rig)


def test_of_a_page_it_drops_only_the_forgotten_item(rig, endpoint):
    configure(rig, endpoint, people='records = "people"')
    pull = '[pulls.all]\nsource = "hr"\napi = "p"\nurl = "all"\nevent = { people = "[@]" }\n'
    rig.edit("[apis.p]", f"{pull}[apis.p]")
    endpoint.respond = lambda request: (200, {}, [ANN, BOB] if "all" in request.path else {})
    rig.forget("1", processor="people", block=True)
    rig.worker.pullers["all"].run()
    send(rig)
    assert [one.json for one in endpoint.requests if "log" in one.path] == [{"people": [BOB]}]
    assert rig.dead() == []


@pytest.mark.parametrize("alone", [False, True])
def test_its_wait_for_a_verdict_is_no_reason_to_refuse_an_erasure(rig, endpoint, alone):
    configure(rig, endpoint, "raw = true")
    rig.run(ANN | {"name": "Ann"})
    rig.prune()
    rig.forget("1", processor="people")
    send(rig, ANN if alone else [ANN, BOB])
    erasure = rig.forget("1", processor="people", block=True, dry_run=True)
    assert len(erasure.unfinished) == (not alone)
