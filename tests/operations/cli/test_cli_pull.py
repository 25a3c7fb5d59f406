"""`forebay pull`, and the other commands on a store that has pages."""

import json
import sqlite3
from contextlib import closing

import pytest

from operations.cli import output
from operations.services.processing import Processing
from operations.services.pulls import running
from tests.support.servers import wait_until

PULL = """
[apis.hr]
base_url = "{url}"

[pulls.everyone]
source = "hr"
api = "hr"
url = "people"
deletes = true
schedule = "every 1d"
"""


@pytest.fixture
def listed(people, endpoint):
    listed = [{"id": id, "name": f"n{id}"} for id in range(1, 15)]
    endpoint.respond = lambda request: (200, {}, listed)
    people.add(PULL.format(url=endpoint.url))
    return listed


def test_a_dry_run_stores_nothing_and_a_pull_fills_the_table(people, listed):
    assert '1: {"id":1,"name":"n1"}' in people.run("pull", "everyone", "--dry-run")
    assert people.run("captures", "--format", "jsonl") == ""
    assert "pull everyone: 14 items in 1 page" in people.run("pull", "everyone")
    assert len(people.table()) == 14
    assert "pull everyone" in people.run("check")
    page = json.loads(people.run("captures", "--format", "jsonl"))
    assert "A page of state from the pull everyone" in people.run("show", page["id"])


def test_the_list_that_lost_an_id_is_read_again_once_the_other_lacks_it(people, listed, endpoint):
    people.add(PULL.partition("\n\n")[2].replace("everyone", "left").replace("people", "left"))
    endpoint.respond = lambda request: (200, {}, listed[:9] if "people" in request.path else left)
    left = listed[9:]
    del listed[9:]
    for name in ("everyone", "left"):
        people.run("pull", name)
    del listed[3]
    assert "1 id no longer listed" in people.run("pull", "everyone")
    said = people.run("pull", "left")
    assert "pull everyone: 8 unchanged, 1 deleted" in said and len(people.table()) == 13


def test_held_deletes_fail_the_command_until_they_are_confirmed(people, listed):
    people.run("pull", "everyone")
    del listed[2:]
    held = people.call("pull", "everyone")
    assert held.returncode == 1 and b"12 deletes held" in held.stdout
    rows = people.run("pull", "everyone", "--held", "--format", "jsonl").splitlines()
    assert sorted(json.loads(row)["data"]["id"] for row in rows) == list(range(3, 15))
    assert "2 unchanged, 12 deleted" in people.run("pull", "everyone", "--confirm-deletes")
    people.run("pull", "everyone", "--confirm-deletes")
    confirmations = [row for row in people.rows("actions") if row["action"] == "confirm deletes"]
    assert {row["outcome"] for row in confirmations} == {"done", "no effect"}
    assert people.table() == {1: "n1", 2: "n2"}


def test_a_pull_says_what_it_did(people, listed):
    assert "pull everyone: 14 added" in people.run("pull", "everyone")
    listed[:2] = [{"id": 1, "name": "Ada"}, {"id": 15, "name": "Bo"}]
    said = people.run("pull", "everyone")
    assert "pull everyone: 1 added, 1 changed, 12 unchanged, 1 deleted" in said


def test_pages_that_another_process_took_are_not_reported_as_none(people, listed, monkeypatch):
    def read_slowly(config, store, name, progress, **options):
        run = pull(config, store, name, output.progress, **options)
        with closing(Processing(config, store, ["people"])) as service:
            list(service.finish(output.progress))
        return run

    pull = running.pull
    monkeypatch.setattr(running, "pull", read_slowly)
    said = people.run("pull", "everyone")
    assert "people: no pages are left" in said and "14 added" in said


def test_running_a_manual_processor_by_name_also_makes_its_deletes(people, listed):
    text = people.file.read_text()
    people.file.write_text(
        text.replace("[processors.people]", '[processors.people]\nschedule = "manual"')
    )
    for left in (14, 13):
        del listed[left:]
        people.run("pull", "everyone")
        assert "deletes due" in people.run("status")
        people.run("process", "--once", "people")
        assert len(people.table()) == left


def test_process_once_runs_a_pull_only_when_it_is_due(people, listed, endpoint):
    for _ in range(2):
        people.run("process", "--once")
    assert (len(people.table()), len(endpoint.requests)) == (14, 1)


def test_a_refusal_is_reported_at_once(people, listed, endpoint):
    endpoint.respond = lambda request: 401
    refused = people.call("pull", "everyone")
    assert refused.returncode == 1 and b"it answered 401" in refused.stdout


def test_pages_survive_forget_rename_and_a_copy_of_the_store(people, listed):
    people.run("pull", "everyone")
    listed.pop()
    people.run("pull", "everyone")
    people.run("forget", "14", "--processor", "people")
    people.run("rename", "processor", "people", "staff")
    people.file.write_text(people.file.read_text().replace("processors.people", "processors.staff"))
    people.run("store", "copy", "sqlite:///copy.db")
    people.add('[store]\nurl = "sqlite:///copy.db"')
    listed.pop()
    people.run("pull", "everyone")
    assert (len(people.table()), len(people.archived())) == (12, 16)
    people.run("audit")


def test_numbered_pages_are_read_twice_before_a_confirmed_delete(people, listed, endpoint):
    people.edit("deletes = true", 'deletes = true\nnext = { page = "p" }')
    endpoint.respond = lambda request: (200, {}, [] if "p=" in request.path else listed)
    people.run("pull", "everyone")
    del listed[2:]
    assert "so it reads again" in people.run("pull", "everyone", code=1)
    assert "so it reads again" in people.run("pull", "everyone", "--confirm-deletes")
    assert people.table() == {1: "n1", 2: "n2"}


def test_the_service_resumes_a_pull_that_was_killed_and_then_deletes(people, listed, endpoint):
    def respond(request):
        if "next" not in request.path:
            return 200, {"link": "<people?next>; rel=next"}, listed[:5]
        if doomed:
            doomed.pop().kill()
            return None
        return 200, {}, listed[5:]

    people.edit("deletes = true", 'deletes = true\nnext = "link-header"')
    people.run("pull", "everyone")
    listed.pop()
    people.edit('"every 1d"', '"every 2d"')
    people.edit('id = "id"\nto', 'schedule = "continuous"\nid = "id"\nto')
    endpoint.respond, endpoint.requests[:], doomed = respond, [], []
    doomed.append(first := people.launch("process"))
    first.wait(60)
    with closing(sqlite3.connect(people.folder / ".forebay/store.db")) as store, store:
        for table in ("pulls", "processors", "destinations"):
            store.execute(f"UPDATE forebay_{table} SET lease_until = 1")
    people.launch("process")
    wait_until(lambda: len(people.table()) == 13, 60)
    whole = ["/people", "/people?next"]
    assert [one.path for one in endpoint.requests] == [*whole, "/people?next", *whole]


def test_a_pull_only_source_has_no_endpoint(people):
    people.add('[sources.feed]\ntype = "pull-only"')
    people.start("receive")
    assert people.post({"id": 1}, "feed").status == 404
