import subprocess
import sys
from decimal import Decimal
from typing import ClassVar

import pytest

from forebay.errors import ConfigError, DataError
from forebay.exact_json import dumps, encode, loads
from processors.results import WHOLE_CAPTURE, NotFound, Retry, TransientError
from tests.processors.pipelines import CAPTURE_ID, Anywhere, build, data, error, one, run, sender
from tests.support.samples import sample

FETCH = {"api": "hr", "url": "people/${id}"}


class Table(Anywhere):
    relays_raw: ClassVar[bool] = False


def raising(failure):
    def fetch(url):
        raise failure

    return fetch


def test_people():
    pipeline = build(
        schema=sample("person.schema.json"),
        records="response",
        id="id",
        when="age > `21`",
        map={"label": "${name} (${address.country})", "at": {"city": "address/city", "v": 1.5}},
    )
    ada, zoe = run(pipeline, sample("people.json").read_bytes())
    assert (ada.id, zoe.outcome, zoe.position) == ("101", "filtered", 1)
    at = {"city": "Madison", "v": Decimal("1.5")}
    assert ada.outputs[0].data == {"label": "Ada Example (US)", "at": at}


def test_numbers_stay_exact():
    ids = ["9007199254740992", "9007199254740993", "18446744073709551617"]
    texts = [f'{{"id":{id},"amount":0.10000000000000000001}}' for id in ids]
    results = run(build(id="id", map={"id": "id", "amount": "amount"}), f"[{','.join(texts)}]")
    assert [result.id for result in results] == ids
    assert [dumps(result.outputs[0].data) for result in results] == texts


def test_half_a_character_kills_only_its_record():
    body = r'[{"n":"a\u0000b"}, {"n":"\ud83d"}, {"n":"\\u0000"}, {"n":"\ud83e\udd8a"}]'
    results = run(build(), body)
    assert [result.outcome for result in results] == ["output", "dead", "output", "output"]
    assert [result.record["n"] for result in results] == ["a\0b", r"\ud83d", r"\u0000", "🦊"]
    assert r"\ud83d, half of a character" in results[1].error
    borrowed = build(records="rows", map={"n": "body().n"})
    assert "half of a character" in error(borrowed, r'{"n":"\ud83d","rows":[{}]}')


def test_an_error_holds_no_nul():
    assert r"has «a\0b" in error(build(id="id"), {"a\0b": 1})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"records": "a.rows"}, "records: 'a.rows' found nothing: a has «b, items»."),
        ({"records": "a.items[*].y"}, "records: 'a.items[*].y' found nothing: a.items[*] has «x»."),
        ({"records": "a.b"}, "records: 'a.b' found «1», not an object or a list."),
        ({"id": "id"}, "id: 'id' found nothing: the record has «a»."),
        ({"version": "a.v"}, "version: 'a.v' found nothing: a has «b, items»."),
        (
            {"map": {"x": {"y": "${z}"}}},
            "map.x.y: 'z' found nothing: the record has «a». If it may",
        ),
    ],
)
def test_a_miss_is_loud(keys, message):
    result = one(build(**keys), {"a": {"b": 1, "items": [{"x": 1}]}})
    assert result.error.startswith(message)
    assert result.position == (WHOLE_CAPTURE if "records" in keys else 0)


@pytest.mark.parametrize("name", ["person.id", "person[id]"])
def test_a_column_that_looks_like_a_path_is_pointed_out(name):
    body, csv = f"{name},city\n7,Oulu\n", {"content-type": "text/csv"}
    assert one(build(id="person.id"), body, csv).error.endswith(f"Write $['{name}'].")
    assert one(build(id=f"$['{name}']"), body, csv).outputs[0].id == "7"


@pytest.mark.parametrize("flag", ["no", "N", "off", "f", " False", "0.0", " ", "NULL", "None"])
def test_a_flag_that_says_no_deletes_nothing(flag):
    pipeline = build(id="id", delete_when="gone")
    assert not one(pipeline, {"id": 1, "gone": flag}).outputs[0].deleted
    for yes in ("Y", "1", "0.5", "2031-05-02"):
        assert one(pipeline, {"id": 1, "gone": yes}).outputs[0].deleted
    assert one(build(when="country"), {"country": "NO"}).outputs


def test_an_empty_array_is_no_miss():
    assert run(build(records="rows"), {"rows": []}) == run(build(), []) == []


def test_ids():
    assert {one(build(id="id"), f'{{"id":{id}}}').id for id in ("7", "7.0", '"7"')} == {"7"}
    assert one(build(id=["a", "b"]), {"a": 1, "b": "x,y"}).id == '["1","x,y"]'
    bodies = [{"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}, {"a": 2}]
    first, reordered, other = (result.outputs[0] for result in run(build(), bodies))
    assert first.id == reordered.id != other.id
    assert (len(first.id), first.anonymous) == (32, True)


@pytest.mark.parametrize(
    ("id", "cause"), [("", "empty"), ("a\0", "NUL"), ("é" * 501, "1,000 bytes"), ({"a": 1}, "text")]
)
def test_unusable_ids(id, cause):
    assert cause in error(build(id="id"), {"id": id})


def test_versions_compare_as_instants():
    def version(value):
        return one(build(version="at"), {"at": value}).version.seconds

    assert version("2031-05-02T09:00:05Z") > version("2031-05-02T11:00:01+02:00")
    assert version("2031-05-02T09:00:05.000000002Z") > version("2031-05-02T09:00:05.000000001Z")
    spellings = [
        "2031-05-02T09:00:05",
        "2031-05-02 09:00:05 UTC",
        "2031-05-02 11:00:05 +0200",
        "Fri, 02 May 2031 09:00:05 GMT",
        "1935478805",
    ]
    assert [version(text) for text in spellings] == [1935478805] * 5
    for unusable in ("05/02/2031", True, "", Decimal("1e999")):
        assert error(build(version="at"), {"at": unusable}).startswith("version: ")


def test_the_senders_defaults_apply_unless_turned_off():
    source = sender(records="value", dedupe=("id", "site"), version="n", event_type="${kind}.x")
    body = {
        "value": [{"id": 1, "site": "a", "n": 4, "kind": "k"}, {"id": 1}, {"id": "1", "site": "a"}]
    }
    full, partial, again = run(build(source=source), body)
    assert (full.version.parts, full.event_type, len(full.dedupe)) == ((4,), "k.x", 32)
    assert (partial.outcome, partial.version, partial.event_type) == ("output", None, None)
    assert (partial.dedupe, again.dedupe) == (None, full.dedupe)
    off = run(build(source=source, dedupe=False, version=False), body)[0]
    assert (off.dedupe, off.version) == (None, None)


def test_the_senders_defaults_read_the_event_when_records_lie_deeper():
    pipeline = build(source=sender(dedupe=("id",), event_type="type"), records="data")
    first, second = (
        one(pipeline, {"id": event, "type": "updated", "data": {"id": "cus_1", "type": "card"}})
        for event in ("evt_1", "evt_2")
    )
    assert first.dedupe != second.dedupe
    assert first.event_type == "updated"


def test_a_record_that_is_built_from_a_wrapped_batch_has_its_own_events_defaults():
    source = sender(records="batch.events", dedupe=("id",), event_type="type")
    pipeline = build(source=source, records="batch.events[*].{name: data.name}")
    events = [{"id": type, "type": type, "data": {"name": "Ada"}} for type in ("hired", "left")]
    hired, left = run(pipeline, {"sent": 1, "batch": {"events": events}})
    [again] = run(pipeline, {"sent": 2, "batch": {"events": events[1:]}})
    assert (hired.event_type, left.event_type) == ("hired", "left")
    assert hired.dedupe != left.dedupe == again.dedupe


def test_destinations_choose_and_reshape():
    to = {
        "all": {},
        "orders": {"events": "order.*", "map": {"n": "count", "kind": "event_type()"}},
        "people": {"events": ["person.*", "order"]},
        "large": {"when": "count > `5`"},
        "broken": {"map": {"x": "${nope}"}},
    }
    pipeline = build(source=sender(event_type="kind"), map={"count": "n"}, to=to)
    [output] = one(pipeline, {"kind": "order.paid", "n": 2}).outputs
    assert list(output.payloads) == ["all", "orders", "broken"]
    assert output.payloads["all"] is output.data
    assert output.payloads["orders"] == {"n": 2, "kind": "order.paid"}
    assert isinstance(output.payloads["broken"], DataError)
    assert str(output.payloads["broken"]).startswith("destinations.broken.map.x: ")


def test_a_delete_goes_everywhere_with_what_is_known():
    to = {"d": {"when": "name", "events": "x", "map": {"key": "id", "n": "${name}"}}}
    table = {"id": "id", "name": "${name}", "age": "age"}
    pipeline = build(id="id", delete_when="gone", map=table, to=to)
    [output] = one(pipeline, {"id": 7, "gone": True}).outputs
    assert (output.id, output.deleted, output.data) == ("7", True, {"id": 7})
    assert output.payloads == {"d": {"key": 7}}


def test_fetch():
    pipeline = build(fetch=FETCH | {"when": "id != 'skip'"}, map={"url": "fetched().url"})
    fetch = lambda url: {"url": url}  # noqa: E731
    assert data(pipeline, {"id": "../a?b#é"}, fetch=fetch) == {"url": "people/..%2Fa%3Fb%23%C3%A9"}
    assert data(pipeline, {"id": "skip"}, fetch=fetch) == {"url": None}
    for id in ("", ".", ".."):
        assert "cannot be a segment" in error(pipeline, {"id": id}, fetch=fetch)
    assert error(pipeline, {"id": 1}, fetch=raising(DataError("refused"))) == "refused"
    result = one(pipeline, {"id": 1}, fetch=raising(TransientError("busy", Retry((2, 4)))))
    assert (result.outcome, result.error, result.retry.waits) == ("retry", "busy", (2, 4))


@pytest.mark.parametrize(
    ("policy", "outcome", "deleted"),
    [
        ("dead", "dead", []),
        ("filter", "filtered", []),
        ("null", "output", [False]),
        ("delete", "output", [True]),
    ],
)
def test_not_found(policy, outcome, deleted):
    pipeline = build(id="id", fetch=FETCH | {"not_found": policy})
    result = one(pipeline, {"id": 1}, fetch=raising(NotFound("404")))
    assert (result.outcome, [output.deleted for output in result.outputs]) == (outcome, deleted)


def test_raw_needs_no_decodable_body():
    source = sender(records="rows", dedupe=("id",), event_type="header('X-Kind')")
    pipeline = build(source=source, raw=True, when="query('a') == '1'", to={"d": {"events": "k"}})
    result = one(pipeline, b"\xff\0", {"x-kind": "k", "content-type": "image/png"}, query="a=1")
    [output] = result.outputs
    assert (output.id, output.anonymous, result.dedupe) == (CAPTURE_ID, True, None)
    assert output.data == {"capture_id": CAPTURE_ID, "content_type": "image/png", "size": 2}
    assert output.payloads["d"] is output.data


def test_raw_decodes_for_expressions_that_read_the_body():
    to = {"opened": {"when": "action == 'opened'"}, "closed": {"when": "action == 'closed'"}}
    pipeline = build(source=sender(dedupe=("id",)), raw=True, id="id", to=to)
    result = one(pipeline, {"id": 7, "action": "opened"})
    assert (result.id, len(result.dedupe), list(result.outputs[0].payloads)) == (
        "7",
        32,
        ["opened"],
    )
    assert "Invalid JSON" in error(pipeline, b"{")


@pytest.mark.parametrize(
    ("keys", "start"),
    [
        ({"map": {"a": {"city": "a["}}}, "processors.p.map.a.city: "),
        ({"map": {"a": float("nan")}}, "processors.p.map.a: "),
        ({"when": "${a} == 'b'"}, "processors.p.when: "),
        ({"when": "fetched().a", "fetch": FETCH}, "processors.p.when: "),
        ({"id": "fetched().a"}, "processors.p.id: "),
        ({"to": {"crm": {"when": "a == true"}}}, "destinations.crm.when: "),
        ({"schema": "absent.json"}, "processors.p.schema: "),
        ({"transform": "absent.py:f"}, "processors.p.transform: "),
        ({"transform": "module.f"}, "processors.p.transform: "),
        ({"delete_when": "gone"}, "processors.p.delete_when: "),
        ({"fetch": FETCH | {"not_found": "delete"}}, "processors.p.fetch.not_found: "),
        ({"raw": True, "records": "a"}, "processors.p.records: "),
        ({"raw": True, "to": {"t": Table()}}, "processors.p.to: "),
        ({"raw": True, "to": {"d": {"map": {}}}}, "destinations.d.map: "),
    ],
)
def test_config_errors_start_with_the_key(keys, start):
    with pytest.raises(ConfigError) as raised:
        build(**keys)
    assert str(raised.value).startswith(start)


def test_github_payloads_pass_value_for_value():
    pipeline = build()
    for path in sample("github").rglob("*.json"):
        assert encode(data(pipeline, path.read_bytes())) == encode(loads(path.read_bytes()))


def test_settings_are_cheap_to_import():
    code = "import sys, processors.settings; print({'lxml', 'jsonschema_rs'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
