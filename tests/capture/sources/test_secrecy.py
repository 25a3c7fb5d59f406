"""Redacting URLs and headers, and masking bodies."""

import json
from urllib.parse import parse_qs, quote, quote_plus, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forebay.secrets import REDACTED
from tests.capture.sources.making import BODY, OTHER, SECRET, URL, request, source


def test_credentials_are_redacted_and_the_rest_is_kept():
    hidden = {"authorization": "Basic x", "proxy-authorization": "y", "cookie": "a=b"}
    hidden |= {"x-copy": f"key {OTHER}", "x-original-uri": f"/?k={quote_plus(SECRET)}"}
    sent = source("github").sign(request(BODY, hidden))
    url, headers = source("github", secret=[SECRET, OTHER]).redactor.redact(sent)
    assert (url, headers) == (URL, sent.headers | dict.fromkeys(hidden, REDACTED))
    assert sent.headers["cookie"] == "a=b"


@pytest.mark.parametrize(
    ("query", "redacted"),
    [
        ("a=%7e+&k=wrong&k=again&&b", "a=%7e+&k=[redacted]&k=[redacted]&&b"),
        ("%6b=wrong", "%6b=[redacted]"),
        (f"other=x{quote(SECRET)}&a=1", "other=[redacted]&a=1"),
        (f"other={SECRET.replace('_', '%5f')}", "other=[redacted]"),
        (f"a=1&{SECRET}", "a=1&[redacted]"),
    ],
)
def test_a_query_keeps_all_but_its_credentials(query, redacted):
    url, _ = source("api-key", query="k").redactor.redact(request(url=f"{URL}?{query}"))
    assert url == f"{URL}?{redacted}"


def test_a_token_header_is_redacted_even_when_wrong():
    _, headers = source("api-key", header="X-Key").redactor.redact(
        request(BODY, {"X-Key": "wrong"})
    )
    assert headers == {"x-key": REDACTED}


def test_a_short_secret_is_redacted_only_as_a_whole_value():
    sent = request(BODY, {"a": "123", "b": "91234"}, url=f"{URL}?a=123&b=91234")
    url, headers = source("hmac", secret="123").redactor.redact(sent)
    assert (url, headers) == (f"{URL}?a=[redacted]&b=91234", {"a": REDACTED, "b": "91234"})


def test_a_secret_beyond_ascii_is_found_as_it_arrives():
    sent = request(BODY, {"a": "pässwörd".encode().decode("latin-1")})
    assert source("hmac", secret="pässwörd").redactor.redact(sent)[1] == {"a": REDACTED}


@pytest.mark.parametrize(
    ("type", "body"),
    [
        ("microsoft-graph", '{"value": [ {"clientState" :\n"@", "n": 1.50}, {"clientState":"@"}]}'),
        ("microsoft-graph", '{"a": "\\"clientState\\": \\"x", "client\\u0053tate": "@"}'),
        ("microsoft-graph", '{"value": [{"clientState": "@'),
        ("slack", '{"event": {"token": "a user\'s", "text": "}"}, "token": "@"}'),
        ("slack", '{"event": {"bot_access_token": "@"}, "token": "@"}'),
        ("zoom", '{"payload": {}, "download_token": "@"}'),
        ("salesforce", "<n><SessionId>@</SessionId><SessionIdle>kept</SessionIdle></n>"),
        ("salesforce", '<o:SessionId a="b">@</o:SessionId>'),
        ("salesforce", '<n><SessionId xsi:nil="true"/>kept<SessionId/>kept</n>'),
    ],
)
def test_a_secret_in_the_body_is_masked_and_no_other_byte_changes(type, body):
    receiver = source(type, secret={"env": "NEVER_SET"})
    masked = receiver.mask(body.replace("@", '00D!a\\"b').encode())
    assert masked.decode() == body.replace("@", REDACTED)


def test_slacks_token_is_masked_in_a_command():
    masked = source("slack").mask(b"token=gIkuva&text=token%3Dx&my_token=1")
    assert masked == b"token=%5Bredacted%5D&text=token%3Dx&my_token=1"


@given(st.text(), st.text(), st.booleans())
def test_slacks_token_is_masked_in_an_interaction(text, token, ascii_only):
    def form(token):
        payload = {"text": text, "view": {"token": text}, "token": token, "after": text}
        return urlencode({"payload": json.dumps(payload, ensure_ascii=ascii_only)}).encode()

    masked = source("slack").mask(form(token))
    assert masked == form(REDACTED)
    assert json.loads(parse_qs(masked.decode())["payload"][0])["text"] == text
