"""Where an id needs a fetch, an erased record's events are known by their URL."""

import pytest

from forebay.errors import ConfigError
from operations.services import maintenance
from tests.operations.personal_data.test_erasure import ANN, bodies, tidy
from tests.processors.projects import to_table, warehouse


def test_copies_are_found_by_their_url_where_the_id_needs_a_fetch(rig, endpoint):
    def respond(request):
        return 200, {}, {"person": {"/a": 17, "/b": 18}.get(request.path)}

    keys = 'when = "!quiet"\ndedupe = "event"\nfetch = { api = "p", url = "${login}" }'
    config = to_table(keys).replace('id = "id"', 'id = "fetched().person"')
    rig.configure(f'{config}[apis.p]\nbase_url = "{endpoint.url}"')
    endpoint.respond = respond
    ann, bob = ANN | {"login": "a", "event": 1}, {"id": 2, "login": "b", "event": 2}
    rig.run(ann, bob)
    rig.run(ann, ann | {"quiet": True, "event": 3})
    *others, unsure = rig.run(bob, bob | {"quiet": True}, {"quiet": True, "login": "c", "of": 17})
    asked = len(endpoint.requests)
    done = maintenance.forget(
        rig.config, rig.store, ["17"], maintenance.Choices(), processor="people"
    )
    assert (done.erasure.captures, done.mentions) == (3, [unsure])
    assert "Annabel" not in bodies(rig) and all(map(rig.trace, others))
    assert len(endpoint.requests) == asked

    endpoint.respond = lambda request: 404
    rig.run(ann, ann, ann | {"quiet": True, "event": 3})
    tidy(rig)
    assert "Annabel" not in bodies(rig) and rig.dead() == []
    endpoint.respond = respond
    maintenance.unblock(rig.config, rig.store, ["17"], "people")
    assert rig.sql("SELECT * FROM forebay_erased") == []


@pytest.mark.parametrize("edit_first", [False, True])
def test_an_edit_of_the_url_s_fixed_part_loses_no_event(rig, endpoint, edit_first):
    keys = 'when = "!quiet"\nfetch = { api = "p", url = "v1/${login}" }'
    config = to_table(keys).replace('id = "id"', 'id = "fetched().person"')
    rig.configure(f'{config}[apis.p]\nbase_url = "{endpoint.url}"')
    endpoint.respond = lambda request: (200, {}, {"person": 17})
    rig.run(ann := ANN | {"login": "a"}, ann | {"quiet": True})
    if edit_first:
        rig.edit("v1/", "v2/")
    assert rig.forget("17", processor="people", block=True).captures == 2
    if not edit_first:
        rig.edit("v1/", "v2/")
    rig.run(ann | {"v": 6, "quiet": True})
    tidy(rig)
    assert "Annabel" not in bodies(rig)
    rig.edit("${login}", "${name}")
    with pytest.raises(ConfigError, match="URL of its fetch"):
        rig.run()


@pytest.mark.parametrize("how", ["block", "block later", "forget again", "block unseen"])
def test_a_new_event_that_gives_no_id_is_known_by_its_url(rig, endpoint, how):
    def respond(request):
        return (200, {}, {"person": people[request.path]}) if request.path in people else 404

    keys = 'when = "!quiet"\nfetch = { api = "p", url = "${login}" }'
    config = to_table(keys).replace('id = "id"', 'id = "fetched().person"')
    rig.configure(f'{config}[apis.p]\nbase_url = "{endpoint.url}"')
    people, endpoint.respond = {"/a": 17}, respond
    if how == "block unseen":
        rig.forget("17", processor="people", block=True)
    rig.run(ann := ANN | {"login": "a"})
    if how != "block unseen":
        rig.forget("17", processor="people", block=how == "block")
    if how == "block later":
        rig.forget("17", processor="people", block=True)
    people.clear()
    rig.clock.advance(5)
    rig.run(ann | {"v": 6, "quiet": True}, ann | {"v": 7})
    if how == "forget again":
        rig.forget("17", processor="people")
    tidy(rig)
    assert "Annabel" not in bodies(rig) and rig.dead() == []

    people["/a"] = 18
    rig.run(bob := {"id": 2, "login": "a", "name": "Bob"})
    [quiet] = rig.run(bob | {"quiet": True})
    tidy(rig)
    assert (2, "Bob") in warehouse(rig) and rig.trace(quiet)


@pytest.mark.parametrize("now", [17, 18])
def test_a_url_whose_record_is_back_or_anothers_loses_no_event(rig, endpoint, now):
    def run(event, reply):
        endpoint.respond = lambda request: (200, {}, {"person": reply}) if reply else 400
        rig.clock.advance(5)
        rig.run({"id": 1, "login": "a", "event": event})

    keys = 'fetch = { api = "p", url = "${login}" }'
    config = to_table(keys).replace('id = "id"', 'id = "fetched().person"')
    rig.configure(f'{config}[apis.p]\nbase_url = "{endpoint.url}"')
    run(1, 17)
    if now == 18:
        run(2, 18)
        run(3, None)
    rig.forget("17", processor="people", block=now == 18)
    if now == 17:
        run(2, 17)
        run(3, None)
    run(1, None)
    tidy(rig)
    assert len(rig.dead()) == 2


@pytest.mark.parametrize("passed_on", [False, True])
def test_a_url_is_known_though_its_reply_went_with_another_record(rig, endpoint, passed_on):
    keys = 'when = "!quiet"\nfetch = { api = "p", url = "${login}" }'
    config = to_table(keys).replace('id = "id"', 'id = "fetched().person"')
    rig.configure(f'{config}[apis.p]\nbase_url = "{endpoint.url}"')
    people = {"/a": 17, "/b": 18}
    endpoint.respond = lambda request: (200, {}, {"person": people[request.path]})
    rig.run([{"id": 1, "login": "a"}, {"id": 2, "login": "b"}])
    rig.forget("18", processor="people", block=True)
    if passed_on:
        people["/a"] = 19
        rig.run({"id": 3, "login": "a"})
    rig.run(ANN | {"login": "a", "quiet": True})
    rig.forget("17", processor="people", block=True)
    rig.clock.advance(5)
    rig.run(ANN | {"login": "a", "quiet": True, "v": 6})
    tidy(rig)
    assert len(rig.sql("SELECT id FROM forebay_captures")) == 3 * passed_on
