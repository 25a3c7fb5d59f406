"""Work that once stood still, or crawled, while nothing said so.

Costs are counted in calls, commits or requests, since times differ from machine to machine.
"""

import cProfile
import logging
import pstats
import time

import pytest
from sqlalchemy import event

from operations.maintenance.audit import audit
from processors.jobs import runner
from tests.processors.pulls.conftest import Mirror
from tests.support.project import SIGNED_SOURCE
from tests.support.servers import wait_until

TO_A_FILE = """
[processors.things]
source = "hr"
id = "id"
to = "log"
{keys}
[destinations.log]
type = "file"
path = "log.jsonl"
"""
TO_A_TABLE = """
[processors.things]
source = "hr"
id = "id"
to = "table"
{keys}
[destinations.table]
type = "sql"
url = "sqlite:///warehouse.db"
table = "things"
key = "id"
"""
SLOW_PULL = """
[apis.hr]
base_url = "{url}"
rate = "5/s"

[pulls.things]
source = "hr"
api = "hr"
url = "things"
schedule = "every 1h"

[processors.things]
source = "hr"
schedule = "continuous"
id = "id"
delete_when = "gone"
fetch = {{ api = "hr", url = "things/${{id}}" }}
to = "crm"

[destinations.crm]
type = "http"
url = "{url}/crm"
"""


def test_a_store_that_takes_seconds_over_each_claim_still_delivers_and_says_so(rig, caplog):
    rig.configure(TO_A_FILE.format(keys=""))
    rig.capture({"id": 1})
    rig.process()
    commits = []

    @event.listens_for(rig.store.pool.engine, "commit")
    def be_slow(connection):
        commits.append(time.sleep(2.1))
        assert len(commits) < 10, "It claims again and again."

    with caplog.at_level(logging.WARNING):
        rig.deliver()
    assert (rig.folder / "log.jsonl").read_text() == '{"id":1}\n'
    assert "to hand out deliveries to log" in caplog.text


def test_a_record_behind_a_failed_one_in_a_sliced_capture_gets_its_turn(rig, endpoint, monkeypatch):
    monkeypatch.setattr(runner, "UNSLICED_RECORDS", 4)
    monkeypatch.setattr(runner, "SLICE_RECORDS", 2)
    fetch = 'records = "@"\nfetch = { api = "hr", url = "${n}" }'
    rig.configure(TO_A_FILE.format(keys=fetch) + f'[apis.hr]\nbase_url = "{endpoint.url}"')

    def thing(request):
        return 200, {}, {"n": int(request.path[1:])}

    endpoint.respond = lambda request: 500 if request.path == "/0" else thing(request)
    rig.run([{"id": id, "n": n} for n, id in enumerate("abcdea")])
    assert "a" not in rig.records() and rig.status()["waiting"]

    endpoint.respond = thing
    for _ in range(3):
        rig.later(600)
    assert rig.records()["a"]["n"] == 5
    assert (rig.status()["waiting"], audit(rig.store)["faults"]) == (0, [])


@pytest.mark.parametrize("keys", ["", "partial = true"])
def test_events_that_each_bring_a_new_field_cost_in_proportion_to_their_number(rig, keys):
    def calls_to_process(id, count):
        for n in range(count):
            rig.capture({"id": id, f"k{n}": n})
        with cProfile.Profile() as profile:
            rig.process()
        return pstats.Stats(profile).total_calls

    rig.configure(TO_A_TABLE.format(keys=keys))
    assert calls_to_process(1, 800) < 6 * calls_to_process(2, 200)


def test_a_live_delete_waits_for_no_pull_whose_items_are_fetched_slowly(site):
    def respond(request):
        if request.path == "/things":
            return 200, {}, [{"id": id} for id in range(200)]
        return 200, {}, {"id": request.path.rpartition("/")[2]}

    def fetched():
        return sum(one.path.startswith("/things/") for one in site.endpoint.requests[:])

    def is_deleted():
        return any(b"live" in one.body and b"deleted" in one.body for one in site.endpoint.requests)

    host, site.endpoint.respond = site.host(), respond
    host.configure(SIGNED_SOURCE + SLOW_PULL.format(url=site.endpoint.url))
    host.start()
    wait_until(lambda: fetched() >= 5, 60)
    assert host.post({"id": "live", "gone": True}).status == 200
    wait_until(is_deleted, 60)
    then = fetched()
    assert then < 60
    wait_until(lambda: fetched() > then + 10)


def test_a_bad_item_has_one_dead_letter_however_often_it_is_read_and_none_once_mended(
    rig, endpoint
):
    mirror = Mirror(rig, endpoint)
    mirror.configure(processor='version = "rev"')
    mirror.fill(4)
    mirror.things[2]["rev"] = None
    for _ in range(4):
        mirror.pull()
        assert len(rig.dead()) == 1
    rig.prune()
    assert len(mirror.pages()) == 1

    mirror.things[2]["rev"] = 2
    mirror.pull()
    rig.prune()
    assert (rig.dead(), mirror.pages()) == ([], [])
    mirror.assert_in_step()


def test_after_a_takeover_a_backlog_goes_in_whole_batches(rig):
    rig.configure(TO_A_FILE.format(keys="batch = 100"))
    for id in range(300):
        rig.capture({"id": id})
    rig.sql("UPDATE forebay_processors SET lease = 'of a dead host', lease_until = 1")
    commits = []
    rig.worker.process_now("things", commits.append)
    assert commits == [100, 100, 100]
