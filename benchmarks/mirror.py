"""Whole commands that load a table: a pull beside dlt, an import, and a reprocessing."""

import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from functools import partial

from benchmarks.harness import alternate, database, project, report, scalar, scratch, serving
from benchmarks.processing import ask
from benchmarks.size import store_bytes
from tests.support.servers import free_port
from tests.upgrade.releases import unpack

THINGS = 100_000
FEW_ROWS = 8000
REPROCESSED_ROWS = 50_000
LAST_RELEASE = "0.2.0"
TABLE = """
[destinations.table]
type = "sql"
url = "{warehouse}"
table = "things"
key = "id"
"""
PULL = """
[sources.things]
type = "pull-only"

[apis.things]
base_url = "{api}"

[pulls.things]
source = "things"
api = "things"
url = "things"
items = "data"
next = {{ token = "next", query = "page" }}
deletes = true

[processors.things]
source = "things"
id = "id"
version = "updated"
to = "table"
"""
IMPORT = """
[sources.things]
type = "pull-only"

[processors.things]
source = "things"
id = "id"
map = {{ id = "id", name = "name", city = "city", team = "team" }}
to = "table"
"""


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


@contextmanager
def mirror(postgres, store, tables, **values):
    """A project with a new store, and the URL of the database that it loads."""
    with (
        database(postgres) as warehouse,
        database(postgres) if store == "PostgreSQL" else nullcontext() as url,
        project(url, (tables + TABLE).format(warehouse=warehouse, **values)) as one,
    ):
        yield one, warehouse


def forebay_pulls(postgres, store, api):
    with mirror(postgres, store, PULL, api=api) as (one, warehouse):
        first, again = (seconds(one.run, "pull", "things") for _ in range(2))
        assert scalar(warehouse, "SELECT count(*) FROM things") == THINGS
        return {"first": first, "again": again, "bytes": store_bytes(one)}


def dlt_pulls(postgres, api):
    with database(postgres) as warehouse, scratch() as folder:
        command = [sys.executable, "-m", "benchmarks.peers.dlt_mirror", api, warehouse, folder]
        load = partial(subprocess.run, command, check=True, timeout=600)
        first, again = seconds(load), seconds(load)
        assert scalar(warehouse, "SELECT count(*) FROM m.things") == THINGS
        return {"first": first, "again": again}


def import_rows(one, rows):
    with (one.folder / "things.csv").open("w") as file:
        file.write("id,name,city,team\n")
        file.writelines(f"{id},Thing {id},Lyon,Team {id % 50}\n" for id in range(rows))
    one.run("import", "things", "things.csv", "--as-of", "1h")


def process_import(postgres, rows):
    with mirror(postgres, "PostgreSQL", IMPORT) as (one, warehouse):
        import_rows(one, rows)
        taken = seconds(one.run, "process", "--once")
        assert scalar(warehouse, "SELECT count(*) FROM things") == rows
        return {"seconds": taken}


def reprocess(postgres, store, release=None):
    with (
        mirror(postgres, store, IMPORT) as (one, warehouse),
        release.running(one) if release else nullcontext(),
    ):
        import_rows(one, REPROCESSED_ROWS)
        one.run("process", "--once")
        one.edit('team = "team"', 'team = "team", label = "${name} of ${city}"')
        taken = seconds(one.run, "reprocess", "things", "--all")
        assert scalar(warehouse, "SELECT count(label) FROM things") == REPROCESSED_ROWS
        return {"seconds": taken}


def run_pulls(postgres, rounds):
    port = free_port()
    api = f"http://127.0.0.1:{port}"
    with serving(port, sys.executable, "-m", "benchmarks.things_api", port, THINGS):
        stores = ("PostgreSQL", "SQLite")
        contestants = {store: partial(forebay_pulls, postgres, store, api) for store in stores}
        found = alternate(contestants | {"dlt": partial(dlt_pulls, postgres, api)}, rounds)
        size = ask(f"{api}/size")
    for store in stores:
        ours, theirs = found[store], found["dlt"]
        for load, what, least in (("first", "a first load", 1.5), ("again", "the same again", 3)):
            measure = f"Things/s in {what}, against dlt, {store}"
            report(measure, THINGS / ours[load], THINGS / theirs[load], least=least)
        measure = f"The store after both (MB), against the JSON, {store}"
        report(measure, ours["bytes"] / 1e6, size / 1e6, most=4)


def run_imports(postgres, rounds):
    sizes = {rows: partial(process_import, postgres, rows) for rows in (10 * FEW_ROWS, FEW_ROWS)}
    many, few = (figures["seconds"] for figures in alternate(sizes, rounds).values())
    report("Seconds to process an import of 80,000 rows, against 8,000", many, few, most=12)


def run_reprocessing(postgres, rounds):
    with scratch() as folder:
        release = unpack(LAST_RELEASE, folder)
        for store in ("PostgreSQL", "SQLite"):
            contestants = {
                "today": partial(reprocess, postgres, store),
                "0.2": partial(reprocess, postgres, store, release),
            }
            ours, theirs = (one["seconds"] for one in alternate(contestants, rounds).values())
            measure = f"Seconds to reprocess 50,000 rows, against release 0.2, {store}"
            report(measure, ours, theirs, most=1 / 3)


def run(postgres, rounds):
    run_pulls(postgres, rounds)
    run_imports(postgres, rounds)
    run_reprocessing(postgres, rounds)
