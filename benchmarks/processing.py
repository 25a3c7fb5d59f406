"""Records a second into a table and to an endpoint, and the delay from capture to delivery."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial
from urllib.request import ProxyHandler, build_opener

import aiohttp
import psycopg

from benchmarks.harness import (
    alternate,
    database,
    load_backlog,
    peak_megabytes,
    poll,
    project,
    report,
    sink,
    to_sink,
    to_table,
)
from benchmarks.workload import batches
from forebay import exact_json
from tests.support.project import signature

TABLE = """
CREATE TABLE people (id bigint PRIMARY KEY, name text, city text, label text,
                     written float8 DEFAULT extract(epoch FROM clock_timestamp()))
"""
EVENTS_A_SECOND = 200
SECONDS = 10


def ask(url):
    with build_opener(ProxyHandler({})).open(url) as reply:
        return json.load(reply)


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


def table_rate(url, records, start=0):
    """From the first row written to the last, by the database's clock."""
    last = start + records - 1
    poll(lambda: query(url, f"SELECT 1 FROM people WHERE id = {last}"))
    count = f"SELECT count(*), max(written) - min(written) FROM people WHERE id >= {start}"
    poll(lambda: query(url, count)[0] == records, 30)
    return {"rate": records / query(url, count)[1]}


def sink_rate(url, records):
    poll(lambda: ask(f"{url}/count") == records)
    times = ask(f"{url}/arrivals").values()
    return {"rate": records / (max(times) - min(times))}


def work_off(one, url, records, size, start=0):
    load_backlog(one, records, size, start)
    process = one.start("process")
    figures = table_rate(url, records, start) | {"memory": peak_megabytes(process)}
    process.terminate()
    process.wait()
    return figures


def forebay_upserts(postgres, records, size):
    with database(postgres) as url, project(url, to_table(url)) as one:
        query(url, TABLE)
        return work_off(one, url, records, size)


def forebay_posts(postgres, records):
    with database(postgres) as url, sink() as target, project(url, to_sink(target)) as one:
        load_backlog(one, records, 1)
        one.start("process")
        return sink_rate(target, records)


def job_queue(*arguments):
    command = [sys.executable, "-m", "benchmarks.peers.job_queue", *map(str, arguments)]
    subprocess.run(command, check=True, timeout=600)


def procrastinate_upserts(postgres, records, size):
    with database(postgres) as url:
        query(url, TABLE)
        job_queue(url, records, size)
        return table_rate(url, records)


def procrastinate_posts(postgres, records):
    with database(postgres) as url, sink() as target:
        job_queue(url, records, 1, target)
        return sink_rate(target, records)


async def send_steadily(port, bodies):
    async def send(id, body):
        await asyncio.sleep(start + id / EVENTS_A_SECOND - time.time())
        sent = time.time()
        async with session.post("/hooks/hr", data=body, headers=signature(body)) as reply:
            reply.raise_for_status()
        return sent

    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        start = time.time() + 0.2
        return await asyncio.gather(*(send(id, body) for id, body in enumerate(bodies)))


def delay(postgres):
    count = EVENTS_A_SECOND * SECONDS
    bodies = [exact_json.encode(body) for body in batches(count, 1)]
    with (
        database(postgres) if postgres else nullcontext() as url,
        sink() as target,
        project(url, to_sink(target)) as one,
    ):
        one.start("up")
        one.post(next(batches(1, 1, start=count)))
        poll(lambda: ask(f"{target}/count"), 60)
        sent = asyncio.run(send_steadily(one.port, bodies))
        poll(lambda: ask(f"{target}/count") == count + 1, 60)
        arrivals = ask(f"{target}/arrivals")
    delays = [(arrivals[str(id)] - moment) * 1000 for id, moment in enumerate(sent)]
    return {"p50": statistics.median(delays), "p99": statistics.quantiles(delays, n=100)[98]}


def run(postgres, rounds):
    results = alternate(
        {
            "upserts, 1": partial(forebay_upserts, postgres, 30_000, 1),
            "peer's upserts, 1": partial(procrastinate_upserts, postgres, 1500, 1),
            "upserts, 50": partial(forebay_upserts, postgres, 50_000, 50),
            "peer's upserts, 50": partial(procrastinate_upserts, postgres, 25_000, 50),
            "posts": partial(forebay_posts, postgres, 15_000),
            "peer's posts": partial(procrastinate_posts, postgres, 1500),
        },
        rounds,
    )
    rate = {name: figures["rate"] for name, figures in results.items()}
    for size in (1, 50):
        measure = f"Records/s into PostgreSQL, {size} a capture, against a job a record"
        report(measure, rate[f"upserts, {size}"], rate["peer's upserts, 1"], least=18)
    measure = "Records/s into PostgreSQL, 50 a capture, against a job a capture"
    report(measure, rate["upserts, 50"], rate["peer's upserts, 50"], least=1.5)
    report(
        "HTTP deliveries/s, against a job a record", rate["posts"], rate["peer's posts"], least=6.2
    )
    stores = {"SQLite": partial(delay, None), "PostgreSQL": partial(delay, postgres)}
    for name, figures in alternate(stores, rounds).items():
        report(f"Capture to delivery at 200/s, p99 (ms), {name}", figures["p99"], most=500)
