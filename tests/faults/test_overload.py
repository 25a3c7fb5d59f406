"""Good requests keep their budget beside those that would crowd them out."""

import re
import resource
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from capture.messages import Capture
from capture.tables import store_captures
from forebay.clock import Ids
from operations.config import load as load_config
from operations.stores import open_store
from tests.faults.site import BUDGET, readiness
from tests.support.project import signature
from tests.support.servers import program, wait_until

MIB = 2**20


def test_stalled_clients_are_dropped_and_crowd_nobody_out(on_sqlite):
    site, host = on_sqlite, on_sqlite.host()
    host.start()
    stalls = [b"", b"POST /hooks/hr HTTP/1.1\r\nhost: a"]
    stalls.append(b"POST /hooks/hr HTTP/1.1\r\ncontent-length: 100\r\n\r\n{")
    with site.load() as load:
        site.flowing(load)
        lines = []
        for stall in stalls * 200:
            lines.append(site.enter_context(socket.create_connection(("127.0.0.1", host.port), 30)))
            lines[-1].sendall(stall)
        assert Counter(line.recv(12) for line in lines) == {b"": 400, b"HTTP/1.1 408": 200}
    site.verify(load)


def test_a_flood_of_wrong_signatures(on_sqlite):
    site, host = on_sqlite, on_sqlite.host()
    script = host.folder / "flood.lua"
    script.write_text(
        'wrk.method = "POST"\nwrk.body = string.rep("x", 4000)\n'
        'wrk.headers["X-Webhook-Signature"] = string.rep("0", 64)\n'
    )
    flood = [program("wrk", "wrk"), "-t1", "-c64", "-d4s", "-s", script]
    host.start()
    with site.load() as load:
        site.flowing(load)
        report = subprocess.check_output([*flood, f"http://127.0.0.1:{host.port}/hooks/hr"])
    assert int(re.search(rb"Non-2xx or 3xx responses: (\d+)", report)[1]) > 1000
    site.verify(load)
    assert host.rows("rejected", "--limit", 1)[0]["reason"] == "no secret matches"


def test_a_large_backlog_worked_off_on_the_same_sqlite_file(on_sqlite):
    site = on_sqlite
    old = '[sources.old]\ntype = "open"\n[destinations.archive]\ntype = "file"\npath = "out"\n'
    old += '[processors.old]\nsource = "old"\nschedule = "continuous"\nid = "id"\nto = "archive"\n'
    host = site.host(more=old)
    ids, now = Ids(), time.time()
    with open_store(load_config(host.file)) as store:
        for start in range(0, 20_000, 500):
            bodies = [b'{"id": %d}' % number for number in range(start, start + 500)]
            store_captures(
                store,
                [Capture("POST", "", {}, one, "", now, ids.new(now), "old") for one in bodies],
            )
    host.start("receive")
    with site.load() as load:
        host.start("process")
        wait_until(lambda: host.status()["destinations"]["archive"]["delivered"] == 20_000, 120)
    site.settle()
    assert {one.status for one in load.sent} == {200}
    assert max(one.seconds for one in load.sent) < BUDGET
    assert site.arrivals().keys() == {one.number for one in load.sent}
    host.run("audit")


def test_big_bodies_under_a_memory_cap(site):
    """Forty bodies of the largest size are 1,000 MiB: more than the process may have."""
    host = site.host()
    receiver = host.start("receive")
    wait_until(lambda: readiness(host)["store"] == "ok")
    resource.prlimit(receiver.pid, resource.RLIMIT_DATA, (768 * MIB, 768 * MIB))
    body = bytes(25 * MIB)
    headers = signature(body)
    with site.load() as load, ThreadPoolExecutor(40) as threads:
        big = list(
            threads.map(lambda _: host.request("POST", "/hooks/hr", body, headers), range(40))
        )
    statuses = Counter(response.status for response in big)
    assert statuses[200] and statuses[503] and statuses.keys() <= {200, 408, 503}
    assert {one.status for one in load.sent} == {200}
    assert max(one.seconds for one in load.sent) < BUDGET
    wait_until(lambda: not host.status()["spooled"], 60)
    assert host.status()["captures"] >= statuses[200] + len(load.sent)
    assert "MemoryError" not in host.log()
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{receiver.pid}/status").read_text())[1])
    assert peak * 1024 < 700 * MIB
