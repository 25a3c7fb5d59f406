from unittest.mock import patch

import pytest

from forebay import meters
from forebay.errors import StoreError
from operations.config.watching import Watcher
from operations.monitoring.heartbeat import Heartbeat
from operations.monitoring.history import history

PEOPLE = '[processors.people]\nsource = "hr"\n'


def heartbeat_of(rig, role="receiver", **report):
    return Heartbeat(role, Watcher(rig.config), rig.store, lambda: report, rig.clock)


def test_status_lists_the_live_processes_and_counts_each_spool_once(rig):
    rig.configure(PEOPLE)
    heartbeats = [
        heartbeat_of(rig, spool=spool, spooled=count, problems=[None, "its disk is full"])
        for spool, count in (("a:/spool", 3), ("a:/spool", 3), ("b:/spool", 4))
    ]
    for heartbeat in heartbeats:
        heartbeat.step()
    found = rig.status()
    assert found["spooled"] == 7
    assert [one["problems"] for one in found["processes"]] == [["its disk is full"]] * 3
    assert found["processes"][0]["pools"]["capture"]["max_active"] == 8
    heartbeats[2].leave()
    assert rig.status()["spooled"] == 3
    rig.clock.advance(16)
    assert rig.status()["processes"] == [] and rig.status()["spooled"] == 0


def test_history_gives_the_same_totals_at_every_step(rig):
    rig.configure(PEOPLE)
    start, heartbeat = rig.clock(), heartbeat_of(rig, "processors")
    rig.capture({})
    for _ in range(10):
        for _ in range(49):
            meters.observe("request", "hr", "stored", 0.004)
        meters.observe("request", "shop", "rejected", 2)
        meters.observe("attempt", "crm", "failed", 0.001)
        meters.observe("attempt", "crm", "delivered", 1.3)
        meters.observe("record", "people", "output", 20)
        heartbeat.step()
        rig.clock.advance(450)
    for step in (60, 120, 900, 3600, 7200):
        points = history(rig.store, start, start + 7200, step)
        assert [point.at for point in points] == list(range(int(start), int(start) + 7200, step))
        assert sum(point.requests.get("stored", 0) for point in points) == 490
    [point] = points
    assert point.requests == {"stored": 490, "rejected": 10}
    assert point.attempts == {"failed": 10, "delivered": 10}
    assert 0.0025 < point.reply_p50 <= 0.005 and 1 < point.reply_p99 <= 2.5
    assert 1.26 < point.attempt_p50 <= point.attempt_p99 < 1.34 and 10 < point.record_p99 <= 30
    assert (point.depth, point.oldest) == (1, 4050)
    idle = history(rig.store, start + 60, start + 120, 60)[0]
    assert (idle.requests, idle.reply_p50, idle.depth) == ({}, None, None)


def test_figures_outlast_an_outage_in_their_own_minute(rig):
    rig.configure(PEOPLE)
    start, heartbeat = rig.clock(), heartbeat_of(rig)
    meters.observe("request", "hr", "spooled", 0.01)
    with patch.object(rig.store, "write", side_effect=StoreError), pytest.raises(StoreError):
        heartbeat.step()
    rig.clock.advance(60)
    heartbeat.step()
    heartbeat.step()
    points = history(rig.store, start, start + 120, 60)
    assert [point.requests for point in points] == [{"spooled": 1}, {}]
