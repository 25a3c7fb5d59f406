"""One list says what needs attention, for `status`, the overview and alerts."""

import pytest

from capture.tables import rejections
from forebay.clock import Ids
from forebay.errors import cause
from forebay.private import without_values
from processors.delivery.outbox.controls import set_paused
from tests.operations.test_alerts import PEOPLE, chat, to_crm, told

__all__ = ["chat"]


def attention(rig):
    """Without the complaint that no process is running, as none is in a rig."""
    found = rig.status()["attention"]
    return {one["kind"]: one["text"] for one in found if one["kind"] != "process"}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((503, {}, '{\n  "error": "down"\n}'), 'HTTP 503: «{ "error": "down" }»'),
        ((429, {"retry-after": "3600"}, ""), "held by Retry-After until"),
    ],
)
def test_a_destination_that_fails_below_its_breaker(rig, chat, endpoint, reply, words):
    endpoint.respond = lambda request: reply
    rig.configure(chat.tables + to_crm(endpoint))
    assert attention(rig) == {}
    rig.run([{"id": number} for number in range(4)])
    assert words in attention(rig)["failing"]
    assert told(rig, chat) == []
    assert told(rig, chat, 60) == [f"[Forebay] Alert: {without_values(attention(rig)['failing'])}"]

    endpoint.respond = lambda request: 200
    rig.later(3600)
    assert attention(rig) == {}
    assert told(rig, chat) == ["[Forebay] Resolved: The destination crm is no longer failing."]


def test_one_delivery_that_fails_while_later_ones_succeed(rig, endpoint):
    endpoint.respond = lambda request: 500 if request.json["id"] == 1 else 200
    rig.configure(to_crm(endpoint))
    rig.run({"id": 1})
    rig.run({"id": 2})
    assert "1 delivery to retry, after `HTTP 500`" in attention(rig)["failing"]


def test_a_transform_that_fails(rig):
    (rig.folder / "broken.py").write_text("def run(record, context):\n    return record['city']\n")
    rig.configure(f'{PEOPLE}transform = "broken.py:run"')
    rig.run({"id": 1})
    assert "KeyError: «'city'»" in attention(rig)["failing"]


def test_what_is_held_is_shown_and_only_a_forced_pause_is_an_alert(rig, chat, endpoint):
    rig.configure(chat.tables + to_crm(endpoint) + '[sources.shop]\ntype = "open"')
    set_paused(rig.store, "crm", True)
    rig.capture({}, source="shop")
    rig.run({"id": 1})
    assert "crm is paused, with 1 delivery waiting" in attention(rig)["paused"]
    assert "No processor takes its captures" in attention(rig)["held"]
    assert told(rig, chat) == []
    rig.sql("UPDATE forebay_destinations SET pause_reason = 'Restored.' WHERE name = 'crm'")
    assert told(rig, chat) == [f"[Forebay] Alert: {attention(rig)['paused']}"]


def test_one_rejection_is_shown_until_requests_are_accepted_again(rig):
    rig.configure(PEOPLE)
    row = dict.fromkeys(("method", "url", "client", "headers"), "") | {"source": "hr", "size": 1}
    with rig.store.write() as transaction:
        when = {"id": Ids().new(rig.clock()), "received_at": rig.clock()}
        transaction.insert(rejections, [row | when | {"reason": "no secret matches"}])
    rig.clock.advance(3600)
    assert "has rejected 1 request. The last: `no secret matches`" in attention(rig)["rejections"]
    rig.run({"id": 1})
    assert attention(rig) == {}


def test_a_pull_that_fails(rig, endpoint):
    api = f'[apis.hr]\nbase_url = "{endpoint.url}"\n'
    rig.configure(
        f'{PEOPLE}{api}[pulls.staff]\nsource = "hr"\napi = "hr"\nurl = "people"\ndeletes = true'
    )
    rig.sql("DELETE FROM forebay_pulls")
    rig.sql("INSERT INTO forebay_pulls (name, error) VALUES ('staff', 'a 500')")
    assert attention(rig)["failing"] == "The pull staff is failing. Its run met `a 500`"


def test_a_traceback_is_cut_to_its_exception_unless_it_is_a_reply():
    trace = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\nOops: one\ntwo'
    assert cause(trace) == "Oops: one two"
    assert cause(f"HTTP 500: {trace}").startswith("HTTP 500: Traceback")
