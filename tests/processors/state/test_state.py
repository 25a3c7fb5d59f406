"""The records table and SQL destinations never go backwards."""

from capture.tables import store_captures
from processors.delivery.queue import Queue
from processors.destinations.base import Attempt
from tests.processors.projects import to_table, warehouse

NAMED = 'map = { id = "id", name = "name" }'
VERSIONED = f'version = "at"\n{NAMED}'


def test_an_older_version_loses_by_its_instant_not_its_spelling(rig):
    rig.configure(to_table(VERSIONED))
    rig.run({"id": "m4", "name": "paid", "at": "2031-05-02T09:00:05Z"})
    (late,) = rig.run({"id": "m4", "name": "draft", "at": "2031-05-02T11:00:01+02:00"})
    assert rig.outcomes(late) == ["superseded"]
    rig.reprocess(resend=True)
    rig.deliver()
    assert warehouse(rig) == [("m4", "paid")]
    assert rig.records()["m4"]["name"] == "paid"


def test_without_a_version_the_later_capture_wins_whenever_it_lands(rig):
    rig.configure(to_table(NAMED))
    spooled = rig.make({"id": 1, "name": "early"})
    rig.run([{"id": 1, "name": "first"}, {"id": 1, "name": "second"}])
    store_captures(rig.store, [spooled])
    rig.run()
    assert warehouse(rig) == [(1, "second")]


def test_a_deleted_row_comes_back_only_for_a_newer_record(rig):
    rig.configure(to_table(VERSIONED))
    rig.run({"id": 1, "name": "one", "at": 1})
    rig.run({"id": 1, "gone": True, "at": 3})
    rig.run({"id": 1, "name": "two", "at": 2})
    rig.edit('name = "name"', 'name = "${name}!"')
    rig.reprocess(resend=True)
    rig.deliver()
    assert (warehouse(rig), rig.records()) == ([], {})
    rig.run({"id": 1, "name": "four", "at": 4})
    assert warehouse(rig) == [(1, "four!")]


def test_a_retry_does_not_overwrite_the_row_that_overtook_it(rig):
    rig.configure(to_table(NAMED))
    old = rig.capture({"id": 1, "name": "old"})
    rig.process()
    queue = Queue(rig.store, "warehouse", rig.config.plan.destinations["warehouse"], {})
    (claim,) = queue.exchange([], [], 10, None)
    claim.attempt = Attempt("failed", "deadlock")
    queue.exchange([claim], [], 0, None)
    rig.run({"id": 1, "name": "new"})
    rig.later(1)
    assert (warehouse(rig), rig.outcomes(old)) == ([(1, "new")], ["superseded"])


def test_rows_handed_back_unsent_are_not_overtaken(rig):
    rig.configure(to_table(NAMED))
    queue = Queue(rig.store, "warehouse", rig.config.plan.destinations["warehouse"], {})
    rig.capture({"id": 1, "name": "old"})
    rig.process()
    (claim,) = queue.exchange([], [], 10, None)
    rig.capture({"id": 1, "name": "new"})
    rig.process()
    assert queue.exchange([], [claim.delivery.id], 10, None) == []
    claim.attempt = Attempt("unsent")
    queue.exchange([claim], [], 0, None)
    rig.deliver()
    assert warehouse(rig) == [(1, "new")]


def test_a_dead_row_is_not_retried_over_a_newer_one(rig):
    warehouse(rig, "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT CHECK (name <> 'bad'))")
    rig.configure(to_table(NAMED))
    rig.run([{"id": 1, "name": "good"}, {"id": 1, "name": "bad"}, {"id": 2, "name": "other"}])
    assert warehouse(rig) == [(1, "good"), (2, "other")]
    rig.run({"id": 1, "name": "better"})
    assert rig.retry(resend=True) == {"superseded": 1}
    assert (warehouse(rig)[0], rig.dead()) == ((1, "better"), [])


def test_a_table_judges_by_its_own_key_across_processors(rig):
    rig.configure(
        to_table(VERSIONED)
        + """
[sources.erp]
type = "open"
[processors.staff]
source = "erp"
id = "badge"
version = "at"
map = { id = "person", name = "name" }
to = ["warehouse"]
"""
    )
    rig.capture({"badge": "b7", "person": "1", "name": "newer", "at": 5}, source="erp")
    rig.run()
    rig.run({"id": 1, "name": "older", "at": 4})
    assert [name for _, name in warehouse(rig)] == ["newer"]


def test_a_delete_that_says_only_its_id_finds_the_rows_that_id_wrote(rig):
    rig.configure(to_table('map = { id = "badge", name = "name" }'))
    rig.run({"id": 1, "badge": 2, "name": "one"}, {"id": 2, "badge": 1, "name": "two"})
    rig.run({"id": 1, "gone": True})
    assert warehouse(rig) == [(1, "two")]
    assert rig.reprocess().places["warehouse"]["changed"] == 0


def test_a_delete_never_takes_the_row_of_another_id(rig):
    rig.configure(to_table('map = { id = "badge", name = "name" }'))
    rig.run({"id": 1, "badge": 2, "name": "one"}, {"id": 2, "gone": True})
    assert warehouse(rig) == [(2, "one")]
    assert "does not say which row" in rig.dead()[0]["error"]


def test_a_transform_deletes_by_a_composite_id(rig):
    (rig.folder / "lines.py").write_text(
        "from forebay import Delete, Record\n"
        "def run(order, context):\n"
        "    id = order['id']\n"
        "    kept = [Record((id, n), {'id': id, 'name': n}) for n in order['keep']]\n"
        "    return kept + [Delete((id, n)) for n in order['drop']]\n"
    )
    rig.configure(to_table('transform = "lines.py:run"', key='["id", "name"]'))
    rig.run({"id": 7, "keep": ["a", "b"], "drop": ["never seen"]})
    rig.run({"id": 7, "keep": [], "drop": ["a"]})
    assert (warehouse(rig), rig.dead()) == ([(7, "b")], [])
