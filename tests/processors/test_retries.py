"""Retries, the breaker, and the other things that hold a delivery."""

import pytest

from processors import dead_letters
from processors.delivery.outbox.controls import set_paused
from processors.delivery.queue import Queue
from processors.destinations.base import Attempt
from processors.destinations.http import HttpSink
from tests.processors.projects import sent, to_http, to_table, warehouse
from tests.support.endpoint import Endpoint
from tests.support.servers import wait_until


def crm(rig):
    return rig.status()["destinations"]["crm"]


def people(count, start=0):
    return [{"id": n, "n": n} for n in range(start, start + count)]


def test_the_default_waits_and_then_a_dead_letter(rig, endpoint):
    rig.configure(to_http(endpoint, 'schedule = "manual"'))
    endpoint.respond = lambda request: (502, {}, "upstream gone")
    (id,) = rig.run({"id": 1})
    for count, wait in enumerate([1, 5, 30, 300, 3600], 1):
        rig.clock.advance(wait - 0.25)
        rig.deliver()
        assert len(endpoint.requests) == count
        rig.clock.advance(0.25)
        rig.deliver()
        assert len(endpoint.requests) == count + 1
    rig.later(86400)

    (letter,) = rig.dead()
    assert (letter["attempts"], letter["error"]) == (6, "HTTP 502: «upstream gone»")
    assert len({request.headers["idempotency-key"] for request in endpoint.requests}) == 1
    (delivery,) = rig.trace(id)["processors"]["people"]["records"][0]["deliveries"]
    assert [(a["status"], a["detail"]) for a in delivery["attempts"]] == [
        (502, "«upstream gone»")
    ] * 6
    assert all(attempt["seconds"] > 0 for attempt in delivery["attempts"])


def test_a_sink_that_raises_fails_that_attempt_and_loses_nothing(rig, endpoint, monkeypatch):
    async def broken(sink, deliveries):
        raise KeyError("oops")

    rig.configure(to_http(endpoint))
    with monkeypatch.context() as patch:
        patch.setattr(HttpSink, "send", broken)
        id, _ = rig.run({"id": 1, "n": 1}, {"id": 1, "n": 2})
    (delivery,) = rig.trace(id)["processors"]["people"]["records"][0]["deliveries"]
    assert [attempt["detail"] for attempt in delivery["attempts"]] == [
        "Unexpected KeyError: «'oops'»"
    ]
    rig.later(1)
    assert (sent(endpoint), rig.dead()) == ([1, 2], [])


def test_four_attempts_are_exactly_four(rig, endpoint):
    rig.configure(to_http(endpoint, destination='retry = ["0s", "0s", "0s"]'))
    endpoint.respond = lambda request: 502
    rig.run({"id": 1})
    assert len(endpoint.requests) == rig.dead()[0]["attempts"] == 4


def test_attempt_four_thousand_waits_no_longer_than_its_listed_wait(rig, endpoint):
    rig.configure(to_http(endpoint, destination="retry = [" + '"2h", ' * 5000 + "]"))
    endpoint.respond = lambda request: 502
    rig.capture({"id": 1})
    rig.process()
    rig.sql("UPDATE forebay_deliveries SET attempts = 3999")
    rig.deliver()
    assert rig.sql("SELECT attempts, due_at FROM forebay_deliveries") == [
        (4000, rig.clock() + 7200)
    ]


@pytest.mark.parametrize(("setting", "dead"), [("", 1), ("retry_on = [404]", 0)])
def test_a_404_is_retried_if_configured_and_else_can_be_replayed(rig, endpoint, setting, dead):
    rig.configure(to_http(endpoint, destination=setting))
    endpoint.respond = lambda request: 404 if len(endpoint.requests) == 1 else 200
    (id,) = rig.run({"id": 1})
    assert len(rig.dead()) == dead
    rig.retry()
    rig.later(1)
    assert rig.outcomes(id) == ["delivered"]


def test_a_2xx_is_delivered_whatever_its_body(rig, endpoint):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: (200, {"content-type": "application/json"}, b"")
    rig.run({"id": 1})
    rig.later(3600)
    assert len(endpoint.requests) == crm(rig)["delivered"] == 1


def test_retry_after_on_a_429_holds_the_whole_destination(rig, endpoint):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: (429, {"retry-after": "120"}, b"")
    rig.run({"id": 1})
    endpoint.respond = lambda request: 200
    rig.capture({"id": 2})
    rig.later(119)
    assert len(endpoint.requests) == 1
    rig.later(1)
    assert crm(rig)["delivered"] == 2


def test_an_outage_of_hours_uses_up_no_attempts(rig, endpoint):
    rig.configure(to_http(endpoint, destination='retry = ["1s"]'))
    endpoint.respond = lambda request: 503
    rig.run(people(400))
    assert crm(rig)["state"] == "breaker open"
    before = len(endpoint.requests)
    for _ in range(12):
        rig.later(3600)
    assert len(endpoint.requests) == before + 12  # one probe each time

    endpoint.respond = lambda request: 200
    rig.later(30)
    assert (crm(rig)["state"], crm(rig)["delivered"], rig.dead()) == ("active", 400, [])


def test_a_destination_that_cannot_be_reached_costs_even_a_lone_delivery_nothing(rig):
    with Endpoint() as gone:
        rig.configure(to_http(gone, destination="retry = []"))
    rig.run({"id": 1, "n": 1}, {"id": 1, "n": 2})
    for _ in range(3):
        rig.later(3600)
    assert (crm(rig)["state"], rig.dead()) == ("breaker open", [])
    with Endpoint(gone.port) as back:
        rig.later(30)
    assert sent(back) == [1, 2]


def test_a_poison_record_ends_dead_and_cannot_hold_the_breaker_open(rig, endpoint):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: 503
    rig.run(people(20))
    assert crm(rig)["state"] == "breaker open"

    endpoint.respond = lambda request: 500 if request.json["id"] == 0 else 200
    for _ in range(9):
        rig.later(3600)
    assert (crm(rig)["state"], crm(rig)["delivered"]) == ("active", 19)
    assert [letter["record"] for letter in rig.dead()] == ["0"]


def test_a_paused_or_inactive_destination_keeps_its_deliveries(rig, endpoint):
    rig.configure(to_http(endpoint, destination="active = false"))
    rig.run({"id": 1})
    assert (crm(rig)["state"], crm(rig)["waiting"]) == ("inactive", 1)
    set_paused(rig.store, "crm", True)
    rig.edit("active = false", "")
    rig.run({"id": 2})
    assert (crm(rig)["state"], endpoint.requests) == ("paused", [])
    set_paused(rig.store, "crm", False)
    rig.deliver()
    assert crm(rig)["delivered"] == 2


def queue_of(rig):
    return Queue(rig.store, "crm", rig.config.plan.destinations["crm"], {})


def test_the_rate_limit_is_shared_by_all_hosts(rig, endpoint):
    rig.configure(to_http(endpoint, destination='rate = "2/s"'))
    rig.capture(people(100))
    rig.process()
    started = 0
    for _ in range(40):
        queue = queue_of(rig)
        claims = queue.exchange([], [], 100, None)
        for claim in claims:
            claim.attempt = Attempt("delivered")
        queue.exchange(claims, [], 0, None)
        started += len(claims)
        rig.clock.advance(0.25)
    assert started == 20


def test_a_second_lost_attempt_counts_and_the_stale_worker_changes_nothing(rig, endpoint):
    rig.configure(to_http(endpoint, destination="retry = []"))
    id = rig.capture({"id": 1})
    rig.process()
    first, second, third = queue_of(rig), queue_of(rig), queue_of(rig)
    (claim,) = first.exchange([], [], 10, None)
    rig.clock.advance(10)
    assert second.exchange([], [], 10, None) == []

    rig.clock.advance(10)
    (again,) = second.exchange([], [], 10, None)
    assert (again.delivery.id, again.row.attempts) == (claim.delivery.id, 0)
    claim.attempt = Attempt("delivered")
    first.exchange([claim], [], 10, None)
    assert rig.outcomes(id) == ["waiting"]

    rig.clock.advance(20)
    assert third.exchange([], [], 10, None) == []
    assert "worker stopped" in rig.dead()[0]["error"]


def test_destinations_fail_apart(rig, endpoint):
    rig.configure(
        to_http(endpoint).replace('["crm"]', '["crm", "archive", "strict"]')
        + '[destinations.archive]\ntype = "file"\npath = "all.jsonl"\n'
        + '[destinations.strict]\ntype = "file"\npath = "s.jsonl"\nmap = { x = "${absent}" }\n'
    )
    endpoint.respond = lambda request: 500
    rig.capture({"id": 1})
    rig.process()
    rig.worker.start_dispatchers()
    wait_until(lambda: rig.status()["destinations"]["archive"]["delivered"] and endpoint.requests)
    assert crm(rig)["waiting"] == 1
    assert [letter["destination"] for letter in rig.dead()] == ["strict"]

    rig.edit("${absent}", "${id}")
    rig.retry()
    rig.run()
    assert (rig.folder / "s.jsonl").read_text() == '{"x":"1"}\n'
    assert (rig.folder / "all.jsonl").read_text() == '{"id":1}\n'
    assert rig.dead() == []


def test_a_429_also_holds_what_is_already_claimed(rig, endpoint):
    rig.configure(to_http(endpoint, destination="concurrency = 2"))
    endpoint.respond = lambda request: (429, {"retry-after": "60"}, b"")
    rig.run(people(30))
    assert len(endpoint.requests) == 2
    endpoint.respond = lambda request: 200
    rig.later(60)
    assert crm(rig)["delivered"] == 30


def test_a_run_of_poison_records_does_not_keep_a_good_one_waiting(rig, endpoint):
    rig.configure(to_http(endpoint, destination="concurrency = 1"))
    endpoint.respond = lambda request: 500 if request.json["id"] < 100 else 200
    rig.run(people(101))
    for _ in range(4):
        rig.later(30)
    assert crm(rig)["delivered"] == 1


def test_rows_that_lack_their_parent_hold_up_no_other_row(rig):
    warehouse(rig, "CREATE TABLE names (name TEXT PRIMARY KEY)")
    warehouse(rig, "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT REFERENCES names)")
    rig.configure(to_table('map = { id = "id", name = "name" }'))
    rig.run([{"id": n, "name": "late"} for n in range(1, 7)])
    rig.run([*({"id": n, "name": "late"} for n in range(7, 21)), {"id": 0, "name": None}])
    assert warehouse(rig) == [(0, None)]
    for _ in range(6):
        rig.later(3600)
    assert len(rig.dead()) == 20


@pytest.mark.parametrize(("status", "good"), [(500, 100), (500, 1), (503, 100)])
def test_good_records_between_runs_of_bad_ones_get_through_in_a_minute(rig, endpoint, status, good):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: 200 if 500 <= request.json["id"] < 500 + good else status
    rig.run(people(1000 + good))
    for _ in range(60):
        if crm(rig)["delivered"] < good:
            rig.later(1)
    assert (crm(rig)["delivered"], rig.dead()) == (good, [])


@pytest.mark.parametrize(("status", "count"), [(503, 1), (429, 1), (500, 2), (502, 4), (500, 40)])
def test_an_outage_makes_no_dead_letters_however_few_records_wait(rig, endpoint, status, count):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: status
    rig.run(people(count))
    for _ in range(10):
        rig.later(3600)
    assert (crm(rig)["state"], rig.dead()) == ("breaker open", [])
    endpoint.respond = lambda request: 200
    rig.later(3600)
    assert crm(rig)["delivered"] == count


def test_two_bad_records_end_dead_once_another_is_delivered(rig, endpoint):
    rig.configure(to_http(endpoint, destination="retry = []"))
    endpoint.respond = lambda request: 500 if request.json["id"] < 2 else 200
    rig.capture(people(2))
    rig.process()
    queue = queue_of(rig)
    claims = queue.exchange([], [], 10, None)
    for claim in claims:
        claim.attempt = Attempt("failed", status=500)
    queue.exchange(claims, [], 0, None)
    assert rig.dead() == []
    rig.run(people(1, start=2))
    assert (crm(rig)["state"], len(rig.dead())) == ("active", 2)


@pytest.mark.parametrize("edited", [False, True])
def test_a_discarded_letter_is_sent_only_by_a_resend(rig, endpoint, edited):
    rig.configure(to_http(endpoint, 'map = { n = "n" }'))
    endpoint.respond = lambda request: 422
    rig.run({"id": 1, "n": 1})
    dead_letters.discard(rig.store, [letter["id"] for letter in rig.dead()])
    endpoint.respond = lambda request: 200
    if edited:
        rig.edit('n = "n"', 'n = "n", id = "id"')
    for resend, count in ((False, 1), (True, 2)):
        rig.reprocess(resend=resend)
        rig.deliver()
        assert len(endpoint.requests) == count
