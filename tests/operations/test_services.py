"""Live config, metrics and the spool's alert, in real processes."""

import json
import socket
import threading
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from forebay.errors import ConfigError
from operations import migrations
from operations.config import parse
from tests.support.in_process import InProcess
from tests.support.project import SECRET, SIGNED_SOURCE
from tests.support.servers import Postgres, wait_until

pytestmark = pytest.mark.slow

PEOPLE = '[processors.people]\nsource = "hr"\nschedule = "continuous"\nid = "id"\n'


@pytest.fixture
def project(tmp_path, store_url):
    with InProcess(tmp_path, store_url) as project:
        yield project


def running(project):
    found = json.loads(project.call("status", "--json").stdout)
    return {process["role"]: process for process in found["processes"]}


def both(project, key):
    return [bool(process[key]) for process in running(project).values()] == [True, True]


def start(project):
    processes = [project.start("receive"), project.start("process")]
    wait_until(lambda: both(project, "metrics"))
    return processes


def scrape(process):
    with build_opener(ProxyHandler({})).open(f"http://{process['metrics']}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {
        (sample.name.removeprefix("forebay_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_edits_are_followed_under_traffic_and_a_broken_one_by_neither(project, endpoint):
    def keep_sending():
        while not done.wait(0.01):
            answers.append(project.post({"id": len(answers)}).status)

    crm = f'to = "crm"\n[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}/old"\n'
    project.configure(SIGNED_SOURCE + PEOPLE + crm)
    receiver, _ = start(project)
    answers, done = [], threading.Event()
    (sender := threading.Thread(target=keep_sending)).start()
    try:
        broken = '[sources.shop]\ntype = "open"\n[processors.people]\nwhen = "id =="'
        project.edit("[processors.people]", broken)
        wait_until(lambda: both(project, "config_problem"))
        assert project.post({}, "shop").status == 404
        assert "runs the last good config" in project.run("status")

        project.edit("/old", "/new")
        project.edit("id ==", "id != 'nobody'")
        wait_until(lambda: project.post({}, "shop").status == 200)
        wait_until(lambda: endpoint.requests[-1].path == "/new")
    finally:
        done.set()
        sender.join()
    assert set(answers) == {200}
    wait_until(lambda: project.status()["destinations"]["crm"]["delivered"] == len(answers))
    assert sorted(request.json["id"] for request in endpoint.requests) == list(range(len(answers)))

    project.edit(f":{project.port}", ":1")
    wait_until(lambda: "needs a restart to change receiver.listen" in project.run("status"))
    project.edit("[sources.shop]", "[sources.shop")
    wait_until(lambda: both(project, "config_problem"))
    said = project.run("status", code=2)
    assert "not valid TOML" in said and " captures, " in said
    assert project.post({"id": 0}).status == 200
    if (maps := Path(f"/proc/{receiver.pid}/maps")).exists():
        assert not [name for name in ("lxml", "aiohttp", "jsonschema") if name in maps.read_text()]


def test_a_secret_file_is_rotated(tmp_path):
    with InProcess(tmp_path) as project:
        (tmp_path / "secret").write_text("the-secret-before")
        project.configure('[sources.hr]\ntype = "hmac"\nsecret = { file = "secret" }')
        project.start("receive")
        assert project.post({}).status == 401
        (tmp_path / "secret").write_text(SECRET)
        wait_until(lambda: project.post({}).status == 200)


def test_each_process_serves_its_figures_and_the_public_port_none(project):
    table = 'type = "sql"\nurl = "sqlite:///w.db"\ntable = "people"\nkey = "id"'
    project.configure(f'{SIGNED_SOURCE}{PEOPLE}to = "w"\n[destinations.w]\n{table}')
    processes = start(project)
    project.post({"id": 1})
    project.post({"no": "id"})
    project.request("POST", "/hooks/hr", b"{}")
    project.settle()
    assert project.request("GET", "/metrics").status == 404
    assert all(one["metrics"].startswith("127.0.0.1:") for one in running(project).values())
    receiver = scrape(running(project)["receiver"])
    assert receiver["request_seconds_bucket", "+Inf", "hr", "rejected"] == 1
    assert receiver["store_up",] == 1 and receiver["spooled",] == 0
    processors = scrape(running(project)["processors"])
    assert processors["attempt_seconds_count", "delivered", "w"] == 1
    assert processors["record_seconds_count", "output", "people"] == 1
    assert processors["dead_letters", "people", "processor"] == 1
    assert processors["waiting", "destination", "w"] == processors["breaker_open", "w"] == 0
    assert processors["pool_max_active", "destinations.w"] == 8
    for process in processes:
        process.terminate()
    assert [process.wait(30) for process in processes] == [0, 0] and running(project) == {}


def test_a_busy_metrics_port_stops_nothing_and_is_taken_once_free(tmp_path):
    with InProcess(tmp_path) as project:
        with socket.create_server(("127.0.0.1", 0)) as squatter:
            address = f"127.0.0.1:{squatter.getsockname()[1]}"
            project.configure(f'{SIGNED_SOURCE}[metrics]\nreceiver = "{address}"')
            project.start("receive")
            assert project.post({}).status == 200
            wait_until(lambda: f"cannot listen on {address}" in project.run("status"))
        wait_until(lambda: running(project)["receiver"]["metrics"] == address)


def test_metrics_cannot_have_the_public_port(tmp_path):
    with pytest.raises(ConfigError, match=r"metrics\.processors has the port of receiver\.listen"):
        parse('[metrics]\nprocessors = "127.0.0.1:8080"', tmp_path / "forebay.toml")


def test_the_spools_alert_goes_out_while_the_store_is_down(tmp_path, endpoint):
    with Postgres() as server, InProcess(tmp_path, server.url()) as project:
        project.configure(f"""
            {SIGNED_SOURCE}
            [alerts]
            to = "chat"
            spool_after = "1s"
            [destinations.chat]
            type = "http"
            url = "{endpoint.url}"
        """)
        start(project)
        with server.frozen():
            assert project.post({}).status == 200
            wait_until(lambda: endpoint.requests)
        wait_until(lambda: len(endpoint.requests) == 2)
    events = [request.headers["x-forebay-event-type"] for request in endpoint.requests]
    assert events == ["spool.firing", "spool.cleared"]


def test_a_store_that_hangs_while_it_is_created_keeps_no_request_waiting(tmp_path):
    with Postgres() as server, InProcess(tmp_path, server.url()) as project:
        project.configure(SIGNED_SOURCE)
        with psycopg.connect(server.url(), autocommit=True) as holder:
            holder.execute("SELECT pg_advisory_lock(%s)", [migrations._LOCK])
            project.launch("receive")
            wait_until(lambda: server.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), 60)
            assert project.post({}).status == 200
            assert json.loads(project.request("GET", "/readyz").content)["store"] == "down"
        wait_until(lambda: project.status()["captures"] == 1)
