import json
import threading

import pytest

from operations.maintenance.audit import audit
from tests.support.rig import Rig

TABLES = """
[processors.p]
source = "hr"
id = "id"
when = "!skip"
dedupe = "event"
transform = "t.py:run"
retry = ["1h"]
to = "crm"
[destinations.crm]
type = "http"
url = "URL"
when = "!keep"
breaker = 0
"""


def fill(rig, endpoint):
    """Leaves one of nearly everything in the books."""
    (rig.folder / "t.py").write_text("def run(r, context): return r | {'x': 1 // r.get('by', 1)}")
    rig.configure(TABLES.replace("URL", endpoint.url))
    endpoint.respond = lambda request: request.json.get("status", 200)
    rig.run(
        {"id": "delivered", "event": 1},
        {"id": "duplicate", "event": 1},
        [{"id": "filtered", "skip": True}, {"id": "kept", "keep": True}, {"no id": 0}],
        {"id": "retrying", "by": 0},
        {"id": "refused", "status": 400},
        [{"id": "line", "status": 503}, {"id": "line"}],
        [],
    )
    rig.capture({"id": "untaken"})


def faults(rig):
    return {fault["fault"] for fault in audit(rig.store)["faults"]}


def test_the_books_balance_with_work_in_every_state(rig, endpoint):
    fill(rig, endpoint)
    books = audit(rig.store)
    assert (books.pop("balanced"), books.pop("faults")) == (True, [])
    assert {name: {k: n for k, n in book.items() if n} for name, book in books.items()} == {
        "captures": {"waiting": 1, "taken": 7},
        "jobs": {"waiting": 1, "done": 6},
        "records": {"routed": 4, "kept": 1, "filtered": 1, "duplicate": 1, "waiting": 1, "dead": 1},
        "deliveries": {"waiting": 2, "delivered": 1, "dead": 1},
    }
    rig.retry()
    assert faults(rig) == set()
    rig.edit("[destinations.crm]", 'map = { key = "id" }\n[destinations.crm]')
    rig.reprocess()
    assert faults(rig) == set()


@pytest.mark.parametrize("table", ["captures", "inbox", "jobs", "entries", "deliveries"])
def test_any_row_removed_by_hand_is_caught(rig, endpoint, table):
    fill(rig, endpoint)
    name = f"forebay_{table}"
    key = {"captures": "id", "deliveries": "id", "entries": "capture_id || position"}
    key = key.get(table, "capture_id")
    keys = rig.sql(f"SELECT {key} FROM {name}")
    assert keys
    for (value,) in keys:
        rig.sql(f"CREATE TABLE removed AS SELECT * FROM {name} WHERE {key} = '{value}'")
        rig.sql(f"DELETE FROM {name} WHERE {key} = '{value}'")
        found = audit(rig.store)
        assert not found["balanced"]
        assert found["faults"][0]["first"][0]["capture"] in str(rig.sql("SELECT * FROM removed"))
        rig.sql("CREATE TABLE untaken AS SELECT * FROM forebay_inbox")
        if table == "captures":  # whose trigger would put it in the inbox again
            rig.sql("DELETE FROM forebay_inbox")
        rig.sql(f"INSERT INTO {name} SELECT * FROM removed")
        if table == "captures":
            rig.sql("DELETE FROM forebay_inbox")
            rig.sql("INSERT INTO forebay_inbox SELECT * FROM untaken")
        rig.sql("DROP TABLE removed")
        rig.sql("DROP TABLE untaken")
        assert faults(rig) == set()


def test_a_capture_removed_with_all_its_rows_is_caught(rig):
    rig.configure('[processors.p]\nsource = "hr"')
    rig.run({"n": 1})
    for table in ("captures", "jobs", "entries", "records"):
        rig.sql(f"DELETE FROM forebay_{table}")
    assert faults(rig) == {"a source has more or fewer captures than it received"}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("jobs SET state = 'done'", "a waiting record will never be run"),
        ("jobs SET retry_at = NULL", "a waiting record will never be run"),
        ("entries SET letter = NULL", "a dead record has no dead letter"),
        (
            "deliveries SET due_at = NULL",
            "a waiting delivery is neither due nor behind one that is",
        ),
        ("deliveries SET due_at = 0", "a delivery that has ended is still due"),
        ("jobs SET state = 'lost' WHERE state = 'done'", "a job's state is unknown"),
        ("entries SET outcome = 'lost'", "a record's outcome is unknown"),
        ("deliveries SET state = 'lost', due_at = NULL", "a delivery's state is unknown"),
    ],
)
def test_work_that_is_stuck_is_caught(rig, endpoint, change, fault):
    fill(rig, endpoint)
    rig.sql(f"UPDATE forebay_{change}")
    assert faults(rig) == {fault}


def test_it_is_right_beside_live_traffic(rig):
    rig.configure(
        '[processors.p]\nsource = "hr"\nto = "f"\n[destinations.f]\ntype = "file"\npath = "f"'
    )
    traffic = threading.Thread(target=lambda: [rig.run([{"n": n}, {"m": n}]) for n in range(40)])
    traffic.start()
    seen = []
    while traffic.is_alive():
        seen.append(audit(rig.store))
    for books in seen:
        assert books["balanced"]
        assert books["records"]["routed"] == 2 * books["jobs"]["done"]
        assert books["records"]["routed"] == sum(books["deliveries"].values())
    assert len({books["jobs"]["done"] for books in seen}) > 1


def test_the_command_shows_counts_and_the_first_offenders(project, clock):
    project.configure("")
    assert "The books balance." in project.run("audit")
    with Rig(project.folder, project.store_url, clock) as rig:
        ids = [rig.capture(number) for number in range(7)]
        assert "7 waiting" in project.run("audit")
        rig.sql("DELETE FROM forebay_inbox")
    shown = project.run("audit", code=1)
    assert "do not balance" in shown and "(7 in all)" in shown
    assert [id in shown for id in ids] == [True] * 5 + [False] * 2
    books = json.loads(project.run("audit", "--json", code=1))
    assert (books["balanced"], books["spooled"], books["faults"][0]["count"]) == (False, 0, 7)
