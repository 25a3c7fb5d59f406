"""A backlog ten times as long, a store with a million finished captures, and a million rows."""

import json
import os
import select
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from sqlalchemy import text

from benchmarks.harness import (
    alternate,
    database,
    load_backlog,
    peak_megabytes,
    project,
    report,
    to_table,
)
from benchmarks.processing import TABLE, query, work_off
from benchmarks.receiving import load_receiver
from operations.config import load
from operations.console.team.access import login_link
from operations.services.status import status
from operations.stores import open_store
from processors.verification.verifier import Verifier
from tests.support.project import SIGNED_SOURCE
from tests.support.servers import listening, wait_until

SMALL = 30_000
MILLION = 1_000_000
NUMBERS = "WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers LIMIT {})"
FILL_STATE = """
INSERT INTO forebay_layers
  (target, key, slot, capture_id, position, part, kind, processor, destination, added_at, data)
SELECT :target, n, 0, n, 0, 0, 'upsert', 'people', 'out', 0,
  CAST(json_object('id', n, 'name', 'Person ' || n, 'city', 'Lyon', 'label', 'FR') AS BLOB)
FROM numbers"""
FILL_RECORDS = """
INSERT INTO forebay_records (processor, id, capture_id, position, part, anonymous, data)
SELECT processor, key, capture_id, position, part, false, data FROM forebay_layers"""
FILL_TABLE = "INSERT INTO people SELECT n, 'Person ' || n, 'Lyon', 'FR' FROM numbers"


@contextmanager
def pipeline(postgres, on_postgres):
    with (
        database(postgres) as warehouse,
        database(postgres) if on_postgres else nullcontext() as url,
        project(url, to_table(warehouse)) as one,
    ):
        query(warehouse, TABLE)
        yield one, warehouse


def milliseconds(action):
    def once():
        started = time.perf_counter()
        action()
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(5))


def time_pages(one):
    console = one.start("console")
    wait_until(lambda: listening(one.console_port))
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    config = load(one.file)
    browser.open(login_link(config)).close()

    def visit(path):
        with browser.open(f"http://127.0.0.1:{one.console_port}{path}") as page:
            assert page.read() and not page.url.endswith("/login")

    pages = {
        "Overview": "/",
        "Request log": "/captures",
        "Search by record id": "/captures?record=7",
        "Explain a row": "/destinations/out/row?key=7",
    }
    figures = {name: milliseconds(partial(visit, path)) for name, path in pages.items()}
    with open_store(config) as store:
        figures["Status"] = milliseconds(partial(status, config, store))
    console.terminate()
    return figures


def measure(postgres, name, rounds):
    def fresh(work):
        with pipeline(postgres, name == "PostgreSQL") as (one, warehouse):
            return work(one, warehouse)

    with pipeline(postgres, name == "PostgreSQL") as (full, warehouse):
        tenfold = work_off(full, warehouse, 10 * SMALL, 1)
        work_off(full, warehouse, MILLION - 10 * SMALL, 1, start=10 * SMALL)
        starts = iter(range(MILLION, 2 * MILLION, SMALL))
        records = alternate(
            {
                "empty": lambda: fresh(lambda one, table: work_off(one, table, SMALL, 1)),
                "full": lambda: work_off(full, warehouse, SMALL, 1, next(starts)),
            },
            rounds,
        )
        pages = time_pages(full)
        acks = alternate(
            {
                "empty": lambda: fresh(lambda one, _: load_receiver(one, 64)),
                "full": lambda: load_receiver(full, 64),
            },
            rounds,
        )
    return tenfold, records, acks, pages


def cost(one, *arguments):
    """A command's peak memory and CPU time, and what it printed."""
    command = [*one.command, *arguments]
    with subprocess.Popen(command, cwd=one.folder, stdout=subprocess.PIPE) as process:
        # The report comes last, and a process that has ended no longer shows its memory.
        while not select.select([process.stdout], [], [], 0.1)[0]:
            memory = peak_megabytes(process)
        printed = process.stdout.read()
        _, code, used = os.wait4(process.pid, 0)
    assert code == 0
    return {"memory": memory, "seconds": used.ru_utime + used.ru_stime}, printed


def time_verify(rows):
    """On SQLite, with the state, the records and the table filled directly."""
    with project(None, to_table("sqlite:///warehouse.db")) as one:
        config, numbers = load(one.file), NUMBERS.format(rows)
        with open_store(config) as store:
            target = Verifier(store, config.plan, "out").target
            with store.write() as transaction:
                transaction.run(text(numbers + FILL_STATE), target=target)
                transaction.run(text(FILL_RECORDS))
        with closing(sqlite3.connect(one.folder / "warehouse.db")) as warehouse:
            warehouse.executescript(
                "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, city TEXT, label TEXT);"
                f"{numbers} {FILL_TABLE}"
            )
        figures, printed = cost(one, "verify", "out", "--json")
    assert json.loads(printed)["right"] == rows
    return figures


def time_import(rows):
    """A CSV file into a SQLite store. No processor runs, so this is the command alone."""
    with project(None, SIGNED_SOURCE) as one:
        with (one.folder / "people.csv").open("w") as file:
            file.write("id,name,city\n")
            file.writelines(f"{id},Person {id},Lyon\n" for id in range(rows))
        figures, printed = cost(one, "import", "hr", "people.csv", "--as-of", "1h")
    assert f"{rows:,}".encode() in printed
    return figures


def report_tenfold(what, small, large):
    report(f"Memory (MB) to {what}", large["memory"], small["memory"], most=1.2)
    report(f"CPU time (s) to {what}", large["seconds"], small["seconds"], most=12)


def time_copies(postgres, count):
    """Each command's peak memory and CPU time, for a SQLite store of this many captures."""
    with database(postgres) as url, project(None, to_table("sqlite:///warehouse.db")) as one:
        load_backlog(one, count, 1)
        figures = {}
        for name, *arguments in (
            ("backup", "backup.db"),
            ("copy", url),
            ("restore", "backup.db"),
        ):
            if name == "restore":
                (one.folder / ".forebay").rename(one.folder / "lost")
            figures[name], _ = cost(one, "store", name, *arguments)
    return figures


def run(postgres, rounds):
    for name, timed in (("verify", time_verify), ("import", time_import)):
        report_tenfold(
            f"{name} a million rows, against 100,000", timed(MILLION // 10), timed(MILLION)
        )
    few, many = time_copies(postgres, SMALL), time_copies(postgres, 10 * SMALL)
    for name in few:
        report_tenfold(f"{name} ten times the captures", few[name], many[name])
    for name in ("SQLite", "PostgreSQL"):
        tenfold, records, acks, pages = measure(postgres, name, rounds)
        small = records["empty"]
        longer = f"ten times the backlog, {name}"
        report(f"Records/s with {longer}", tenfold["rate"], small["rate"], least=0.8)
        report(
            f"Processors' memory (MB) with {longer}", tenfold["memory"], small["memory"], most=1.2
        )
        stored = f"a million stored, {name}"
        report(f"Records/s with {stored}", records["full"]["rate"], small["rate"], least=0.8)
        report(f"Acks/s with {stored}", acks["full"]["acks"], acks["empty"]["acks"], least=0.8)
        for page, figure in pages.items():
            report(f"{page} (ms) with {stored}", figure, most=300)
