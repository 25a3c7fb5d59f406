"""`test`, `process`, the service and `reprocess` make the same of the same requests."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.servers import wait_until

TABLES = """
[sources.hr]
type = "hmac"
secret = "correct-horse-battery"
event_type = "type"

[processors.orders]
source = "hr"
schedule = "continuous"
id = "id"
delete_when = "type == 'orders.deleted'"
map = { id = "id", total = "to_number(total)", kind = "event_type()" }
transform = "shape.py:shape"
to = ["all", "big", "sheet"]

[destinations.all]
type = "http"
url = "URL/all"
events = ["orders.*"]
headers = { X-Team = "orders", X-API-Key = "created" }

[destinations.big]
type = "http"
url = "URL/big"
when = "total > `1000`"
map = { label = "${kind} ${id}", hour = "hour" }

[destinations.sheet]
type = "sql"
url = "sqlite:///sheet.db"
table = "sheet"
key = "id"
events = ["orders.created"]
"""
TRANSFORM = """
from datetime import datetime

def shape(record, context):
    return {**record, "hour": datetime.fromtimestamp(0).hour}
"""
BODIES = {
    "batch.json": """[{"id": "1", "type": "orders.created", "total": 5000},
        {"id": "2", "type": "orders.created", "total": 5},
        {"id": "3", "type": "other", "total": 1}]""",
    "order.form": "id=4&type=orders.created&total=2000",
    "order.xml": "<order><id>5</id><type>orders.created</type><total>7</total></order>",
    "deletes.jsonl": '{"id": "1", "type": "orders.deleted"}\n{"id": "2", "type": "orders.deleted"}',
}


def order(id, total):
    return {"id": id, "total": total, "kind": "orders.created", "hour": 0}


def gone(id):
    return {"id": id, "deleted": True}


SENT = {
    "all": {
        "1": [order("1", 5000), gone("1")],
        "2": [order("2", 5), gone("2")],
        "4": [order("4", 2000)],
        "5": [order("5", 7)],
    },
    "big": {
        "1": [{"label": "orders.created 1", "hour": 0}, gone("1")],
        "4": [{"label": "orders.created 4", "hour": 0}],
    },
}
ROWS = {"4": order("4", 2000), "5": order("5", 7)}


def set_up(project, endpoint):
    project.environment["TZ"] = "Asia/Tokyo"
    project.configure(TABLES.replace("URL", endpoint.url))
    (project.folder / "shape.py").write_text(TRANSFORM)


def outcome(project, endpoint):
    sent = {"all": {}, "big": {}}
    for request in endpoint.requests:
        id = request.headers["x-forebay-record-id"]
        sent[request.path[1:]].setdefault(id, []).append(request.json)
    with closing(sqlite3.connect(project.folder / "sheet.db")) as database:
        database.row_factory = sqlite3.Row
        return sent, {row["id"]: dict(row) for row in database.execute("SELECT * FROM sheet")}


def test_a_trial_foretells_it(sqlite_project, endpoint):
    set_up(sqlite_project, endpoint)
    told = {"all": {}, "big": {}, "sheet": {}}
    for name, body in BODIES.items():
        (sqlite_project.folder / name).write_text(body)
        said = sqlite_project.run("test", "hr", name)
        for id, to, what in re.findall(r"^  (\d) → (\w+): (.*)", said, re.MULTILINE):
            if what.startswith("{"):
                told[to].setdefault(id, []).append(json.loads(what))
            elif id in told[to] or "only if" not in what:
                told[to].setdefault(id, []).append(gone(id))
    rows = {id: all[-1] for id, all in told.pop("sheet").items() if all[-1] != gone(id)}
    assert (told, rows) == (SENT, ROWS)


@pytest.mark.parametrize(
    ("key", "otherwise"),
    [("id", 'the row {"id":"1"}'), ("total", "a dead letter, since it has no value for total")],
)
def test_a_trial_says_which_row_a_delete_would_name(sqlite_project, endpoint, key, otherwise):
    set_up(sqlite_project, endpoint)
    sqlite_project.edit('key = "id"\nevents = ["orders.created"]', f'key = "{key}"')
    (sqlite_project.folder / "deletes").write_text(BODIES["deletes.jsonl"])
    said = sqlite_project.run("test", "hr", "deletes")
    assert f"1 → sheet: delete the row that this id has written, or else {otherwise}" in said


@pytest.mark.parametrize("command", ["up", "process --once", "reprocess orders --all"])
def test_each_way_of_running_sends_it_and_reprocessing_changes_nothing(project, endpoint, command):
    set_up(project, endpoint)
    service = project.start("up" if command == "up" else "receive")
    for body in BODIES.values():
        assert project.post(body.encode()).status == 200
    wait_until(lambda: project.status()["captures"] == len(BODIES))
    if command == "up":
        project.settle()
    service.terminate()
    service.wait()
    if command != "up":
        project.run(*command.split())
    assert outcome(project, endpoint) == (SENT, ROWS)

    project.run("reprocess", "orders", "--all")
    assert outcome(project, endpoint) == (SENT, ROWS)
    assert project.rows("dead") == []
