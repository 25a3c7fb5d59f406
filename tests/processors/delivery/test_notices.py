"""`send = "changed"` and `send = "first"`."""

import random

import pytest

from forebay.errors import ConfigError
from operations.services import maintenance
from processors.delivery.outbox.controls import set_paused
from tests.processors.projects import sent, to_http, to_table

SENDS = pytest.mark.parametrize("send", ["changed", "first"])


def notices(rig, endpoint, send, more="", processor=""):
    processor = f'dedupe = false\ndelete_when = "gone"\n{processor}'
    rig.configure(to_http(endpoint, processor, f'send = "{send}"\nmap = {{ n = "n" }}\n{more}'))


def of(id, *values):
    return [{"id": id, "n": n, "other": f"other {n}"} for n in values]


def test_first_tells_once_of_each_id_that_passes(rig, endpoint):
    notices(rig, endpoint, "first", 'when = "n > `10`"\nconcurrency = 1')
    rig.run(*of("a", 1, 20, 30), *of("b", 40))
    rig.run(*of("a", 50), {"id": "a", "gone": True}, *of("a", 60))
    assert sent(endpoint) == [20, 40]


def test_changed_tells_of_what_differs_from_the_last_notice(rig, endpoint):
    notices(rig, endpoint, "changed")
    gone = {"id": "a", "gone": True}
    rig.run(*of("a", 1, 1, 2))
    rig.run({"id": "a", "n": 2, "unmapped": True}, *of("a", 1), gone, gone, *of("a", 1))
    assert sent(endpoint) == [1, 2, 1, None, 1]


def test_a_raw_body_is_compared_by_its_bytes(rig, endpoint):
    rig.configure(to_http(endpoint, "raw = true\ndedupe = false", 'send = "changed"'))
    rig.run(*of("a", 1, 1, 2))
    assert sent(endpoint) == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_a_late_output_is_no_change(rig, endpoint, seed):
    notices(rig, endpoint, "changed", processor='version = "v"')
    chance, wanted, newest = random.Random(seed), [], -1
    for v in sorted(range(30), key=lambda v: v + chance.uniform(0, 4)):
        rig.capture({"id": "a", "v": v, "n": (n := chance.randrange(2))})
        if v > newest and [n] != wanted[-1:]:
            wanted.append(n)
        newest = max(newest, v)
        if chance.random() < 0.3:
            rig.run()
    rig.run()
    rig.reprocess()
    rig.deliver()
    assert sent(endpoint) == wanted


@pytest.mark.parametrize(("send", "told"), [("changed", [1, 2]), ("first", [1])])
def test_reprocessing_sends_again_only_with_resend(rig, endpoint, send, told):
    notices(rig, endpoint, send)
    rig.run(*of("a", 1, 2, 2))
    rig.edit('n = "n"', 'n = "other"')
    assert rig.reprocess().places["crm"]["held back"] == len(told)
    rig.deliver()
    assert sent(endpoint) == told
    rig.reprocess(resend=True)
    rig.deliver()
    assert sent(endpoint) == told + [f"other {n}" for n in told]


@SENDS
@pytest.mark.parametrize("status", [400, 502])
def test_reprocessing_mends_a_notice_that_has_not_arrived(rig, endpoint, send, status):
    notices(rig, endpoint, send)
    endpoint.respond = lambda request: status
    rig.run(*of("a", 1, 1))
    rig.edit('n = "n"', 'n = "other"')
    rig.reprocess()
    endpoint.respond = lambda request: 200
    rig.run(*of("a", 1))
    assert (sent(endpoint), rig.dead()) == ([1, "other 1"], [])


@SENDS
def test_a_dead_notice_can_be_retried_after_a_repeat(rig, endpoint, send):
    notices(rig, endpoint, send)
    endpoint.respond = lambda request: 400
    rig.run(*of("a", 1, 1))
    assert rig.retry()["queued"] == 1


@SENDS
def test_a_cancelled_notice_has_told_nobody(rig, endpoint, send):
    notices(rig, endpoint, send, 'when = "n"')
    set_paused(rig.store, "crm", True)
    rig.run(*of("a", 1))
    rig.edit('when = "n"', 'when = "sure"')
    rig.reprocess()
    set_paused(rig.store, "crm", False)
    rig.run({"id": "a", "n": 1, "sure": True})
    assert sent(endpoint) == [1]


@SENDS
def test_it_holds_through_pruning_and_rebuilding(rig, endpoint, send):
    notices(rig, endpoint, send)
    rig.run(*of("a", 1, 1))
    rig.prune()
    assert rig.sql("SELECT count(*) FROM forebay_deliveries") == [(0,)]
    rig.reprocess(to=frozenset({"crm"}))
    rig.run(*of("a", 1))
    assert sent(endpoint) == [1]


@SENDS
def test_a_rebuilt_notice_is_remembered(rig, endpoint, send):
    notices(rig, endpoint, send, 'when = "never"')
    rig.run(*of("a", 1))
    rig.prune()
    rig.edit('when = "never"', "")
    rig.reprocess(to=frozenset({"crm"}))
    rig.deliver()
    assert sent(endpoint) == [1]
    rig.run(*of("a", 1))
    assert sent(endpoint) == [1]


@SENDS
@pytest.mark.parametrize("what", ["record", "capture"])
def test_forget_erases_what_is_remembered(rig, endpoint, send, what):
    notices(rig, endpoint, send, "concurrency = 1")
    first, *_ = rig.run(*of("a", 1, 1), *of("b", 2))
    if what == "record":
        rig.prune()
        rig.forget("a", processor="people")
    else:
        rig.forget(first)
    assert rig.sql("SELECT key FROM forebay_marks WHERE digest <> ''") == [("people:b",)]
    maintenance.unblock(rig.config, rig.store, ["a"], "people")  # or its events stay erased
    rig.run(*of("a", 1), *of("b", 2))
    assert sent(endpoint) == [1, 2, 1]


def test_a_table_takes_no_notices(rig):
    with pytest.raises(ConfigError, match="`send` is for events"):
        rig.configure(to_table(destination='send = "first"'))


@SENDS
def test_notices_need_an_id(rig, endpoint, send):
    with pytest.raises(ConfigError, match=r"crm\.send: .* processors\.people has no `id`"):
        rig.configure(to_http(endpoint, "", f'send = "{send}"').replace('id = "id"', ""))
        rig.config.compile()
