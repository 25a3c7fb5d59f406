import json
from urllib.parse import parse_qs

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from pydantic import ValidationError

from capture.messages import Reply
from tests.capture.sources.making import URL, captured, request, source


def reply(type="open", value="", **response):
    keys = {"response": response} if response else {}
    sent = request(b"", {"X-Id": value}, url=f"{URL}?q=a+b")
    return source(type, **keys).reply(captured(sent))


def test_the_usual_reply_names_the_capture():
    assert (reply().status, json.loads(reply().body)) == (200, {"id": "c1"})
    assert (reply(status=202).status, reply(status=202).body) == (202, reply().body)
    assert reply(status=204) == Reply(204)


def test_senders_get_the_reply_that_they_require():
    assert (reply("slack").status, reply("slack").body) == (200, b"")
    assert reply("microsoft-graph").status == reply("microsoft-graph", body="ok").status == 202
    assert reply("twilio").body == b"<Response/>"
    assert reply("twilio").headers["content-type"] == "text/xml"
    acknowledgement = etree.fromstring(reply("salesforce").body)
    assert acknowledgement.findtext(".//{http://soap.sforce.com/2005/09/outbound}Ack") == "true"


def test_a_template_has_four_functions():
    body = "[${capture_id()}] ${received_at()} ${header('x-ID')} ${query(\"q\")} ${query('no')}."
    answer = reply(value="<7>", body=body)
    assert answer.body == b"[c1] 2027-01-15T08:00:00.000Z <7> a b ."
    assert answer.headers["content-type"].startswith("text/plain")


@given(st.text())
def test_a_value_stays_text_in_every_content_type(value):
    slot = "${header('X-Id')}"
    assert json.loads(reply(value=value, body=f'{{"v": "{slot}"}}').body) == {"v": value}
    element = etree.fromstring(reply(value=value, body=f"<a b='{slot}'>{slot}</a>").body)
    assert (len(element), element.keys()) == (0, ["b"])
    assert not value.isprintable() or element.get("b") == value
    form = reply(value=value, body=f"v={slot}", content_type="application/x-www-form-urlencoded")
    assert parse_qs(form.body.decode(), keep_blank_values=True) == {"v": [value]}


@pytest.mark.parametrize(
    ("type", "response", "message"),
    [
        ("open", {"status": 302}, "200 to 299"),
        ("open", {"status": 204, "body": "ok"}, "has no body"),
        ("open", {"body": "${captureid()}"}, "Did you mean 'capture_id'"),
        ("open", {"body": "${a.b}"}, "one function"),
        ("open", {"body": "{\"n\": ${query('n')}}"}, "inside double quotes"),
        ("open", {"body": "f(${query('n')})", "content_type": "text/javascript"}, "escaped"),
        ("open", {"content_type": "text/plain\r\nx: y"}, "pattern"),
        ("person-api", {"status": 202}, "only 200"),
    ],
)
def test_a_bad_response_does_not_load(type, response, message):
    with pytest.raises(ValidationError, match=message):
        source(type, response=response)
