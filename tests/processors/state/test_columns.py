"""Each column holds what the newest output that set it says."""

from itertools import permutations

import pytest

from processors.jobs.reprocessing import Selection
from tests.processors.projects import to_table, warehouse

EVERYTHING = "SELECT * FROM people ORDER BY id"
A = {"rev": 1, "state": "new", "price": 5}
B = {"rev": 2, "state": "active"}
C = {"rev": 3, "price": 7}
TWO_PROCESSORS = """
[processors]
accounts = { source = "hr", id = "id", when = "email", version = "v", to = "warehouse", map = { id = "id", email = "email" } }
billing = { source = "hr", id = "id", when = "plan", to = "warehouse", map = { id = "id", plan = "plan" } }

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
"""  # noqa: E501


def test_two_processors_each_fill_their_columns(rig):
    rig.configure(TWO_PROCESSORS)
    for id in range(100):
        both = [{"id": id, "email": f"{id}@example.com", "v": 1}, {"id": id, "plan": "gold"}]
        for body in both if id % 2 else reversed(both):
            rig.capture(body)
    rig.run()
    assert warehouse(rig, "SELECT count(*) FROM people WHERE email > '' AND plan > ''") == [(100,)]


def test_partial_updates_end_the_same_in_any_order(rig):
    warehouse(rig, "CREATE TABLE people (id PRIMARY KEY, rev, state, price)")
    rig.configure(to_table('version = "rev"'))
    for id, order in enumerate(permutations([A, B, C])):
        for event in order:
            rig.run({"id": id, **event})
    assert warehouse(rig, EVERYTHING) == [(id, 3, "active", 7) for id in range(6)]


def test_a_late_output_is_superseded_only_if_no_column_is_left_to_it(rig):
    warehouse(rig, "CREATE TABLE people (id PRIMARY KEY, rev, state, price)")
    rig.configure(to_table('version = "rev"'))
    ids = rig.run(*({"id": 1, **event} for event in (C, B, A)))
    assert [rig.outcomes(id) for id in ids] == [["delivered"], ["delivered"], ["superseded"]]


@pytest.mark.parametrize("required", ["", "NOT NULL"])
def test_an_output_that_waits_on_a_foreign_key_still_writes_its_columns(rig, required):
    warehouse(rig, "CREATE TABLE customers (id PRIMARY KEY)")
    warehouse(
        rig,
        f"CREATE TABLE people (id PRIMARY KEY, customer {required} REFERENCES customers, status)",
    )
    rig.configure(to_table())
    rig.run({"id": 1, "customer": "c1", "status": "new"})
    rig.run({"id": 1, "status": "paid"})
    warehouse(rig, "INSERT INTO customers VALUES ('c1')")
    rig.later(1)
    assert warehouse(rig, EVERYTHING) == [(1, "c1", "paid")]


def test_a_bad_column_does_not_stop_later_outputs_that_are_retried(rig):
    warehouse(rig, "CREATE TABLE teams (id PRIMARY KEY)")
    warehouse(
        rig, "CREATE TABLE people (id PRIMARY KEY, age CHECK (age > 0), team REFERENCES teams)"
    )
    rig.configure(to_table())
    rig.run({"id": 1, "age": -1}, {"id": 1, "team": "t"})
    warehouse(rig, "INSERT INTO teams VALUES ('t')")
    rig.later(1)
    assert (warehouse(rig, EVERYTHING), len(rig.dead())) == ([(1, None, "t")], 1)


def test_a_late_delete_clears_what_only_older_outputs_set(rig):
    warehouse(rig, "CREATE TABLE people (id PRIMARY KEY, rev, state, price, theirs)")
    rig.configure(to_table('version = "rev"\npartial = true'))
    rig.run({"id": 1, **A}, {"id": 1, **C})
    warehouse(rig, "UPDATE people SET theirs = 'kept'")
    rig.run({"id": 1, "rev": 2, "gone": True})
    assert warehouse(rig, EVERYTHING) == [(1, 3, None, 7, "kept")]
    assert rig.records() == {"1": {"id": 1, **C}}


def test_only_a_partial_processors_records_are_merged(rig):
    rig.configure("""
        [processors]
        whole = { source = "hr", id = "id", version = "rev" }
        parts = { source = "hr", id = "id", version = "rev", partial = true }
    """)
    rig.run(*({"id": 1, **event} for event in (A, C, B)))
    assert rig.records("whole") == {"1": {"id": 1, **C}}
    assert rig.records("parts") == {"1": {"id": 1, "rev": 3, "state": "active", "price": 7}}


def test_an_output_without_a_version_follows_the_highest_so_far(rig):
    rig.configure('[sources.hr]\ntype = "shopify"\nsecret = "not used"\n' + to_table())
    for name, version in (("five", "5"), ("none", ""), ("three", "3")):
        rig.capture({"id": 1, "name": name}, {"x-shopify-triggered-at": version})
        rig.run()
    for _ in range(2):
        assert (warehouse(rig), rig.records()["1"]["name"]) == ([(1, "none")], "none")
        rig.reprocess(resend=True)
        rig.deliver()


def test_a_delete_beats_an_update_with_its_version(rig):
    rig.configure(to_table('version = "v"'))
    update = {"id": 1, "v": 5, "name": "one"}
    rig.run(update, {"id": 1, "v": 5, "gone": True}, update)
    assert (warehouse(rig), rig.records()) == ([], {})


def test_a_list_of_versions_is_compared_part_by_part(rig):
    rig.configure(to_table('version = ["day", "n"]'))
    day = "2031-05-02T00:00:00Z"
    rig.run({"id": 1, "day": day, "n": 10, "name": "b"}, {"id": 1, "day": day, "n": 9, "name": "a"})
    assert warehouse(rig) == [(1, "b")]


def test_status_counts_what_only_arrival_told_apart(rig):
    rig.configure(to_table('version = "v"'))
    rig.run(
        *({"id": 1, "v": v, "name": name} for v, name in ((1, "a"), (1, "a"), (1, "b"), (2, "c")))
    )
    rig.reprocess()
    status = rig.status()
    assert (
        status["processors"]["people"]["ties"] == status["destinations"]["warehouse"]["ties"] == 1
    )


@pytest.mark.parametrize("pruned", [False, True])
def test_mending_a_huge_version_frees_a_row_that_another_processor_shares(rig, pruned):
    rig.configure(TWO_PROCESSORS.replace('plan = "plan"', 'plan = "plan", email = "billed"'))
    rig.run({"id": 1, "email": "first", "v": 10**15, "right": 1})
    if pruned:
        rig.prune()
    rig.run({"id": 1, "plan": "gold", "billed": "billing"})
    rig.run({"id": 1, "email": "last", "v": 30, "right": 3})
    assert warehouse(rig, "SELECT email, plan FROM people") == [("billing", "gold")]
    rig.edit('version = "v"', 'version = "right"')
    rig.reprocess("accounts")
    rig.deliver()
    assert warehouse(rig, "SELECT email, plan FROM people") == [("last", "gold")]


def test_mending_a_version_gives_back_what_another_processor_had_lost_to_it(rig):
    config = TWO_PROCESSORS.replace('plan = "plan"', 'email = "plan"')
    rig.configure(config.replace('when = "plan"', 'when = "plan", version = "right"'))
    rig.run({"id": 1, "plan": "billing", "right": 2})
    rig.prune()
    rig.run({"id": 1, "email": "accounts", "v": 10**15, "right": 1})
    rig.edit('version = "v"', 'version = "right"')
    rig.reprocess("accounts")
    rig.deliver()
    assert warehouse(rig, "SELECT email FROM people") == [("billing",)]


def test_mending_a_version_frees_a_row_whose_records_have_no_id(rig):
    rig.configure(to_table('version = "wrong"').replace('id = "id"\ndelete_when = "gone"\n', ""))
    rig.run({"id": 1, "name": "newest", "right": 2, "wrong": 1})
    rig.run({"id": 1, "name": "older", "right": 1, "wrong": 900})
    rig.edit('"wrong"', '"right"')
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig) == [(1, "newest")]


def test_retracting_one_processors_output_leaves_the_others_columns(rig):
    rig.configure(TWO_PROCESSORS)
    rig.run({"id": 1, "email": "wrong", "v": 1}, {"id": 1, "plan": "gold"})
    rig.edit('when = "email"', 'when = "email && v > `1`"')
    rig.reprocess("accounts", retract=True)
    rig.deliver()
    assert warehouse(rig, "SELECT email, plan FROM people") == [(None, "gold")]


def test_a_duplicate_stays_one_when_its_original_is_pruned(rig):
    rig.configure(to_table('dedupe = "event"'))
    opened = [{"id": id, "event": f"open {id}", "name": "open"} for id in (1, 2)]
    rig.run(*opened, {"id": 1, "event": "c", "name": "closed"}, {"id": 2, "event": "d", "gone": 1})
    rig.clock.advance(100)
    rig.run(*opened)
    rig.prune(older_than=50)
    for _ in range(2):
        assert rig.reprocess().records == {"duplicate": 2}
    rig.deliver()
    assert warehouse(rig) == [(1, "closed")]

    rig.edit('dedupe = "event"', 'dedupe = ["event", "capture_id()"]')
    assert rig.reprocess().records == {"routed": 2}


def test_refining_a_version_lets_no_late_output_past_a_pruned_one(rig):
    rig.configure(to_table('version = "v"'))
    rig.run({"id": 1, "v": 50, "n": 1, "name": "newest"}, {"id": 2, "v": 50, "n": 1, "gone": True})
    rig.prune()
    rig.run(*({"id": id, "v": 2, "n": 1, "name": "stale"} for id in (1, 2)))
    rig.edit('"v"', '["v", "n"]')
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig) == [(1, "newest")]

    rig.reprocess(selection=Selection(ids=("1",)), reset_versions=True)
    rig.deliver()
    assert (warehouse(rig), rig.records()["1"]["name"]) == ([(1, "stale")], "stale")


def test_a_filtered_table_gets_the_same_updates_in_any_order(rig):
    rig.configure(to_table('version = "v"\npartial = true', destination='when = "total > `1000`"'))
    events = [
        {"v": 1, "total": 5, "note": "small"},
        {"v": 2, "name": "paid"},
        {"v": 3, "total": 5000},
    ]
    for id, order in enumerate(permutations(events)):
        for event in order:
            rig.run({"id": id, **event})
    assert warehouse(rig) == [(id, "paid") for id in range(6)]
    assert "note" not in [column[1] for column in warehouse(rig, "PRAGMA table_info(people)")]


@pytest.mark.parametrize(
    ("mended", "retract", "city"),
    [(', city = "city"', False, None), ("", False, "A"), ("", True, None)],
)
def test_a_column_that_no_output_sets_any_more(rig, mended, retract, city):
    rig.configure(to_table('partial = true\nmap = { id = "id", name = "name", city = "name" }'))
    rig.run({"id": 1, "name": "A"})
    rig.edit(', city = "name"', mended)
    counts = rig.reprocess(retract=retract).places["warehouse"]
    rig.deliver()
    assert warehouse(rig, "SELECT city FROM people") == [(city,)]
    assert counts["with columns kept"] == bool(city)


def test_turning_partial_on_gives_back_the_columns_that_were_blanked(rig):
    rig.configure(to_table('map = { id = "id", name = "name", stage = "stage" }'))
    rig.run({"id": 1, "name": "Kiln Works", "stage": "new"}, {"id": 1, "stage": "won"})
    rig.edit("map =", "partial = true\nmap =")
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig, EVERYTHING) == [(1, "Kiln Works", "won")]
