"""What a processor makes of each sender's requests, when it sets nothing but an id."""

import json
from dataclasses import replace
from decimal import Decimal
from urllib.parse import urlencode

import pytest

from tests.capture.senders import cases_engineering, cases_messaging
from tests.capture.senders.by_hand import FORM
from tests.capture.senders.cases import case_of
from tests.capture.sources.making import request, source
from tests.processors.pipelines import build, run

WHOLE, EXACT, MILLI = 1799999941, Decimal("1799999941.25"), 1799999941250
BLOB = cases_engineering.BLOB

# An id expression; the event type of each record, by its id; their version; and the text in the
# request that names the first event, or None if the sender has no way to tell a retry.
EXPECTED = {
    "adyen": ("pspReference", {"P1": "AUTHORISATION", "P2": "REFUND"}, WHOLE, "P1"),
    "airtable": ("base.id", {"app1": None}, None, None),
    "auth0": ("log_id", {"9001": "ss", "9002": "s"}, EXACT, "9001"),
    "azure-devops": ("id", {"e1": "build.complete"}, EXACT, "e1"),
    "azure-event-grid": ("id", {"e1": BLOB, "e2": BLOB}, EXACT, "e1"),
    "bitbucket": ("repository.name", {"größe": "repo:push"}, None, "r1"),
    "box": ("source.id", {"7": "FILE.UPLOADED"}, WHOLE, "e1"),
    "calendly": ("payload.name", {"Zoë": "invitee.created"}, None, None),
    "chargebee": ("id", {"ev_1": "customer_changed"}, WHOLE, "ev_1"),
    "docusign": ("data.envelopeId", {"n1": "envelope-completed"}, EXACT, "n1"),
    "dropbox": ("list_folder.accounts[0]", {"dbid:1": None}, None, None),
    "gitea": ("number", {"7": "issues.opened"}, None, "d1"),
    "gocardless": ("id", {"EV1": "payments.confirmed", "EV2": "payments.paid_out"}, EXACT, "EV1"),
    "grafana": ("fingerprint", {"f1": "resolved", "f2": "firing"}, None, None),
    "greenhouse": ("payload.application.id", {"7": "candidate_stage_change"}, None, "e1"),
    "intercom": ("id", {"notif_1": "user.created"}, WHOLE, "notif_1"),
    "jira": ("issue.id", {"7": "jira:issue_updated"}, MILLI, "d1"),
    "line": ("webhookEventId", {"01A": "follow", "01B": "message"}, MILLI, "01A"),
    "linear": ("type", {"Issue": "Issue.update"}, EXACT, "d1"),
    "mailchimp": ("data.email", {"zoe@example.com": "subscribe"}, WHOLE, None),
    "mailgun": ("id", {"e1": "delivered"}, EXACT, "e1"),
    "mandrill": ("event", {"send": "send", "open": "open"}, WHOLE, "m1"),
    "okta": ("uuid", {"u1": "user.lifecycle.create", "u2": "user.lifecycle.activate"}, EXACT, "u1"),
    "paddle": ("data.id", {"ctm_1": "customer.updated"}, EXACT, "evt_1"),
    "pagerduty": ("event.id", {"e1": "incident.resolved"}, EXACT, "e1"),
    "postmark": ("MessageID", {"m1": "Delivery"}, None, None),
    "quickbooks": (
        "id",
        {"e1": "qbo.invoice.updated.v1", "e2": "qbo.customer.updated.v1"},
        WHOLE,
        "e1",
    ),
    "razorpay": ("payload.payment.entity.id", {"pay_1": "payment.captured"}, None, "E1"),
    "recurly": ("uuid", {"s1": "subscription.renewed"}, None, "n1"),
    "sanity": ("_id", {"post-1": None}, None, None),
    "sendgrid-inbound": ("subject", {"Größe": None}, None, None),
    "sentry": ("data.issue.id", {"7": "issue.created"}, None, "r1"),
    "sharepoint": ("resource", {"a": None, "b": None}, None, None),
    "square": ("data.id", {"p1": "payment.updated"}, None, "e1"),
    "telegram": ("message.message_id", {"3": "message"}, None, "71"),
    "trello": ("model.id", {"b1": "updateCard"}, EXACT, "a1"),
    "twitch": ("event.user_id", {"7": "channel.follow"}, None, "m1"),
    "typeform": ("form_response.form_id", {"f1": "form_response"}, None, "e1"),
    "vercel": ("id", {"e1": "deployment.ready"}, MILLI, "e1"),
    "webflow": ("payload.name", {"Contact": "form_submission"}, None, None),
    "woocommerce": ("id", {"7": "order.updated"}, None, None),
    "workos": ("data.id", {"user_1": "user.created"}, EXACT, "event_1"),
    "xero": ("resourceId", {"i1": "INVOICE.CREATE", "i2": "INVOICE.UPDATE"}, EXACT, "QWERTY"),
    "zendesk": ("detail.id", {"7": "zen:event-type:user.created"}, WHOLE, "e1"),
}


def sample(name):
    return case_of(name).sign(case_of(name).secret)


def results(name, sent, **keys):
    found = run(build(source=case_of(name).source(name), **keys), sent.body, sent.headers)
    assert [result.error for result in found if result.outcome != "output"] == []
    return found


def dedupes(name, sent):
    return [result.dedupe for result in results(name, sent)]


def edited(sent, old, new):
    headers = {name: new if value == old else value for name, value in sent.headers.items()}
    changed = replace(sent, body=sent.body.replace(old.encode(), new.encode()), headers=headers)
    assert changed != sent
    return changed


@pytest.mark.parametrize("name", EXPECTED)
def test_records_event_types_and_versions(name):
    id, types, version, _ = EXPECTED[name]
    found = results(name, sample(name), id=id)
    assert [(each.id, each.event_type, each.version and each.version.parts) for each in found] == [
        (id, type, version and (version,)) for id, type in types.items()
    ]


@pytest.mark.parametrize("name", EXPECTED)
def test_only_the_same_event_is_a_duplicate(name):
    sent, event = sample(name), EXPECTED[name][-1]
    first = dedupes(name, sent)[0]
    assert (first is None) == (event is None)
    if event:
        assert dedupes(name, edited(sent, event, "99"))[0] not in (first, None)


@pytest.mark.parametrize(
    ("name", "first", "again"),
    [
        ("docusign", '"retryCount": 0', '"retryCount": 1'),
        ("linear", "1800000000000", "1800000060000"),
        ("mailgun", "a1" * 25, "0" * 50),
        ("okta", "d1", "d2"),
        ("paddle", "ntf_1", "ntf_2"),
    ],
)
def test_a_retry_with_another_body_is_a_duplicate(name, first, again):
    sent = sample(name)
    assert dedupes(name, edited(sent, first, again)) == dedupes(name, sent)


@pytest.mark.parametrize(
    ("name", "first", "then"),
    [
        ("adyen", '"success": "true"', '"success": "false"'),
        ("azure-event-grid", "BlobCreated", "BlobDeleted"),
        ("jira", '"7"', '"8"'),
        ("mailgun", "1799999941", "1800099941"),
        ("telegram", "hello", "goodbye"),
        ("trello", "b1", "b2"),
        ("typeform", "f1", "f2"),
    ],
)
def test_another_event_under_the_same_id_is_no_duplicate(name, first, then):
    sent = sample(name)
    assert not set(dedupes(name, edited(sent, first, then))) & set(dedupes(name, sent))


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"sharepoint"}))
def test_a_body_of_another_shape_is_one_record(name):
    [result] = results(name, request({"note": "hello"}))
    assert (result.record, result.dedupe, result.version) == ({"note": "hello"}, None, None)


def test_a_zendesk_trigger_may_send_one_ticket_many_times():
    ticket = {"id": "7", "type": "incident", "time": "2027-01-15T07:59:01Z"}
    [result] = results("zendesk", request(ticket))
    assert (result.dedupe, result.version, result.event_type) == (None, None, None)


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("line", request({"destination": "U1", "events": []})),
        ("mandrill", request(urlencode({"mandrill_events": "[]"}).encode(), FORM)),
        ("xero", request({"events": [], "firstEventSequence": 0, "lastEventSequence": 0})),
    ],
)
def test_the_empty_batch_that_tries_an_endpoint_has_no_records(name, sent):
    assert results(name, sent) == []


def test_event_grid_in_the_cloudevents_schema():
    event = {"specversion": "1.0", "id": "e1", "type": BLOB, "time": "2027-01-15T07:59:01Z"}
    sent = request(event, {"Content-Type": "application/cloudevents+json"})
    [result] = results("azure-event-grid", sent)
    assert (result.event_type, result.version.seconds, bool(result.dedupe)) == (BLOB, WHOLE, True)


def test_auth0_in_json_lines():
    lines = "\n".join(map(json.dumps, json.loads(sample("auth0").body)))
    assert dedupes("auth0", request(lines.encode())) == dedupes("auth0", sample("auth0"))


def test_a_full_batch_from_mandrill():
    sent = cases_messaging.mandrill(case_of("mandrill").secret, count=1000)
    assert len(sent.body) > 128 * 1024
    assert isinstance(case_of("mandrill").source("mandrill").admit(sent), str)
    assert len(results("mandrill", sent)) == 1000


def test_a_mailgun_route_that_posts_multipart():
    proof = cases_messaging.mailgun_proof(case_of("mailgun").secret, "d4" * 25)
    sent = cases_messaging.multipart({"subject": "Größe"} | proof)
    capture = case_of("mailgun").source("mailgun").capture(sent, "c1", "in")
    [result] = results("mailgun", capture)
    assert (result.record["subject"], result.record["token"]) == ("Größe", "[redacted]")


def test_the_signature_that_atlassian_publishes():
    signature = "sha256=a4771c39fbe90f317c7824e83ddef3caae9cb3d976c214ace1f2937e133263c9"
    sent = request(b"Hello World!", {"X-Hub-Signature": signature})
    assert isinstance(source("jira", secret="It's a Secret to Everybody").admit(sent), str)


def test_a_signature_made_by_sanitys_package():
    signature = "t=1800000000000,v1=jdBCe7bLgEUMwN98P6GfbtKiWITuGY0HWCsWXNxSpMg"
    sent = request(b'{"_id":"post-1","_type":"post"}', {"sanity-webhook-signature": signature})
    assert isinstance(source("sanity", secret="a-secret").admit(sent), str)
