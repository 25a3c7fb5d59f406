"""What the store reads grows no faster than the work, whatever statistics its planner has."""

from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import event

from processors.verification.verifier import Verifier
from tests.processors.pulls.conftest import Mirror, query

PAGE = 200
ROWS_READ = """
SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
     + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
"""


class Meter:
    """Counts rows and index entries on PostgreSQL, and on SQLite the steps of its programs."""

    def __init__(self, store, url):
        self._store, self._url, self._steps = store, url, 0
        if store.file:
            event.listen(store.pool.engine, "checkout", self._watch)
        else:
            event.listen(store.pool.engine, "commit", self._report)
            event.listen(store.pool.engine, "rollback", self._report)

    @contextmanager
    def measuring(self, costs, name):
        before = self._total()
        yield
        costs[name] = self._total() - before

    def _watch(self, connection, *_):
        connection.set_progress_handler(self._step, 100)

    def _report(self, connection):
        """A backend would otherwise keep its counts to itself for a second or more."""
        connection.connection.driver_connection.execute("SELECT pg_stat_force_next_flush()")

    def _step(self):
        self._steps += 1

    def _total(self):
        if self._store.file:
            return self._steps
        with psycopg.connect(self._url, autocommit=True) as observer:
            return observer.execute(ROWS_READ).fetchone()[0]


def cost_of_each_thing(mirror, meter, count, first_id):
    """For a pull of this many new things, and what follows it."""

    def listing(request):
        start = int(query(request).get("after", first_id - 1)) + 1
        rest = range(start, first_id + count)
        return 200, {}, {"data": [things[id] for id in rest[:PAGE]], "more": len(rest) > PAGE}

    rig, costs = mirror.rig, {}
    things = {id: {"id": id, "name": f"n{id}"} for id in range(first_id, first_id + count)}
    mirror.endpoint.respond = listing
    with meter.measuring(costs, "first load"):
        mirror.pull()
    with meter.measuring(costs, "unchanged"):
        mirror.pull()
    for thing in things.values():
        thing["name"] += "!"
    with meter.measuring(costs, "changed"):
        mirror.pull()
    for start in range(first_id, first_id + count, 20):
        rig.capture({"id": start, "name": "live"})
    with meter.measuring(costs, "webhooks"):
        rig.run()
    with meter.measuring(costs, "reprocess"):
        rig.reprocess(resend=True)
        rig.deliver()
    with meter.measuring(costs, "verify"):
        Verifier(rig.store, rig.config.plan, "table").run(lambda count: None)
    with meter.measuring(costs, "prune"):
        rig.prune()
    assert (rig.status()["waiting"], rig.dead()) == (0, [])
    return {name: cost / count for name, cost in costs.items()}


@pytest.mark.slow
@pytest.mark.parametrize("statistics", ["none", "of an empty store", "of a small store"])
def test_ten_times_the_things_are_no_dearer_each(rig, store_url, endpoint, statistics):
    mirror, meter = Mirror(rig, endpoint), Meter(rig.store, store_url)
    mirror.configure(
        'url = "things"\nitems = "data"\n'
        'next = { token = "data[-1].id", query = "after", while = "more" }',
        "batch = 2",
    )
    if not rig.store.file:
        for (table,) in rig.sql("SELECT relname FROM pg_stat_user_tables"):
            rig.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    if statistics == "of an empty store":
        rig.sql("ANALYZE")
    few = cost_of_each_thing(mirror, meter, 2 * PAGE, 1)
    if statistics == "of a small store":
        rig.sql("ANALYZE")
    many = cost_of_each_thing(mirror, meter, 20 * PAGE, 1000)
    assert all(few.values())
    assert {name: (few[name], cost) for name, cost in many.items() if cost > 2 * few[name]} == {}
