"""Rows that a user writes, and so each general mechanism on its own."""

import gzip
import hmac
import json
import tomllib
from base64 import b64encode
from dataclasses import replace
from urllib.parse import quote, urlencode
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capture.messages import Rejected
from capture.schemes.bodies import BodyField
from capture.sources.masks import mask
from forebay.errors import ConfigError
from forebay.secrets import REDACTED
from operations.config import load
from operations.services.sending import build_request
from tests.capture.sources.making import BODY, NOW, SECRET, URL, rejection, request, source

STAMP = str(int(NOW))
HMAC = "verify = { type = 'hmac' }\n"


def custom(row, **keys):
    return source("custom", sender=tomllib.loads(row), **keys)


def signed(message, key=None):
    return hmac.digest(key or SECRET.encode(), message, "sha256").hex()


@pytest.mark.parametrize(
    ("form", "secret"), [("hex", "00FF10"), ("base64", b64encode(b"\0\xff\x10").decode())]
)
def test_a_key_may_be_encoded(form, secret):
    receiver = source("hmac", key=form, secret=secret)
    assert receiver.admit(request(BODY, {"X-Webhook-Signature": signed(BODY, b"\0\xff\x10")}))
    with pytest.raises(ConfigError, match=f"it is not {form}"):
        source("hmac", key=form, secret="z!").prepare()


def test_any_of_several_headers_may_hold_the_signature():
    receiver = source("hmac", header=["Sig-1", "Sig-2"])
    assert receiver.admit(request(BODY, {"Sig-1": "0" * 64, "Sig-2": signed(BODY)}))
    assert rejection(receiver, request(BODY, {"Sig-3": signed(BODY)})).reason.endswith("missing")


@pytest.mark.parametrize(("position", "layout"), [(1, "{time},{mac}"), (2, "{mac}, {time}")])
def test_the_time_may_be_known_by_its_position(position, layout):
    receiver = custom(
        "[verify]\ntype = 'hmac'\nsigned = '${timestamp}.${body}'\n"
        f"timestamp_position = {position}"
    )
    value = layout.format(time=STAMP, mac=signed(f"{STAMP}.".encode() + BODY))
    sent = request(BODY, {"X-Webhook-Signature": value})
    assert receiver.admit(sent) == receiver.admit(receiver.sign(request())) == "#1"
    assert "old" in rejection(receiver, replace(sent, received_at=NOW + 301)).reason


def test_the_time_may_be_in_the_signed_body():
    receiver = custom("verify = { type = 'hmac', timestamp_field = 'at', timestamp_unit = 'ms' }")
    sent = receiver.sign(request({"at": 5}))
    assert json.loads(sent.body) == {"at": NOW * 1000}
    assert receiver.admit(sent)
    assert "old" in rejection(receiver, replace(sent, received_at=NOW + 301)).reason


@pytest.mark.parametrize("count", [2, 2000])
def test_every_item_of_a_batch_must_verify(count):
    receiver = custom(
        "[verify]\ntype = 'hmac'\neach = 'items[].item'\nfield = 'proof.mac'\n"
        """signed = "${field('id')}:${field('gone')}:${field('sum.value')}" """
    )
    good = {"item": {"id": "é", "sum": {"value": 5}, "proof": {"mac": signed("é::5".encode())}}}
    items = [good] * count
    assert receiver.admit(request({"items": items}))
    assert receiver.admit(receiver.sign(request({"items": [{"item": {"id": 1}}] * count})))
    for bad in ({"item": good["item"] | {"id": "e"}}, {"item": None}, {}, 7):
        rejection(receiver, request({"items": [*items, bad]}))
        rejection(receiver, request({"items": [bad, *items]}))
    assert "items at items[].item" in rejection(receiver, request({"items": []})).reason


def as_multipart(fields):
    head = 'Content-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    return "".join(f"--b\r\n{head.format(*field)}" for field in fields.items()) + "--b--"


@pytest.mark.parametrize("write", [json.dumps, urlencode, as_multipart])
def test_a_signature_that_leaves_the_payload_out_is_good_for_one_body(write):
    row = (
        "[verify]\ntype = 'hmac'\nfield = 'mac'\ntimestamp_field = 'at'\nnonce_field = 'nonce'\n"
        """signed = "${timestamp}${field('nonce')}" """
    )
    nonce = uuid4().hex
    proof = {"at": STAMP, "nonce": nonce, "mac": signed(f"{STAMP}{nonce}".encode())}
    real, forged = (request(write(proof | {"sum": sum}).encode()) for sum in (1, 2))
    rejection(custom(row, secret="another"), forged)  # which does not use the signature up
    assert custom(row).admit(real) == custom(row).admit(real) == "#1"
    refused = rejection(custom(row), forged)
    assert "another body" in refused.reason and not refused.recheckable
    assert nonce.encode() not in custom(row).mask(real.body)


ECHO = (
    HMAC
    + """[handshake]
verified = false
body = '''{"echo": "${query('code')}"}'''
headers = { X-Echo = "${header('X-Code')}" }"""
)


@given(st.text(min_size=1))
def test_an_echo_stays_text(code):
    asked = request(b"", {"X-Code": "a b"}, url=f"{URL}?{urlencode({'code': code})}")
    reply = custom(ECHO).admit(asked)
    assert json.loads(reply.body) == {"echo": code}
    assert reply.headers["x-echo"] == "a b"
    assert reply.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    ("value", "reason"),
    [("a\r\nSet-Cookie: b", "cannot go back"), ("x" * 5000, "over 4,096"), ("", "is missing")],
)
def test_what_cannot_be_echoed_is_refused(value, reason):
    asked = request(b"", {"X-Code": value}, url=f"{URL}?code=1")
    assert reason in rejection(custom(ECHO), asked).reason


def test_a_row_gives_the_defaults_of_its_sources_keys():
    row = HMAC + "methods = 'PUT'\nprobes = true"
    assert (custom(row).methods, custom(row).probes) == (("PUT",), True)
    assert custom(row, methods="POST").methods == ("POST",)


PROOF = """[sources.a.sender.handshake]\nbody = "${proof}"\nproof.of = "${%s('code')}"\n"""


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("", "sources.a.sender.verify: this key is required"),
        ("verify = []", "uses the secret"),
        ("verify.type = 'hmc'", "sender.verify.type: there is no type 'hmc'. Did you mean 'hmac'"),
        ("verify = { type = 'hmac', hedaer = 'X' }", "hedaer: .* Did you mean 'header'"),
        ("verify.type = 'basic'", "sender.verify needs username"),
        ("verify = { type = 'hmac', field = 'mac' }", "in the body cannot cover it"),
        ("verify = { type = 'token', field = 'a..b' }", "verify.field: 'a..b' is not a path"),
        ("verify = { type = 'token', field = 'a', each = 'b' }", "'b' names no list"),
        (HMAC + "mask = 'a.*'", "mask: 'a.*' is not of the right form"),
        (HMAC + "methods = 'GET'", "anyone could change the query"),
        (HMAC + "handshake.status = 200", "every POST would be taken for a handshake"),
        (HMAC + "handshake.when = 'type == 1'", "handshake.when: .* is not a condition"),
        (HMAC + """handshake.body = "{${query('a')}}" """, "inside double quotes"),
        (HMAC + "handshake.body = '${proof}'", "go together"),
        (
            HMAC + """handshake = { body = "${query('a')}", headers.Content-Type = "text/html" }""",
            "follows from the body",
        ),
        (HMAC + PROOF % "field" + "verified = false", "forge events"),
        (HMAC + PROOF % "header", "forge events"),
        ("""verify = { type = 'hmac', signed = "${field('a')}" }\n""" + PROOF % "field", "forge"),
    ],
)
def test_a_row_that_cannot_work_safely_says_why(tmp_path, row, message):
    file = tmp_path / "forebay.toml"
    file.write_text(f"[sources.a]\ntype = 'custom'\nsecret = 'abcdef1'\n[sources.a.sender]\n{row}")
    with pytest.raises(ConfigError, match=message):
        load(file)


names = st.sampled_from(["a", "b", "é"])
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4) | names,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=12,
)


@given(st.dictionaries(names, documents), st.lists(names | st.integers(0, 1), max_size=3), names)
def test_a_field_is_what_parsing_the_whole_body_would_find(document, steps, first):
    found = document
    for step in (first, *steps):
        fits = isinstance(found, dict) or (isinstance(found, list) and step in range(len(found)))
        found = None if not fits else found.get(step) if isinstance(found, dict) else found[step]
    expected = "" if found is None else found if isinstance(found, str) else json.dumps(found)
    path = first + "".join(f"[{step}]" if step in (0, 1) else f".{step}" for step in steps)
    assert BodyField(path).read(json.dumps(document).encode()).decode() == expected


@given(st.dictionaries(names, documents), st.booleans())
def test_a_mask_hides_the_texts_at_its_paths_and_nothing_else(document, escaped):
    def model(value, path=()):
        if isinstance(value, list):
            return [model(item, path) for item in value]
        if isinstance(value, dict):
            return {name: model(item, (*path, name)) for name, item in value.items()}
        hidden = path[:2] == ("a", "b") or "é" in path
        return REDACTED if hidden and isinstance(value, str) else value

    masked = mask(json.dumps(document, ensure_ascii=escaped).encode(), ["a.b", "**.é"])
    assert masked.decode() == json.dumps(model(document), ensure_ascii=escaped)


@pytest.mark.parametrize(
    ("path", "name", "hidden"),
    [
        ("auth.key", "auth[key]", True),
        ("auth.key", "auth.key", True),
        ("auth.key", "auth[0][key]", True),
        ("auth[key]", "auth[key]", True),
        ("auth[].key", "auth[][key]", True),
        ("**.key", "a[b][key]", True),
        ("**.clé", "clé[]", True),
        ("auth.key", "auth[key][kind]", False),
        ("**.key", "a[monkey]", False),
    ],
)
def test_a_mask_finds_a_forms_field_however_its_path_is_spelled(path, name, hidden):
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n--b--\r\n'
    for form in (
        lambda value: f"id=7&{name}={quote(value)}&n=1",
        lambda value: f"{quote(name)}={quote(value)}",
        lambda value: part.format(name, value),
    ):
        assert mask(form("s3").encode(), [path]).decode() == form(REDACTED if hidden else "s3")


@pytest.mark.parametrize("field", ["auth.token", "auth[token]"])
def test_a_token_that_verifies_in_a_form_is_masked_there(field):
    receiver = source("custom", sender={"verify": {"type": "token", "field": field}})
    sent = receiver.sign(request(b"id=7"))
    assert receiver.admit(sent) == "#1"
    assert receiver.mask(sent.body).decode() == f"id=7&{quote(field)}={quote(REDACTED)}"


@pytest.mark.parametrize("path", ["auth.key", "**.key", "payload.auth.key"])
def test_a_mask_reaches_the_json_in_a_forms_payload(path):
    def form(key):
        return f"payload={quote(json.dumps({'auth': {'key': key}}))}".encode()

    assert mask(form("s3"), [path]) == form(REDACTED)


def test_a_mask_that_could_hide_nothing_is_refused():
    with pytest.raises(ValueError, match="cannot hide a column"):
        source("custom", format="csv", sender={"verify": {"type": "token"}, "mask": "pin"})


def test_a_trial_uses_the_sources_method_and_may_use_another_secret():
    receiver = source("hmac", methods="PUT")
    sent = build_request(receiver, URL, BODY, headers=(), query=(), signed=True, secret="other")
    assert source("hmac", methods="PUT", secret="other").admit(sent) == "#1"


@pytest.mark.parametrize("charset", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("form", ['{"é": 1, "token": "%s"}', "<é><token>%s</token></é>"])
def test_a_secret_is_masked_in_any_charset_and_compressed(form, charset):
    body, masked = ((form % value).encode(charset) for value in ("s3", REDACTED))
    assert mask(body, ["token"]) == masked
    assert gzip.decompress(mask(gzip.compress(body), ["token"])) == masked
    assert mask(compressed := gzip.compress(body), ["other"]) == compressed


def test_a_token_is_found_under_a_forms_brackets_and_not_sought_in_a_compressed_body():
    receiver = source("custom", sender={"verify": {"type": "token", "field": "auth.token"}})
    body = receiver.sign(request(b"id=7")).body.replace(b"auth.token", b"auth%5Btoken%5D")
    assert receiver.admit(request(body)) == "#1"
    with pytest.raises(Rejected, match="compressed or not UTF-8"):
        receiver.admit(request(gzip.compress(body)))
