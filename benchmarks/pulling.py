"""A pull of ten times the pages, in the processors' service, while webhooks keep coming."""

import sqlite3
import time
from contextlib import closing

from benchmarks.harness import peak_megabytes, project, report
from tests.support.endpoint import Endpoint
from tests.support.project import SIGNED_SOURCE

PAGES = 1000
ITEMS = 5
CONFIG = """
[apis.hr]
base_url = "{url}"

[pulls.people]
source = "hr"
api = "hr"
schedule = "every 1d"
url = "people"
next = {{ page = "page" }}
deletes = true

[processors.people]
source = "hr"
schedule = "continuous"
id = "id"
to = "out"

[destinations.out]
type = "sql"
url = "sqlite:///people.db"
table = "people"
key = "id"
"""


def count(one, where):
    with closing(sqlite3.connect(one.folder / "people.db", timeout=30)) as table:
        return table.execute(f"SELECT count(*) FROM people WHERE {where}").fetchone()[0]


def measure(pages):
    def respond(request):
        api.requests.clear()
        page = int(request.path.partition("=")[2] or 1)
        ids = range(page * ITEMS, (page + 1) * ITEMS) if page <= pages else ()
        return 200, {}, [{"id": id, "name": f"Person {id}"} for id in ids]

    with Endpoint() as api, project(None, SIGNED_SOURCE + CONFIG.format(url=api.url)) as one:
        api.respond = respond
        with closing(sqlite3.connect(one.folder / "people.db")) as table:
            table.execute("CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT)")
        one.start("receive")
        processors, answers, lags = one.start("process"), [], []
        while not count(one, "id > 0"):
            time.sleep(0.1)
        started = time.monotonic()
        while count(one, "id > 0") < pages * ITEMS:
            sent, id = time.monotonic(), -len(answers) - 1
            assert one.post({"id": id, "name": "Pushed"}).status == 200
            answers.append(time.monotonic() - sent)
            while not count(one, f"id = {id}"):
                time.sleep(0.05)
            lags.append(time.monotonic() - sent)
            time.sleep(0.25)
        rate = pages / (time.monotonic() - started)
        return peak_megabytes(processors), rate, max(answers), max(lags)


def run(postgres, rounds):
    (small, *_), (memory, rate, answer, lag) = measure(PAGES), measure(10 * PAGES)
    report("Processors' memory (MB) to pull ten times the pages", memory, small, most=1.2)
    report("Pages/s pulled, processed and written", rate)
    report("Slowest answer to a webhook meanwhile (s)", answer, most=5)
    report("Longest from a webhook to its row meanwhile (s)", lag)
