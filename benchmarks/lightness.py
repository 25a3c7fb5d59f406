"""What Forebay costs while it has nothing to do, and what `status` costs. Both are CPU time."""

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import alternate, database, project, report
from tests.support.endpoint import Endpoint
from tests.support.project import SECRET
from tests.support.servers import wait_until

PIPELINES = 200
IDLE_SECONDS = 30  # two rounds of the slowest periodic task
WEBHOOKS = 40
PIPELINE = """
[sources.in{n}]
type = "hmac"
secret = "{secret}"

[processors.people{n}]
source = "in{n}"
schedule = "continuous"
id = "id"
to = "out{n}"

[destinations.out{n}]
type = "http"
url = "{url}"
"""
ALERTS = '[alerts]\nto = "alerts"\n[destinations.alerts]\ntype = "file"\npath = "alerts.jsonl"'


def cpu_seconds(process):
    """Of a process and its children, to the nanosecond."""
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    # Linux's id for the CPU clock of a process, as clock_getcpuclockid gives it.
    return sum(time.clock_gettime(~int(pid) << 3 | 2) for pid in (process.pid, *children))


def idle(store_url):
    def respond(request):
        delays.append(time.monotonic() - sent)
        return 200

    delays = []
    with Endpoint() as endpoint:
        endpoint.respond = respond
        tables = [PIPELINE.format(n=n, secret=SECRET, url=endpoint.url) for n in range(PIPELINES)]
        with project(store_url, "".join(tables) + ALERTS) as one:
            up = one.start()
            for n in range(WEBHOOKS):
                time.sleep(0.1 + n / 1000)  # so that they come at every phase of the polling
                sent = time.monotonic()
                assert one.post({"id": n}, f"in{n}").status == 200
                wait_until(lambda n=n: len(delays) > n, 60)
            time.sleep(1)
            before = cpu_seconds(up)
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(up) - before) / IDLE_SECONDS
    return {"percent": 100 * share, "delay": 1000 * statistics.median(delays)}


def idle_on_postgres(postgres):
    with database(postgres) as url:
        return idle(url)


def command_seconds(run):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def status(rounds):
    """For what `init` writes, beside a Python that only imports the libraries it needs."""
    libraries = [sys.executable, "-c", "import pydantic.main, rich.table, sqlalchemy, typer"]
    with project(None, "") as one:
        one.file.unlink()
        one.run("init")
        one.run("status")
        contestants = {
            "status": lambda: command_seconds(lambda: one.run("status")),
            "libraries": lambda: command_seconds(lambda: subprocess.run(libraries, check=True)),
        }
        found = alternate(contestants, 3 * rounds)
    report("CPU time of `status` (s)", found["status"]["seconds"], most=0.35)
    report("The same, against importing its libraries", *(f["seconds"] for f in found.values()))


def run(postgres, rounds):
    status(rounds)
    stores = {"SQLite": lambda: idle(None), "PostgreSQL": lambda: idle_on_postgres(postgres)}
    for store, found in alternate(stores, 1).items():
        report(f"Idle with {PIPELINES} pipelines, {store} (% of a core)", found["percent"], most=5)
        report(f"From a webhook to its delivery meanwhile, {store} (ms)", found["delay"])
