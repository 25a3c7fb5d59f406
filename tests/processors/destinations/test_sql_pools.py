"""Destinations on one URL share a pool."""

import asyncio
from contextlib import closing

from sqlalchemy import text

from operations.config import parse
from operations.runtime.processing import Processing
from tests.processors.destinations.sending import delivery
from tests.processors.destinations.warehouse import only_on
from tests.support.servers import wait_until

SESSIONS = (
    "SELECT count(*) FROM pg_stat_activity"
    " WHERE datname = current_database() AND application_name LIKE 'forebay-%'"
)


def config_of(folder, url, names, pools=""):
    (folder / "pool_config.toml").write_text(pools)
    table = '[destinations.{0}]\ntype = "sql"\nurl = "{1}"\ntable = "{0}"\nkey = "id"\n'
    return parse("".join(table.format(name, url) for name in names), folder / "forebay.toml")


@only_on("postgres")
def test_a_hundred_destinations_write_through_a_few_connections(warehouse, tmp_path):
    plan = config_of(tmp_path, warehouse.url, [f"t{n}" for n in range(100)]).plan

    async def write():
        sinks = [plan.open(name) for name in plan.destinations]
        attempts = await asyncio.gather(*(sink.send([delivery()]) for sink in sinks))
        assert {attempt.outcome for [attempt] in attempts} == {"delivered"}
        wait_until(lambda: 0 < warehouse.sql(SESSIONS)[0][0] <= 4)
        for sink in sinks:
            await sink.close()

    asyncio.run(write())
    wait_until(lambda: warehouse.sql(SESSIONS) == [(0,)])


@only_on("postgres")
def test_a_destination_that_hangs_leaves_a_connection_to_the_others(warehouse, tmp_path):

    tight = "[defaults]\nmax_active = 1\nmax_wait_ms = 0"
    plan = config_of(tmp_path, warehouse.url, "abcd", tight).plan

    async def write():
        hung, *others = sinks = [plan.open(name) for name in "abcd"]
        with hung.pool.engine.connect() as held:
            held.execute(text("SELECT 1"))
            attempts = await asyncio.gather(*(sink.send([delivery()]) for sink in others))
        for sink in sinks:
            await sink.close()
        return [attempt.outcome for [attempt] in attempts]

    assert asyncio.run(write()) == ["delivered"] * 3


@only_on("sqlite")
def test_a_pool_is_reported_once_and_follows_reloads(rig, warehouse, tmp_path):
    def sizes():
        return {name: stats["max_active"] for name, stats in processing.pools().items()}

    config = config_of(tmp_path, warehouse.url, "abc", "[destinations.c]\nmax_active = 1")
    with closing(Processing(config, rig.store)) as processing:
        assert sizes() == {"destinations.a": 8, "destinations.c": 1}
        pool = processing._scheduler.worker.dispatchers["a"].sink.pool
        processing.switch(config_of(tmp_path, warehouse.url, "bc"))
        processing._closing[0].join()
        assert sizes() == {"destinations.b": 8}
        pool.engine.connect().close()
        processing.switch(config_of(tmp_path, warehouse.url, "bc", "[defaults]\nmax_active = 3"))
        assert sizes() == {"destinations.b": 3}
    assert pool.engine.pool.closed
