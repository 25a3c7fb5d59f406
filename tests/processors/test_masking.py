"""A secret in a body stays masked, whatever becomes of the source that took it."""

from contextlib import closing

import pytest

from capture.messages import Rejected, Request
from capture.rejections import RejectionLog, recheck
from capture.spool import Spool
from capture.tables import store_captures
from forebay import exact_json
from forebay.secrets import REDACTED
from operations.services.trace import find_capture, find_rejection

SOURCE = """
[sources.hr]
type = "custom"
secret = "correct-horse-battery"
sender = { verify = { type = "token", field = "auth" }, mask = "pin" }
"""
PROCESSOR = '[processors.people]\nsource = "hr"\nid = "id"\n'
MASKED = {"id": 1, "auth": REDACTED, "pin": REDACTED}


@pytest.fixture
def taken(rig, tmp_path):
    """The id of a capture that went by way of the spool."""
    rig.configure(SOURCE + PROCESSOR)
    sent = rig.make({"id": 1, "auth": "correct-horse-battery", "pin": "4711"})
    request = Request("POST", sent.url, {"accept": "*/*"}, sent.body, "", sent.received_at)
    with closing(Spool(tmp_path / "spool.db", 2**20)) as spool:
        spool.add([rig.config.plan.sources["hr"].capture(request, sent.id, "hr")])
        store_captures(rig.store, spool.oldest(1, 2**20))
    return sent.id


def shown(rig, id):
    capture = find_capture(rig.config, rig.store, id)
    assert capture.headers == {"accept": "*/*"}
    return exact_json.loads(capture.body)


@pytest.mark.parametrize(
    "source",
    ["", SOURCE.replace('"auth"', '"key"').replace(', mask = "pin"', "")],
    ids=["another type", "another row"],
)
def test_after_the_source_has_changed(rig, taken, source):
    rig.configure(source + PROCESSOR)
    rig.run({"id": 2, "auth": "no secret"})
    assert rig.records() == {"1": MASKED, "2": {"id": 2, "auth": "no secret"}}
    assert shown(rig, taken) == MASKED


def test_after_the_source_has_gone(rig, taken):
    rig.configure(SOURCE.replace("sources.hr]", "sources.erp]"))
    del rig.config.plan.sources["hr"]
    assert shown(rig, taken) == MASKED


def test_a_mask_that_was_a_mistake_can_be_lifted(rig, taken):
    rig.run()
    rig.edit("mask =", "unmask =")
    rig.reprocess()
    assert rig.records()["1"] == shown(rig, taken) == MASKED | {"pin": "4711"}


def test_a_rejected_request_keeps_its_masks_through_a_recheck(rig):
    rig.configure('[sources.hr]\ntype = "hmac"\nsecret = "correct-horse-battery"\n' + PROCESSOR)
    source, sent = rig.config.plan.sources["hr"], rig.make({"id": 1, "pin": "4711"})
    log, why = RejectionLog(rig.store), Rejected("no match", recheckable=True)
    log.add(sent.id, "hr", source.redactor, source.sign(sent), why, ["pin"])
    log.flush(rig.clock())
    assert "4711" not in find_rejection(rig.config, rig.store, sent.id)["body"]
    assert list(recheck(rig.store, "hr", source)) == [True]
    rig.run()
    assert rig.records() == {"1": {"id": 1, "pin": REDACTED}}
