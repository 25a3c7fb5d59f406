"""The store fails under load. The sleeps are the faults' lengths."""

import json
import time

from tests.faults.disks import filled
from tests.faults.site import BUDGET, Site, pgbouncer, readiness, terminate_backends
from tests.support.servers import wait_until

SPOOLING = {"ready": True, "store": "down", "spool": "ok"}
REFUSING = {"ready": False, "store": "down", "spool": "down"}
WELL = {"ready": True, "store": "ok", "spool": "ok"}


def test_postgres_frozen_then_crashed_then_restarted(on_postgres, own_postgres):
    site, host = on_postgres, on_postgres.host()
    host.start()
    with site.load() as load:
        site.flowing(load)
        with own_postgres.frozen():
            time.sleep(BUDGET + 1)
            assert readiness(host) == SPOOLING
        site.flowing(load)  # the commits that timed out have now landed, and are also spooled
        with own_postgres.frozen():
            time.sleep(1.5)
            own_postgres.crash()
        try:
            status = json.loads(host.call("status", "--json").stdout)
        finally:
            own_postgres.start()
        assert status["spooled"] > 0 and status["captures"] is None
        site.flowing(load)
    site.verify(load)
    assert readiness(host) == WELL
    assert "Starting it again" not in host.log()


def test_backends_terminated(on_postgres, own_postgres):
    site = on_postgres
    site.host().start()
    with site.load() as load:
        site.flowing(load)
        terminated = 0
        for _ in range(20):
            terminated += terminate_backends(own_postgres)
            time.sleep(0.1)
        site.flowing(load)
    assert terminated >= 4
    site.verify(load)


def test_the_pool_exhausted(on_postgres):
    site, host = on_postgres, on_postgres.host()
    (host.folder / "pool_config.toml").write_text("[capture]\nmax_active = 1\n")
    host.start()
    with site.load() as load:
        site.flowing(load)
        with site.locked():
            wait_until(lambda: "(max_active = 1) stayed busy" in host.log())
            assert readiness(host) == SPOOLING
        site.flowing(load)
    site.verify(load)


def test_sqlite_locked(on_sqlite):
    site, host = on_sqlite, on_sqlite.host()
    host.start()
    with site.load() as load:
        site.flowing(load)
        with site.locked():
            time.sleep(BUDGET + 1)
            assert readiness(host) == SPOOLING
            assert host.status()["spooled"] > 0
        site.flowing(load)
    site.verify(load)


def test_the_disk_of_store_and_spool_full(on_sqlite, mount):
    site, host = on_sqlite, on_sqlite.host()
    disk = mount(site, host, 64)
    host.start()
    with site.load(padding=5000) as load:
        site.flowing(load)
        with filled(disk):
            wait_until(lambda: load.count(503) > 100)
            wait_until(lambda: readiness(host) == REFUSING)
            assert host.request("GET", "/healthz").status == 200
        site.flowing(load)
    site.verify(load, answers=(200, 503))
    assert readiness(host) == WELL


def test_a_spool_that_fills_its_disk_still_drains(on_postgres, own_postgres, mount):
    site, host = on_postgres, on_postgres.host()
    mount(site, host, 12)
    host.start()
    with site.load(padding=20_000) as load:
        site.flowing(load)
        own_postgres.crash()
        try:
            wait_until(lambda: load.count(503) > 20 and readiness(host) == REFUSING)
        finally:
            own_postgres.start()
        site.flowing(load)
    site.verify(load, answers=(200, 503))
    assert readiness(host) == WELL


def test_a_restart_behind_pgbouncer_without_a_spool(tmp_path, own_postgres):
    with pgbouncer(own_postgres) as url, Site(tmp_path, url) as site:
        host = site.host(receiver="spool = false")
        host.start()
        with site.load() as load:
            site.flowing(load)
            own_postgres.crash()
            try:
                wait_until(lambda: load.count(503))
                assert readiness(host) == {"ready": False, "store": "down", "spool": "off"}
            finally:
                own_postgres.start()
            site.flowing(load)
        site.verify(load, answers=(200, 503))
        assert "prepared statement" not in host.log()
