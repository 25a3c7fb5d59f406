"""Event destinations get every record, and those with one id in order."""

import threading

from processors import dead_letters
from tests.processors.projects import sent, to_http
from tests.support.endpoint import Endpoint
from tests.support.servers import wait_until


def test_an_id_keeps_its_order_through_retries_while_others_flow(rig, endpoint):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: 500 if request.json["n"] == "a1" else 200
    rig.run({"id": "a", "n": "a1"}, {"id": "a", "n": "a2"}, {"id": "b", "n": "b1"})
    rig.run({"id": "a", "n": "a3"}, {"id": "b", "n": "b2"})
    assert sorted(sent(endpoint)) == ["a1", "b1", "b2"]

    endpoint.respond = lambda request: 200
    rig.later(1)
    assert sent(endpoint)[3:] == ["a1", "a2", "a3"]


def test_only_one_record_with_an_id_is_in_flight(rig, endpoint):
    rig.configure(to_http(endpoint))
    release = threading.Event()
    endpoint.respond = lambda request: 200 if request.json["id"] != "a" or release.wait(30) else 500
    rig.capture(
        [{"id": "a", "n": 1}, {"id": "a", "n": 2}, {"id": "b", "n": 3}, {"id": "b", "n": 4}]
    )
    rig.process()
    rig.worker.start_dispatchers()
    wait_until(lambda: {1, 4} <= set(sent(endpoint)))
    assert sorted(sent(endpoint)) == [1, 3, 4]
    release.set()
    wait_until(lambda: 2 in sent(endpoint))


def test_a_dead_letter_frees_its_id_and_is_then_held_back(rig, endpoint):
    rig.configure(to_http(endpoint))
    endpoint.respond = lambda request: 422 if request.json["n"] == 1 else 200
    rig.run({"id": "a", "n": 1}, {"id": "a", "n": 2})
    assert sent(endpoint) == [1, 2]

    endpoint.respond = lambda request: 200
    assert rig.retry() == {"held back": 1}
    rig.deliver()
    assert sent(endpoint) == [1, 2]

    assert rig.retry(resend=True) == {"queued": 1}
    rig.deliver()
    assert sent(endpoint) == [1, 2, 1]
    assert len({request.headers["idempotency-key"] for request in endpoint.requests}) == 2


def test_an_id_whose_records_all_died_goes_again_in_order(rig, endpoint):
    rig.configure(to_http(endpoint))
    for mend in (rig.retry, rig.reprocess):
        endpoint.respond = lambda request: 422
        rig.run(*({"id": mend.__name__, "n": n} for n in (1, 2, 3)))
        endpoint.respond = lambda request: 200
        endpoint.requests.clear()
        mend()
        rig.deliver()
        assert sent(endpoint) == [1, 2, 3]
        assert rig.dead() == []


def test_a_late_record_is_still_sent(rig, endpoint):
    rig.configure(to_http(endpoint, 'version = "n"'))
    rig.run({"id": "a", "n": 2}, {"id": "a", "n": 1})
    assert sent(endpoint) == [2, 1]
    assert rig.records() == {"a": {"id": "a", "n": 2}}


def test_a_record_waits_behind_one_whose_transform_is_being_retried(rig, endpoint):
    (rig.folder / "flaky.py").write_text(
        "from pathlib import Path\n"
        "def run(record, context):\n"
        "    assert record['n'] != 'a1' or Path(__file__).with_name('mended').exists()\n"
        "    return record\n"
    )
    rig.configure(to_http(endpoint, 'transform = "flaky.py:run"'))
    rig.run([{"id": "a", "n": "a1"}, {"id": "b", "n": "b1"}, {"id": "a", "n": "a2"}])
    rig.run({"id": "a", "n": "a3"})
    assert sent(endpoint) == ["b1"]

    (rig.folder / "mended").touch()
    rig.later(1)
    assert sent(endpoint) == ["b1", "a1", "a2", "a3"]
    assert rig.status()["waiting"] == 0


def test_a_transform_that_keeps_failing_is_dead_alone_and_frees_its_id(rig, endpoint):
    (rig.folder / "divide.py").write_text("def run(r, context):\n    return {'n': 6 // r['n']}\n")
    rig.configure(to_http(endpoint, 'transform = "divide.py:run"'))
    (id,) = rig.run([{"id": "a", "n": 0}, {"id": "a", "n": 2}, {"id": "b", "n": 3}])
    rig.later(1)
    assert rig.outcomes(id) == ["waiting", "waiting", "delivered"]
    rig.later(5)
    assert rig.outcomes(id) == ["dead", "delivered", "delivered"]
    (letter,) = rig.dead()
    assert letter["attempts"] == 3
    assert "ZeroDivisionError" in letter["error"] and "divide.py" in letter["error"]

    dead_letters.discard(rig.store, [letter["id"]])
    assert rig.outcomes(id) == ["discarded", "delivered", "delivered"]


def test_a_hanging_destination_delays_no_other(rig, endpoint):
    release = threading.Event()
    with Endpoint() as hanging:
        hanging.respond = lambda request: release.wait(60) and 200
        rig.configure(f"""
            [processors.people]
            source = "hr"
            to = ["slow", "quick"]
            [destinations]
            slow = {{ type = "http", url = "{hanging.url}", timeout = "60s" }}
            quick = {{ type = "http", url = "{endpoint.url}", when = "n >= `195`" }}
        """)
        rig.capture([{"n": n} for n in range(200)])
        rig.process()
        rig.worker.start_dispatchers()
        wait_until(lambda: len(endpoint.requests) == 5 and len(hanging.requests) == 16)
        assert rig.status()["destinations"]["slow"]["waiting"] == 200
        release.set()
        wait_until(lambda: rig.status()["waiting"] == 0)
    assert sorted(sent(hanging)) == list(range(200))


def test_failing_records_with_one_id_use_up_their_retries_side_by_side(rig, endpoint):
    (rig.folder / "divide.py").write_text("def run(r, context):\n    return {'n': 6 // r['n']}\n")
    rig.configure(to_http(endpoint, 'transform = "divide.py:run"'))
    rig.run(*({"id": "a", "n": n} for n in (0, 2, 0, 0, 3)))
    rig.later(1)
    assert sent(endpoint) == []
    rig.later(5)
    assert (len(rig.dead()), sent(endpoint)) == (3, [3, 2])


def test_an_overtaken_dead_record_stays_dead_until_it_is_resent(rig, endpoint):
    rig.configure(to_http(endpoint, 'map = { n = "${n}${more}" }'))
    rig.run({"id": "a", "n": 1}, {"id": "a", "n": 2, "more": ""})
    rig.edit("${more}", "${more || ''}")
    rig.retry()
    rig.run()
    assert (sent(endpoint), rig.retry()) == (["2"], {"held back": 1})
    rig.retry(resend=True)
    rig.run()
    assert (sent(endpoint), rig.dead()) == (["2", "1"], [])
