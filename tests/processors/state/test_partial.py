"""Records that carry only what changed."""

import pytest

from operations.services.trial import try_request
from tests.capture.sources.making import request
from tests.processors.pipelines import build, data, error, one, sender
from tests.processors.projects import to_table, warehouse

OUT = object()
ROWS = "SELECT * FROM people"
RECORD = {
    "a": "x",
    "nil": None,
    "off": False,
    "empty": [],
    "a b": None,
    "in": {"nil": None},
    "items": [{"k": "p", "v": None}, {"k": "q", "v": 1}],
}
XML = """<R xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
    <A u="kg">2</A><Nil xsi:nil="true"/><Empty/><L><K>p</K></L></R>"""


def expect(value):
    return {} if value is OUT else {"f": value}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[(text, OUT) for text in ("gone", "in.gone", "gone.b", "gone[*].b", "items[2].v")],
        *[(text, None) for text in ("nil", "in.nil", "nil.b", "nil[*].b", "items[0].v")],
        *[(text, OUT) for text in ('"c d"', "body().gone", "gone || lost", "gone || 'x'")],
        *[(text, None) for text in ('"a b"', "body().nil", "gone || nil", "nil || gone", "`null`")],
        *[(text, OUT) for text in ("gone == 'x'", "length(gone)", "header('gone')", "a && gone")],
        *[(text, OUT) for text in ("${gone} ${lost}", "${gone || ''}!", "first-name || ''")],
        ("fetched().gone", OUT),
        ("fetched().nil", None),
        ("gone || a", "x"),
        ("not_null(gone, off)", False),
        ("empty", []),
        ("'fixed'", "fixed"),
        ("items[?k == 'p'].v | [0]", None),
        ("items[?k == 'q'].v | [0]", 1),
        ("items[?k == 'r'].v | [0]", OUT),
        ("${a}${gone || ''}", "x"),
        ("${nil}", None),
        (["gone", "lost"], OUT),
        ({"b": "gone", "kind": "'fixed'"}, OUT),
        ({"b": "gone", "c": "nil", "d": {"e": "lost"}}, {"c": None}),
        ({"kind": 1}, {"kind": 1}),
        ({"each": "gone", "map": {"v": "v"}}, OUT),
        ({"each": "nil", "map": {"v": "v"}}, None),
        ({"each": "empty", "map": {"v": "v"}}, []),
        ({"each": "items", "map": {"b": "gone", "n": "gone || `1`"}}, [{"n": 1}] * 2),
    ],
    ids=lambda value: "out" if value is OUT else None,
)
def test_a_field_that_finds_nothing_is_left_out_and_a_null_stays(field, value):
    keys = {"partial": True, "fetch": {"api": "a", "url": "'u'"}}
    fetch = {"fetch": lambda url: {"nil": None}}
    assert data(build(map={"f": field}, **keys), RECORD, **fetch) == expect(value)
    [output] = one(build(to={"d": {"map": {"f": field}}}, **keys), RECORD, **fetch).outputs
    assert output.payloads == {"d": expect(value)}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[(text, OUT) for text in ("Gone", "A/@gone", "Gone[*]", "L[K = 'q']/K", "BOD.Gone")],
        *[(text, OUT) for text in ("number(Gone)", "string(L/Gone)", "count(Gone)", "Gone * 2")],
        *[(text, OUT) for text in ("concat(Gone, ' or ', Lost)", "Gone || Lost", "(Gone)[1]")],
        *[(text, None) for text in ("Nil", "Nil/B", "Nil[1]", "number(Nil)", "Gone || Nil")],
        ("Empty", ""),
        ("A div 2", 1),
        ("concat(A, A/@u, L[K = 'p']/K/text())", "2kgp"),
        ("local-name(/*)", "R"),
        ({"each": "Gone", "map": {"k": "K"}}, OUT),
        ({"each": "L", "map": {"k": "K", "v": "V"}}, [{"k": "p"}]),
    ],
    ids=lambda value: "out" if value is OUT else None,
)
def test_an_absent_element_is_left_out_and_a_nil_one_is_null(field, value):
    assert data(build(source=sender("xml"), partial=True, map={"f": field}), XML) == expect(value)


@pytest.mark.parametrize(
    ("body", "found"), [("a=&c=1", {"a": ""}), ("<R><a nil='true'/></R>", {"a": None})]
)
def test_jmespath_tells_what_a_form_or_xml_lacks(body, found):
    assert data(build(partial=True, map={"a": "body().a", "b": "body().b"}), body) == found


@pytest.mark.parametrize("field", ["${a} ${gone}", "join(' ', [a, gone])", ["a", "gone"]])
def test_a_value_that_has_only_some_of_its_fields_is_a_dead_letter(field):
    problem = error(build(partial=True, map={"t": {"f": field}}), RECORD)
    assert problem.startswith("map.t.f: it is made from several fields")


def test_an_update_keeps_the_other_columns(rig):
    rig.configure(
        to_table('partial = true\nmap = { id = "id", name = "name", at = "at", note = "note" }')
    )
    rig.run({"id": "L1", "name": "Kiln", "at": "new", "note": "call"})
    update = {"id": "L1", "at": "won", "note": None}
    rig.run(update)
    assert warehouse(rig, ROWS) == [("L1", "Kiln", "won", None)]
    assert rig.records() == {"L1": update | {"name": "Kiln"}}
    [lines] = try_request(rig.config.plan, "hr", request(update)).null_fields.values()
    assert "name (name) is left out of 1 of 1" in lines


LARGE = """
[processors.orders]
source = "hr"
id = "id"
version = "rev"
partial = true
delete_when = "gone"
map = { id = "id", total = "total", status = "status" }
to = ["warehouse", "log"]
[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
when = "total > `1000`"
[destinations.log]
type = "file"
path = "log.jsonl"
when = "total > `1000`"
"""


def order(id, total, rev=1):
    return {"id": id, "rev": rev, "total": total, "status": "new"}


def paid(id, rev=2):
    return {"id": id, "rev": rev, "status": "paid"}


def test_an_update_that_when_cannot_judge_follows_its_id(rig):
    rig.configure(LARGE)
    rig.run(order(1, 2000), order(2, 5), paid(1), paid(2), paid(3))
    for _ in range(2):
        assert warehouse(rig, ROWS) == [(1, 2000, "paid")]
        lines = (rig.folder / "log.jsonl").read_text().splitlines()
        assert ["paid" in line for line in lines] == [False, True]
        rig.reprocess()
        rig.deliver()
    rig.run({"id": 1, "rev": 3, "gone": True}, paid(1, rev=4))
    assert (warehouse(rig, ROWS), rig.dead()) == ([], [])


@pytest.mark.parametrize("together", [False, True])
def test_an_update_that_overtakes_its_record_still_reaches_the_table(rig, together):
    rig.configure(LARGE)
    rig.capture([paid(1), paid(2)])
    if not together:
        rig.run()
    rig.run(order(1, 2000), order(2, 5))
    assert warehouse(rig, ROWS) == [(1, 2000, "paid")]
    rig.reprocess(retract=True)
    rig.deliver()
    assert warehouse(rig, ROWS) == [(1, 2000, "paid")]


def test_a_table_built_from_pruned_records_has_only_those_that_pass(rig):
    rig.configure(LARGE.replace('["warehouse", "log"]', '"log"'))
    rig.run(order(1, 2000), order(2, 5), paid(1), paid(2), paid(3))
    rig.prune()
    rig.configure(LARGE)
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig, ROWS) == [(1, 2000, "paid")]
