"""A backlog ten times as long, and a store with a million finished captures."""

import statistics
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from benchmarks.harness import alternate, database, project, report, to_table
from benchmarks.processing import TABLE, query, work_off
from benchmarks.receiving import load_receiver
from operations.config import load
from operations.console.access import login_link
from operations.services.status import status
from operations.stores import open_store
from tests.support.servers import listening, wait_until

SMALL = 30_000
MILLION = 1_000_000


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


def run(postgres, rounds):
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
