"""The share of `process --once`'s CPU time that goes to watching for drift, on a SQLite store.

python -m benchmarks.drift ARGUMENTS runs that command, and prints the share.
"""

import atexit
import subprocess
import sys
import time
from functools import partial

from benchmarks.harness import alternate, project, report
from benchmarks.size import github_samples, received
from benchmarks.workload import person
from capture.tables import store_captures
from forebay import exact_json
from forebay.clock import Ids
from operations.cli import main
from operations.config import load
from operations.stores import open_store
from processors.jobs import guards
from processors.state.profiles import USUAL

CONFIG = """
[sources.github]
type = "github"
secret = "correct-horse-battery"

[destinations.table]
type = "sql"
url = "sqlite:///warehouse.db"
table = "things"
key = "id"

[processors.things]
source = "github"
to = "table"
"""
PEOPLE = """
records = "response"
id = "id"
dedupe = false
map = { id = "id", name = "name", age = "age", city = "address.city" }
"""
EVENTS = """
id = "header('x-github-delivery')"

[processors.things.map]
id = "header('x-github-delivery')"
action = "action"
repository = "repository.full_name"
organization = "organization.login"
installation = "installation.id"
sender = "sender.login"
"""


def without_age(id):
    return {name: value for name, value in person(id).items() if name != "age" or id % 2}


# Each has its settings, its captures, the records in one, and what makes a record.
INPUTS = {
    "one small record a capture": (PEOPLE, 15_000, 1, person),
    "50 a capture": (PEOPLE, 800, 50, person),
    "a flag that only deletes have": (f'{PEOPLE}delete_when = "deleted"', 800, 50, person),
    "half lack a mapped field": (PEOPLE, 800, 50, without_age),
    "all have one null": (PEOPLE, 800, 50, lambda id: person(id) | {"age": None}),
}


def share(one, events):
    ids = Ids()
    with open_store(load(one.file)) as store:
        for at in range(0, len(events), 500):
            store_captures(store, [received(*event, ids) for event in events[at : at + 500]])
    command = [sys.executable, "-m", __spec__.name, "-c", one.file, "process", "--once"]
    done = subprocess.run(command, env=one.environment, capture_output=True, check=True)
    assert not one.rows("dead"), "a record was held"
    return float(done.stdout.split()[-1])


def people(settings, captures, size, make):
    def events(changes):
        groups = (range(first, first + size) for first in range(0, captures * size, size))
        bodies = ({"response": [make(id) | changes for id in ids]} for ids in groups)
        return [("people", exact_json.encode(body)) for body in bodies]

    with project(None, CONFIG + settings) as one:
        return {"new": share(one, events({})), "changed": share(one, events({"name": "Renamed"}))}


def github(samples):
    with project(None, CONFIG + EVENTS) as one:
        return {"first": share(one, samples * USUAL), "later": share(one, samples * USUAL)}


def run(postgres, rounds):
    contestants = {name: partial(people, *given) for name, given in INPUTS.items()}
    if samples := github_samples():
        contestants["GitHub's samples, 50 times over"] = partial(github, samples)
    for name, shares in alternate(contestants, rounds).items():
        for which, percent in shares.items():
            report(f"Percent of CPU time for drift: {name}, {which}", percent, most=5)


def run_timed():
    def timed(*arguments):
        nonlocal spent
        started = time.thread_time()
        watch_drift(*arguments)
        spent += time.thread_time() - started

    spent, watch_drift, imports = 0, guards.watch_drift, time.process_time()
    guards.watch_drift = timed
    atexit.register(lambda: print(100 * spent / (time.process_time() - imports)))
    main()


if __name__ == "__main__":
    run_timed()
