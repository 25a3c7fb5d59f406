"""Forebay's own processes are killed, stopped and told to end."""

import os
import signal
import socket
import threading
import time
from contextlib import closing

import pytest

from tests.faults.site import RECOVERY, alive, child, kill, readiness
from tests.support.project import signature
from tests.support.servers import listening, wait_until


def test_the_receiver_killed_while_it_stores_and_while_it_spools(site):
    host = site.host()
    host.start("process")
    receiver = host.start("receive")
    with site.load(rate=200) as load:
        site.flowing(load)
        kill(receiver)
        receiver = host.start("receive")
        site.flowing(load)
        with site.locked():
            wait_until(lambda: host.status()["spooled"] > 50)
            kill(receiver)
        host.start("receive")
        site.flowing(load)
    site.verify(load, answers=(200, None))


@pytest.mark.parametrize(
    ("site", "victims"),
    [("on_sqlite", ["process", "receive"]), ("on_postgres", ["process"])],
    indirect=["site"],
    ids=["both-sqlite", "processor-postgresql"],
)
def test_killed_in_mid_delivery(site, victims):
    host = site.host()
    running = {command: host.start(command) for command in ("process", "receive")}
    held, killed = [], threading.Event()

    def hold(request):
        held.append(request.json["number"])
        killed.wait(30)

    with site.load() as load:
        site.flowing(load)
        site.endpoint.respond = hold
        wait_until(lambda: held)
        kill(*(running[command] for command in victims))
        site.endpoint.respond = lambda request: 200
        killed.set()
        for command in victims:
            host.start(command)
        time.sleep(1)
    site.verify(load, answers=(200, None) if "receive" in victims else (200,), repeats=True)
    assert len(site.arrivals()[held[0]]) == 2


def test_sigterm_finishes_what_is_in_flight(on_sqlite):
    site, host = on_sqlite, on_sqlite.host()
    site.endpoint.respond = lambda request: time.sleep(0.05) or 200
    up = host.start()
    with site.load() as load:
        site.flowing(load)
        up.terminate()
        assert up.wait(30) == 0
    assert not any(one["running"] for one in host.status()["processors"].values())
    host.run("process", "--once")
    site.verify(load, answers=(200, None))
    assert site.arrivals().keys() == {one.number for one in load.acknowledged}


def test_sigterm_answers_a_request_under_way_and_drains_the_spool(on_sqlite):
    host = on_sqlite.host()
    receiver = host.start("receive")
    wait_until(lambda: readiness(host)["store"] == "ok")
    body = b'{"id": 1}'
    head = "POST /hooks/hr HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 9\r\n"
    head += "".join(f"{name}: {value}\r\n" for name, value in signature(body).items())
    with on_sqlite.locked(), closing(socket.create_connection(("127.0.0.1", host.port))) as line:
        assert host.post({"id": 0}).status == 200
        line.sendall(f"{head}\r\n".encode())
        assert line.recv(1000).startswith(b"HTTP/1.1 100")
        receiver.terminate()
        wait_until(lambda: not listening(host.port))
        line.sendall(body)
        assert line.recv(1000).startswith(b"HTTP/1.1 200")
    assert receiver.wait(30) == 0
    status = host.status()
    assert (status["captures"], status["spooled"]) == (2, 0)


def test_sigterm_is_heard_while_the_receiver_waits_for_its_store(on_postgres, own_postgres):
    with own_postgres.frozen():
        receiver = (host := on_postgres.host()).launch("receive")
        wait_until(lambda: listening(host.port))
        receiver.terminate()
        assert receiver.wait(30) == 0


def test_up_restarts_a_child_and_its_children_end_when_it_is_killed(on_sqlite):
    host = on_sqlite.host()
    up = host.start()
    first = {command: child(up, command) for command in ("receive", "process")}
    for pid in first.values():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, first.values())))
    second = [child(up, command) for command in first]
    wait_until(lambda: listening(host.port))
    assert host.post({"id": 1}).status == 200
    wait_until(lambda: on_sqlite.endpoint.requests, RECOVERY)

    kill(up)
    wait_until(lambda: not any(map(alive, second)))


def test_up_ends_with_the_reason_if_its_port_is_taken(on_sqlite):
    host = on_sqlite.host()
    with socket.create_server(("127.0.0.1", host.port)):
        assert "receiver.listen: cannot listen" in host.run("up", code=2)


def test_a_transform_that_hangs_or_kills_its_process_is_one_dead_letter(on_sqlite):
    site = on_sqlite
    risky = 'source = "hr"\nschedule = "continuous"\nid = "number"\ntransform = "risky.py:run"\n'
    host = site.host(more=f'[processors.risky]\n{risky}timeout = "1s"\nretry = ["100ms"]\n')
    (host.folder / "risky.py").write_text(
        "import os\n"
        "def run(record, context):\n"
        "    while record['number'] == 5: pass\n"
        "    if record['number'] == 9: os.kill(os.getpid(), 9)\n"
        "    return record\n"
    )
    host.start()
    with site.load() as load:
        site.flowing(load)
    site.verify(load)
    dead = {letter["record"]: letter["error"] for letter in host.rows("dead")}
    assert dead.keys() == {"5", "9"}
    assert "longer than 1 s" in dead["5"] and "signal 9" in dead["9"]
    assert len(host.rows("records", "risky")) == len(load.sent) - 2
