"""Two receivers and two processor hosts on one PostgreSQL."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psycopg

from processors.jobs.queue import take
from tests.faults.site import RECOVERY, Site, pgbouncer
from tests.support.servers import wait_until

LOG_RUNS = """
CREATE TABLE runs (due float8, started float8);
CREATE FUNCTION log_run() RETURNS trigger LANGUAGE plpgsql AS
  'BEGIN INSERT INTO runs VALUES (OLD.next_run_at, NEW.last_run_at); RETURN NULL; END';
CREATE TRIGGER log_run AFTER UPDATE OF last_run_at ON forebay_processors
  FOR EACH ROW EXECUTE FUNCTION log_run();
"""


def sql(site, statement):
    with psycopg.connect(site.store_url, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_hosts_start_at_once_behind_pgbouncer_and_share_the_work(tmp_path, own_postgres):
    with pgbouncer(own_postgres) as url, Site(tmp_path, url) as site:
        hosts = [site.host('schedule = "every 1s"') for _ in range(2)]
        with ThreadPoolExecutor() as threads:
            starts = [threads.submit(h.start, c) for h in hosts for c in ("process", "receive")]
        with site.load(rate=200) as load:
            site.flowing(load)
            sql(site, LOG_RUNS)
            time.sleep(3)
        site.verify(load)
        wait_until(lambda: len(sql(site, "SELECT * FROM runs")) >= 4 or time.sleep(0.2))
        assert all(start.result().poll() is None for start in starts)
        assert len(sql(site, "SELECT * FROM forebay_registrations")) == 2
        runs = sql(site, "SELECT due, started FROM runs ORDER BY started")
        assert all(due <= started for due, started in runs)
        assert all(started < due for (_, started), (due, _) in pairwise(runs))


def test_simultaneous_first_starts_migrate_once(site):
    host = site.host()
    with ThreadPoolExecutor() as threads:
        found = list(threads.map(lambda _: host.status()["captures"], range(4)))
    assert found == [0] * 4


def test_a_stale_worker_changes_nothing(on_postgres):
    """Its transform stops it, so that it wakes holding a result that another host has committed."""
    site = on_postgres
    stale, fresh = (site.host('schedule = "continuous"\ntransform = "t.py:run"') for _ in range(2))
    (fresh.folder / "t.py").write_text("def run(record, context): return record\n")
    (stale.folder / "t.py").write_text(
        "import os, pathlib, signal\n"
        "def run(record, context):\n"
        "    if record['number'] == 100:\n"
        "        os.kill(os.getppid(), signal.SIGSTOP)\n"
        f"        pathlib.Path({str(stale.folder / 'stopped')!r}).touch()\n"
        "        return record | {'stale': True}\n"
        "    return record\n"
    )
    stale.start("receive")
    fresh.start("receive")
    worker = stale.start("process")
    with site.load(rate=50) as load:
        wait_until((stale.folder / "stopped").exists)
        fresh.start("process")
        wait_until(lambda: 100 in site.arrivals() or time.sleep(0.2), RECOVERY)
        os.kill(worker.pid, signal.SIGCONT)
        wait_until(lambda: "Another host has taken over things" in stale.log())
        site.flowing(load)
    site.verify(load, repeats=True)
    assert not any("stale" in request.json for request in site.endpoint.requests)


def test_a_host_frozen_inside_a_transaction_loses_its_locks(on_postgres):
    site = on_postgres
    frozen, other = site.host(), site.host()
    frozen.start("receive")
    other.start("receive")
    worker = frozen.start("process")
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND mode = 'RowExclusiveLock'"
    with site.load(rate=20) as load:
        site.flowing(load)
        with psycopg.connect(site.store_url) as connection:
            connection.execute("LOCK TABLE forebay_entries IN EXCLUSIVE MODE")
            wait_until(lambda: sql(site, waiting))  # by now it has locked its processor's row
            # Its lease's renewal queues behind that, and must not hold the row for as long again.
            wait_until(lambda: sql(site, "SELECT pid FROM pg_locks WHERE NOT granted")[1:])
            os.kill(worker.pid, signal.SIGSTOP)
        other.start("process")
        site.flowing(load)
        os.kill(worker.pid, signal.SIGCONT)
        site.flowing(load)
    site.verify(load, repeats=True)


def test_a_run_does_not_end_because_another_processor_emptied_the_inbox(rig, monkeypatch):
    rig.configure('[processors.a]\nsource = "hr"\n[processors.b]\nsource = "hr"')
    rig.capture({"id": 1})

    def take_too_late(store, processor, source):
        take(store, "b", source)
        return take(store, processor, source)

    monkeypatch.setattr("processors.jobs.runner.take", take_too_late)
    rig.worker.process_now("a")
    assert len(rig.records("a")) == 1
