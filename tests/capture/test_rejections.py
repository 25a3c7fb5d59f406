import json

import pytest

from capture import rejections
from capture.messages import Request
from capture.rejections import RejectionLog, recheck
from capture.sources import SOURCE_TYPES, Rejected
from capture.tables import load_captures
from forebay.clock import Ids
from tests.support.project import SIGNED_SOURCE, signature

MIB = 2**20


def stripe(secret):
    return SOURCE_TYPES["stripe"](type="stripe", secret=secret)


@pytest.fixture
def log(rig):
    log, ids, source = RejectionLog(rig.store), Ids(), stripe("whsec_mistyped")

    def reject(body=b"{}", name="hr", secret="whsec_genuine"):
        request = Request("POST", "http://a/hooks/hr", {}, body, "127.0.0.1", rig.clock())
        request = stripe(secret).sign(request)
        with pytest.raises(Rejected) as caught:
            source.admit(request)
        log.add(id := ids.new(rig.clock()), name, source.redactor, request, caught.value)
        return id

    log.reject = reject
    return log


def logged(rig, name="hr"):
    query = f"SELECT id FROM forebay_rejections WHERE source = '{name}' ORDER BY id"
    return [id for (id,) in rig.sql(query)]


def test_recheck_verifies_as_of_arrival_and_admits_once(rig, log):
    arrival = rig.clock()
    genuine, forged = log.reject(b'{"id": 1}'), log.reject(secret="whsec_forged")
    log.flush(arrival)
    rig.clock.advance(86400)
    assert list(recheck(rig.store, "hr", stripe("whsec_mistyped"))) == [False, False]
    assert list(recheck(rig.store, "hr", stripe("whsec_genuine"))) == [True, False]
    assert list(recheck(rig.store, "hr", stripe("whsec_genuine"))) == [False]
    with rig.store.read() as transaction:
        [capture] = load_captures(transaction, [genuine, forged])
    assert (capture.id, capture.received_at, capture.body) == (genuine, arrival, b'{"id": 1}')
    assert rig.sql("SELECT capture_id FROM forebay_inbox") == [(genuine,)]


@pytest.mark.parametrize("version", ["false", '"n"'])
@pytest.mark.parametrize("by", ["process", "reprocess"])
def test_a_rechecked_change_is_held_back_behind_a_newer_one(rig, log, endpoint, version, by):
    processor = f'source = "hr"\nid = "id"\nversion = {version}\nto = "crm"\n'
    rig.configure(
        f"[processors.one]\n{processor}[processors.two]\n{processor}"
        f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"\n'
    )
    log.reject(b'{"id": 1, "n": 1}')
    log.reject(b'{"id": 2, "n": 1}')
    log.flush(rig.clock())
    rig.clock.advance(60)
    rig.run({"id": 1, "n": 2})
    assert list(recheck(rig.store, "hr", stripe("whsec_genuine"))) == [True, True]
    if by == "reprocess":
        rig.reprocess("one")
    rig.run()

    for name in ("one", "two"):
        sent = [r.json for r in endpoint.requests if r.headers["x-forebay-processor"] == name]
        assert sent == list(rig.records(name).values()) == [{"id": 1, "n": 2}, {"id": 2, "n": 1}]
    held = {letter["processor"] for letter in rig.dead()}
    assert held == ({"one", "two"} if by == "process" else {"two"})
    rig.retry(resend=True)
    rig.run()
    assert endpoint.requests[-1].json == {"id": 1, "n": 1}
    rig.prune()
    assert rig.sql("SELECT * FROM forebay_rechecked") == []


def test_a_rechecked_request_reads_as_an_accepted_one(rig, log, monkeypatch):
    monkeypatch.setattr("forebay.secrets._hidden", ("hooks/hr",))  # as the password of a store is
    id = log.reject()
    log.flush(rig.clock())
    assert list(recheck(rig.store, "hr", stripe("whsec_genuine"))) == [True]
    with rig.store.read() as transaction:
        assert load_captures(transaction, [id])[0].url == "http://a/hooks/hr"


def test_a_flood_is_dropped_past_its_allowance_and_spares_other_sources(rig, log):
    for _ in range(50):
        log.reject(bytes(MIB))
        log.flush(rig.clock())
    quiet = log.reject(bytes(MIB), "other")
    rig.clock.advance(1)
    later = log.reject(bytes(MIB))
    log.flush(rig.clock())
    assert (len(logged(rig)), logged(rig)[-1], logged(rig, "other")) == (32, later, [quiet])


def test_the_oldest_give_way_to_the_bound_on_size(rig, log, monkeypatch):
    monkeypatch.setattr(rejections, "KEPT_BYTES", 50_000)
    quiet = log.reject(name="other")
    ids = [log.reject(bytes(10_000)) for _ in range(10)]
    log.flush(rig.clock())
    assert (logged(rig), logged(rig, "other")) == (ids[-4:], [quiet])


def test_they_are_kept_for_three_days(rig, log):
    log.reject()
    log.flush(rig.clock())
    rig.clock.advance(2 * 86400)
    recent = log.reject()
    log.flush(rig.clock())
    assert len(logged(rig)) == 2
    log.flush(rig.clock() + 86401)
    assert logged(rig) == [recent]


def test_expiry_goes_on_at_the_next_flush_until_none_is_left(rig, log, monkeypatch):
    monkeypatch.setattr(rejections, "_EXPIRY_BATCH", 2)
    ids = [log.reject() for _ in range(3)]
    log.flush(rig.clock())
    rig.clock.advance(4 * 86400)
    log.flush(rig.clock())
    assert logged(rig) == ids[2:]
    log.flush(rig.clock())
    assert logged(rig) == []


def test_a_mistyped_secret_is_corrected_from_the_command_line(served):
    served.serve(SIGNED_SOURCE)
    assert served.post(b"1", headers=signature(b"1", "the-senders-secret")).status == 401
    assert served.request("POST", "/hooks/hr", b"2").status == 401
    served.rejections(2)
    assert [row["kept"] for row in served.rows("rejected")] == [True, False]
    served.serve('[sources.hr]\ntype = "hmac"\nsecret = "the-senders-secret"')
    said = served.run("recheck", "hr")
    assert "Admitted 1 of 1" in said and "held back" in said
    assert [one.body for one in served.captures()] == [b"1"]


def test_the_person_api_sends_a_wrong_token_and_then_the_event_again(served_on_each_store):
    served = served_on_each_store
    source = '[sources.hr]\ntype = "person-api"\nsecret = "right-person-token"\n'
    served.serve(source + '[processors.p]\nsource = "hr"')
    body = json.dumps({"data": {"id": "e1", "attributes": {"eventType": "updated"}}})
    statuses = [
        served.request("POST", "/hooks/hr", body, {"X-Person-Api-Token": token}).status
        for token in ("wrong-person-token", "right-person-token")
    ]
    assert statuses == [401, 200]
    [rejection] = served.rejections(1)
    assert rejection.body is None and "person-token" not in rejection.headers
    served.run("process", "--once")
    assert [row["data"] for row in served.rows("records", "p")] == [json.loads(body)]
