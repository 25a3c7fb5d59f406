"""The upgrade of a store of release 0.2 that holds a million captures."""

import subprocess
import time
from contextlib import nullcontext, suppress

from sqlalchemy import create_engine, inspect, text

from benchmarks.harness import database, peak_megabytes, project, report, scalar, scratch, to_table
from benchmarks.mirror import LAST_RELEASE
from benchmarks.scale import MILLION, NUMBERS
from benchmarks.workload import batches
from tests.upgrade.releases import unpack

TABLES = ("captures", "jobs", "entries", "records", "layers", "deliveries")
# What differs in each copy of a row. A capture's id is 24 digits, and a record's is any text.
CAPTURE_ID = "'06' || CAST(1000000000000000000 + n AS text) || '000'"
OWN = {"capture_id": CAPTURE_ID, "id": CAPTURE_ID, "record_id": "n", "key": "n", "seq": "n"}


def multiply(url, count):
    """Copies the rows that one event has left, which is far quicker than sending them all."""
    engine = create_engine(url)
    with engine.begin() as store:
        for table in (f"forebay_{name}" for name in TABLES):
            names = [column["name"] for column in inspect(store).get_columns(table)]
            values = ", ".join(OWN.get(name, f'"{name}"') for name in names)
            copies = f"{NUMBERS.format(count - 1)} SELECT {values} FROM numbers, {table}"
            if not url.startswith("sqlite"):  # whose recursion takes no LIMIT
                copies = f"SELECT {values} FROM generate_series(1, {count - 1}) AS n, {table}"
            store.execute(text(f"INSERT INTO {table} {copies}"))
        store.execute(text("DELETE FROM forebay_inbox"))
    engine.dispose()


def upgrade(postgres, release, count):
    with (
        database(postgres) if postgres else nullcontext() as url,
        project(url, to_table("sqlite:///warehouse.db")) as one,
    ):
        with release.running(one):
            receiver = one.start("receive")
            one.post(next(iter(batches(1, 1, 2 * MILLION))))
            receiver.terminate()
            receiver.wait()
            one.run("process", "--once")
        multiply(url := url or f"sqlite:///{one.folder}/.forebay/store.db", count)
        started, command = time.perf_counter(), [*one.command, "pause", "out"]
        with subprocess.Popen(
            command, cwd=one.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            while process.poll() is None:
                with suppress(IndexError):  # a process that has ended no longer shows its memory
                    memory = peak_megabytes(process)
                time.sleep(0.05)
            printed = process.stdout.read()
        seconds = time.perf_counter() - started
        assert process.returncode == 0 and f"{count:,} deliveries" in printed, printed
        assert {scalar(url, f"SELECT count(*) FROM forebay_{name}") for name in TABLES} == {count}
    return {"memory": memory, "seconds": seconds}


def run(postgres, rounds):
    with scratch() as folder:
        release = unpack(LAST_RELEASE, folder)
        for name, server in (("SQLite", None), ("PostgreSQL", postgres)):
            few, many = (upgrade(server, release, count) for count in (MILLION // 10, MILLION))
            what = f"to upgrade a million captures, against 100,000, {name}"
            report(f"Memory (MB) {what}", many["memory"], few["memory"], most=1.2)
            report(f"Seconds {what}", many["seconds"], few["seconds"])
