"""The same work as Procrastinate jobs, at concurrency 16.

python -m benchmarks.peers.job_queue DATABASE_URL RECORDS PER_JOB [SINK_URL]
"""

import asyncio
import hmac
import json
import logging
import sys

import aiohttp
import jsonschema_rs
import procrastinate
import uvloop
from psycopg_pool import AsyncConnectionPool

from benchmarks.workload import SCHEMA, batches

CONCURRENCY = 16
UPSERT = """
INSERT INTO people (id, name, city, label) VALUES (%(id)s, %(name)s, %(city)s, %(label)s)
ON CONFLICT (id) DO UPDATE SET name = excluded.name, city = excluded.city, label = excluded.label
"""

url, records, per_job, *sink = sys.argv[1:]
logging.getLogger("procrastinate").setLevel(logging.ERROR)  # it warns of an app in __main__
app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))
validator = jsonschema_rs.validator_for(SCHEMA, validate_formats=True)


def mapped(person):
    validator.validate(person)
    name, address = person["name"], person["address"]
    label = f"{name} ({address['country']})"
    return {"id": person["id"], "name": name, "city": address["city"], "label": label}


async def main():
    pool = AsyncConnectionPool(url, min_size=4, max_size=CONCURRENCY, open=False)
    async with app.open_async(), pool, aiohttp.ClientSession() as session:

        @app.task(name="upsert")
        async def upsert(response):
            async with pool.connection() as connection, connection.cursor() as cursor:
                await cursor.executemany(UPSERT, [mapped(person) for person in response])

        @app.task(name="post")
        async def post(response):
            for person in response:
                body = json.dumps(mapped(person)).encode()
                headers = {"x-webhook-signature": hmac.new(b"crm", body, "sha256").hexdigest()}
                async with session.post(sink[0], data=body, headers=headers) as reply:
                    reply.raise_for_status()

        await app.schema_manager.apply_schema_async()
        await (post if sink else upsert).batch_defer_async(*batches(int(records), int(per_job)))
        await app.run_worker_async(concurrency=CONCURRENCY, wait=False)


with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
    runner.run(main())
