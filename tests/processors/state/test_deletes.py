"""A delete never guesses."""

from tests.processors.projects import to_http, to_table, warehouse

TYPED = '[sources.hr]\ntype = "open"\nevent_type = "type"\n'
TWO_TABLES = f"""{TYPED}
[processors.shop]
source = "hr"
id = ["kind", "id"]
delete_when = "gone"
map = {{ id = "id", name = "name" }}
to = ["customers", "orders"]
""" + "".join(
    f"""
[destinations.{kind}s]
type = "sql"
url = "sqlite:///warehouse.db"
table = "{kind}s"
key = "id"
events = "{kind}.*"
"""
    for kind in ("customer", "order")
)
PASS_ON = "def run(record, context):\n    return record\n"


def test_deleting_a_customer_leaves_the_order_with_its_number(rig):
    rig.configure(TWO_TABLES)
    rig.run(*({"type": f"{kind}.new", "kind": kind, "id": 7} for kind in ("customer", "order")))
    rig.run({"type": "customer.deleted", "kind": "customer", "id": 7, "gone": True})
    for _ in range(2):
        ids = [warehouse(rig, f"SELECT id FROM {table}") for table in ("customers", "orders")]
        assert (ids, rig.dead()) == ([[], [(7,)]], [])
        rig.reprocess(resend=True)
        rig.deliver()


def test_an_id_is_not_taken_for_another_key(rig):
    warehouse(rig, "CREATE TABLE people (emp_no INTEGER PRIMARY KEY, name)")
    warehouse(rig, "INSERT INTO people VALUES (42, 'someone else'), (9, 'the leaver')")
    rig.configure(to_table(key='"emp_no"'))
    rig.run({"id": 42, "gone": True})
    assert len(warehouse(rig, "SELECT * FROM people")) == 2
    assert "does not say which row" in rig.dead()[0]["error"]
    rig.run({"id": 42, "emp_no": 9, "gone": True})
    assert warehouse(rig, "SELECT name FROM people") == [("someone else",)]


def test_an_id_that_is_the_key_of_anothers_row_does_not_delete_it(rig):
    rig.configure(to_table('map = { id = "badge", name = "name" }'))
    rig.run({"id": 1, "badge": 42, "name": "someone else"})
    rig.run({"id": 42, "badge": 42, "gone": True})
    assert warehouse(rig) == [(42, "someone else")]
    assert "does not say which row" in rig.dead()[0]["error"]


def test_an_id_is_the_key_where_it_reads_the_keys_field(rig):
    warehouse(rig, "CREATE TABLE people (id INTEGER PRIMARY KEY, name)")
    warehouse(rig, "INSERT INTO people VALUES (1, 'from before'), (2, 'stays')")
    (rig.folder / "same.py").write_text(PASS_ON)
    rig.configure(to_table('transform = "same.py:run"'))
    rig.run({"id": 1, "gone": True})
    assert (warehouse(rig), rig.dead()) == ([(2, "stays")], [])


def test_a_delete_that_came_before_its_row_removes_it_once_the_key_is_known(rig):
    warehouse(rig, "CREATE TABLE people (id INTEGER PRIMARY KEY, name)")
    warehouse(rig, "INSERT INTO people VALUES (9, 'from before')")
    mapped = 'version = "v"\nmap = { id = "badge", name = "name" }'
    rig.configure(to_table(mapped, destination='when = "name"'))
    rig.run({"id": 1, "v": 2, "gone": True})
    rig.run({"id": 1, "v": 1, "badge": 9, "name": "late"})
    assert (warehouse(rig), rig.dead()) == ([], [])


def test_an_endpoint_hears_only_of_deletes_that_pass_or_that_it_knows(rig, endpoint):
    rig.configure(to_http(endpoint, 'delete_when = "gone"', 'when = "total > `1000`"'))
    rig.run({"id": "small", "total": 5}, {"id": "big", "total": 5000})
    rig.run(*({"id": id, "gone": True} for id in ("small", "big", "unheard of")))
    rig.run({"id": "passes", "total": 2000, "gone": True}, {"id": "small", "total": 3000})
    rig.reprocess()
    rig.deliver()
    deleted = [request.json["id"] for request in endpoint.requests if "deleted" in request.json]
    assert (deleted, len(endpoint.requests)) == (["big", "passes"], 4)
