"""The store's clock is set back or forward while work waits."""

import pytest

from forebay.clock_steps import follow_clock
from operations.maintenance.verifications import claim_run
from processors.jobs.schedules import Schedule
from processors.scheduler import Scheduler
from tests.processors.projects import sent, to_http, to_table
from tests.processors.test_scheduling import people, tick
from tests.support.clock import FakeClock


@pytest.mark.parametrize("step", [-3600, 3600])
@pytest.mark.parametrize("answer", [500, (429, {"retry-after": 10}, "")])
def test_retries_holds_and_rates_go_on_after_a_restart(rig, endpoint, step, answer):
    rig.configure(to_http(endpoint, destination='rate = "10/s"'))
    endpoint.respond = lambda request: answer
    rig.run({"id": 1, "n": 1})
    endpoint.respond = lambda request: 200
    rig.clock.advance(step)
    rig.configure(rig.text)
    rig.later(11)
    assert (sent(endpoint), rig.status()["waiting"]) == ([1, 1], 0)


def test_a_lease_keeps_the_time_that_it_had_left(rig):
    rig.configure(people("continuous"))
    rig.sql(f"UPDATE forebay_processors SET lease = 'other', lease_until = {rig.clock() + 15}")
    rig.capture({"id": 1})
    rig.clock.advance(-3600)
    follow_clock(rig.store)
    follow_clock(rig.store)
    assert [tick(rig, 14), tick(rig, 2)] == [0, 1]


def test_a_running_scheduler_notices_the_step(rig):
    rig.configure(people("continuous"))
    rig.sql(f"UPDATE forebay_processors SET lease = 'other', lease_until = {rig.clock() + 15}")
    uptime = FakeClock(0)
    scheduler = Scheduler(rig.worker, uptime)
    scheduler.tick()
    rig.clock.advance(-3600)
    uptime.advance(1)
    scheduler.tick()
    assert rig.sql("SELECT lease_until FROM forebay_processors") == [(rig.clock() + 15,)]


def test_a_process_that_died_before_the_step_is_soon_missed(rig):
    rig.configure(people("continuous"))
    now = rig.clock()
    rig.sql(f"INSERT INTO forebay_heartbeats VALUES ('a', 'receiver', 'h', 1, 0, {now}, '{{}}')")
    rig.clock.advance(-3600)
    follow_clock(rig.store)
    rig.clock.advance(300)
    assert rig.status()["processes"] == []


def test_a_scheduled_verification_follows_the_new_time(rig):
    rig.configure(to_table(destination='verify = "*/5 * * * *"'))
    schedule = Schedule("warehouse", rig.config.plan.destinations["warehouse"])
    claims = []
    for seconds in (0, -3600, 300):
        rig.clock.advance(seconds)
        claims.append(claim_run(rig.store, "warehouse", schedule))
    assert claims == [None, None, rig.clock()]


def test_a_cron_line_follows_the_new_time(rig):
    rig.configure(people("*/5 * * * *"))
    assert tick(rig, 300) == 1
    assert [tick(rig, -3600), tick(rig, 299), tick(rig, 1), tick(rig, 7200)] == [0, 0, 1, 1]
