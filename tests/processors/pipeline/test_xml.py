from decimal import Decimal

import pytest

from forebay.errors import ConfigError
from tests.processors.pipelines import build, data, error, one, run, sender
from tests.support.samples import sample

XML = sender("xml")
either_source = pytest.mark.parametrize("source", [XML, sender()], ids=["xml", "no format"])
LINE = {"type": "object", "properties": {"Qty": {"type": "number"}, "@n": {"type": "integer"}}}
ORDER = {
    "$defs": {"line": LINE},
    "properties": {
        "ID": {"type": "string"},
        "Rush": {"type": "boolean"},
        "Line": {"type": "array", "items": {"$ref": "#/$defs/line"}},
    },
}


def order(count):
    lines = "".join(f'<Line n="{n}"><Qty u="KG">{n}.50</Qty></Line>' for n in range(1, count + 1))
    return f'<o:Order xmlns:o="urn:o"><o:ID>00731</o:ID><Rush>false</Rush>{lines}</o:Order>'


@pytest.mark.parametrize("count", [1, 2])
def test_without_a_schema_every_child_is_a_list(count):
    lines = [{"@n": str(n), "Qty": [{"@u": "KG", "#text": f"{n}.50"}]} for n in range(1, count + 1)]
    assert data(build(), order(count)) == {"ID": ["00731"], "Rush": ["false"], "Line": lines}


@either_source
@pytest.mark.parametrize("count", [1, 2])
def test_a_schema_gives_shapes_and_types(tmp_path, source, count):
    lines = [{"@n": n, "Qty": Decimal(f"{n}.50")} for n in range(1, count + 1)]
    whole = build(tmp_path, source=source, schema=ORDER)
    assert data(whole, order(count)) == {"ID": "00731", "Rush": False, "Line": lines}
    table = {"lines": "Line", "rush": "Rush", "n": "Line[0].@n", "unit": "Line[0].Qty.@u"}
    mapped = build(tmp_path, source=source, schema=ORDER, map=table)
    assert data(mapped, order(count)) == {"lines": lines, "rush": False, "n": 1, "unit": "KG"}


@either_source
@pytest.mark.parametrize("count", [0, 1, 2])
def test_lists_in_a_map_stay_lists(source, count):
    table = {"all": "Line[*].Qty", "each": {"each": "Line", "map": {"n": "@n", "of": "BOD.ID"}}}
    numbers = [str(n) for n in range(1, count + 1)]
    assert data(build(source=source, map=table), order(count)) == {
        "all": [f"{n}.50" for n in numbers],
        "each": [{"n": n, "of": "00731"} for n in numbers],
    }


@either_source
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "path", ["Line", "Order/Line", "/Order/Line", "$.Order.Line[*]", "BOD.Line"]
)
def test_records_are_elements_however_many(source, count, path):
    results = run(build(source=source, records=path, id="@n"), order(count))
    assert [result.id for result in results] == ["1", "2"][:count]


@either_source
def test_several_where_one_is_expected_is_loud(tmp_path, source):
    assert "«Qty» occurs 2 times" in error(build(source=source, map={"q": "Line/Qty"}), order(2))
    pipeline = build(tmp_path, source=source, schema={"properties": {"Line": LINE}})
    assert 'is not of type "object"' in error(pipeline, order(2))
    assert "the body has «ID, Rush»" in error(build(source=source, records="Line"), order(0))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Line[2]/Qty", "2.50"),
        ("Line[Qty > 2]/@n[*]", ["2"]),
        ("count(Line)", 2),
        ("number(Line[1]/Qty)", Decimal("1.50")),
        ("number('9007199254740993')", 9007199254740993),
        ("sum(//Qty)", Decimal("4.00")),
        ("Line[1]/Qty * 0.1", Decimal("0.15")),
        ("concat(o:ID, '-', header('x'), query('y'))", "00731-h"),
        ("BOD/Line[1]/@n", "1"),
        ("local-name(body())", "Order"),
        ("${Note || ''}|${Line[9]/Qty || ID}", "|00731"),
    ],
)
def test_xpath(text, expected):
    found = data(build(source=XML, map={"v": text}), order(2), {"x": "h"})["v"]
    assert (found, str(found)) == (expected, str(expected))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("ID == '1'", "single ="),
        ("Line[0]/Qty", "counts from 1"),
        ("Rush = true", "'true'"),
        ("cuont(Line)", "'count'"),
        ("substring(ID)", "number of arguments"),
        ("number(a.b)", "with /"),
    ],
)
def test_xpath_traps_are_load_errors(text, advice):
    with pytest.raises(ConfigError, match=advice):
        build(source=XML, when=text)


@pytest.mark.parametrize(
    ("source", "when", "outcome"),
    [
        (XML, "Rush", "filtered"),
        (XML, "Line[Qty > 2]", "output"),
        (XML, "Line[Qty > 3]", "filtered"),
        (XML, "ID = '00731' and not(Rush = 'true')", "output"),
        (sender(), "ID == '00731' && !Rush", "output"),
        (sender(), "Line[?to_number(Qty) > `2`]", "output"),
        (sender(), "Line[?to_number(Qty) > `3`]", "filtered"),
    ],
)
def test_conditions(source, when, outcome):
    assert one(build(source=source, when=when), order(2)).outcome == outcome


def test_a_destination_reads_unmapped_xml_as_elements():
    pipeline = build(source=XML, to={"d": {"when": "ID == '00731'", "map": {"id": "ID"}}})
    assert one(pipeline, order(1)).outputs[0].payloads == {"d": {"id": "00731"}}


def test_nil_indentation_and_cdata():
    body = """
    <?xml version="1.0"?>
    <r xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><a i:nil="true"/><b>
        7
    </b><c><![CDATA[ <x> ]]></c><d/><!-- note --></r>"""
    assert data(build(), body) == {"a": [None], "b": ["7"], "c": [" <x> "], "d": [""]}


def test_a_sales_order_yields_typed_orders_and_lines():
    body = sample("sync-sales-order.xml").read_bytes()
    number = "${BOD.DataArea.SalesOrder.SalesOrderHeader.DocumentID.ID}"
    line = {
        "order": number,
        "line": "number(LineNumber)",
        "item": "Item/ItemID/ID",
        "quantity": "number(Quantity)",
    }
    lines = [
        {"order": "SO-00417", "line": 1, "item": "00731", "quantity": 4},
        {"order": "SO-00417", "line": 2, "item": "BRK-9", "quantity": Decimal("2.50")},
    ]
    results = run(
        build(source=XML, records="//SalesOrderLine", id=[number, "LineNumber"], map=line), body
    )
    assert [result.outputs[0].data for result in results] == lines
    assert results[1].id == '["SO-00417","2"]'

    orders = build(
        source=XML,
        records="DataArea/SalesOrder",
        id="SalesOrderHeader/DocumentID/ID",
        version="SalesOrderHeader/DocumentID/ID/@variationID",
        map={
            "customer": "SalesOrderHeader/CustomerParty/Name",
            "total": "number(SalesOrderHeader/TotalAmount)",
            "lines": {"each": "SalesOrderLine", "map": line},
        },
    )
    result = one(orders, body)
    assert (result.id, result.version.parts) == ("SO-00417", (3,))
    expected = {"customer": "Müller & Söhne", "total": Decimal("1299.90"), "lines": lines}
    assert result.outputs[0].data == expected


def test_utf_8_that_declares_utf_16():
    assert data(build(), '<?xml version="1.0" encoding="utf-16"?><r><a>é</a></r>') == {"a": ["é"]}


@pytest.mark.parametrize("count", [0, 1, 2])
def test_jmespath_counts_elements(count):
    pipeline = build(map={"lines": "length(Line)", "digits": "length(ID)"})
    assert data(pipeline, order(count)) == {"lines": count, "digits": 5}


@pytest.mark.parametrize(
    "when", ["Rush = true()", "Line[1]!=false()", "Day > '2026-03-02'", "'2026-03-02' <= Day"]
)
def test_comparisons_that_xpath_would_misread_are_refused(when):
    with pytest.raises(ConfigError, match=r"whatever it says|would never hold"):
        build(source=XML, when=when)


@pytest.mark.parametrize(
    "when",
    [
        "contains(Day, 'x') = false()",
        "N > '9'",
        "translate(substring(Day, 1, 10), '-', '') >= 20260302",
    ],
)
def test_sound_comparisons_like_them_hold(when):
    body = "<a><N>10</N><Day>2026-03-02T09:00:00Z</Day></a>"
    assert one(build(source=XML, when=when), body).outcome == "output"
