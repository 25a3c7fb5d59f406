"""A release's own configs, transforms and samples give the same results on today's code.

Most look at what reaches the destinations, since what the commands print may be reworded.
"""

import hmac
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from base64 import b64encode
from contextlib import closing
from urllib.request import Request, urlopen

import pytest

from tests.support.guide import follow
from tests.support.rabbitmq import RabbitMq
from tests.support.servers import free_port, listening, wait_until
from tests.upgrade.releases import only

SECRET = "demo-upgrade-secret"


@pytest.fixture
def project(sqlite_project):
    return sqlite_project


def use_own_ports(project, peer=None):
    ports = {"8080": project.port, "8081": project.console_port, "9001": peer}
    for file in [project.file, *project.folder.glob("*.py")]:
        text = re.sub("|".join(ports), lambda usual: str(ports[usual[0]]), file.read_text())
        file.write_text(text)


def copy_example(release, name, project, peer, **variables):
    shutil.copytree(release.folder / "examples" / name, project.folder, dirs_exist_ok=True)
    use_own_ports(project, peer)
    project.environment |= variables


def query(project, statement):
    with closing(sqlite3.connect(project.folder / "warehouse.db")) as database:
        return database.execute(statement).fetchall()


def digest(body):
    return hmac.new(SECRET.encode(), body, "sha256").hexdigest()


def starter(release, project):
    with release.running(project):
        project.run("init")


def clone(release, project):
    """As `make run` finds it."""
    for file in ("forebay.toml", "pool_config.toml", "operations/starter/people.json"):
        shutil.copy(release.folder / file, project.folder)
    (project.folder / "secrets").mkdir()
    (project.folder / "secrets" / "hr.secret").write_text(SECRET)


@pytest.mark.parametrize("write_project", [starter, clone])
def test_the_main_job(release, project, write_project):
    write_project(release, project)
    use_own_ports(project)
    project.start("receive")
    project.run("send", "hr", "people.json")
    project.run("process", "--once")

    people = [
        (1, "Sample One", "Madison", "Sample One (US)"),
        (2, "Sample Two", "Tromsø", "Sample Two (NO)"),
    ]
    assert query(project, "SELECT id, name, city, label FROM people ORDER BY id") == people
    lines = (project.folder / "out" / "people.jsonl").read_bytes().splitlines()
    fields = ("id", "name", "city", "label")
    assert list(map(json.loads, lines)) == [dict(zip(fields, row, strict=True)) for row in people]


@only("0.1.0")
def test_syteline(release, project, endpoint):
    copy_example(
        release, "syteline", project, endpoint.port, SYTELINE_SECRET=SECRET, CRM_SECRET=SECRET
    )
    project.start("receive")

    def tables_after(*samples):
        for sample in samples:
            body = (project.folder / "samples" / f"{sample}.xml").read_bytes()
            signed = {"X-Webhook-Signature": digest(body)}
            assert project.request("POST", "/hooks/syteline", body, signed).status == 200
        project.run("process", "--once")
        return query(project, "SELECT * FROM orders") + query(project, "SELECT * FROM order_lines")

    assert tables_after("1-added", "3-shortened", "3-shortened", "2-changed") == [
        ("NORTH", "C000912", 3, "Åkesson & Daughters", 610.75, "USD"),
        ("NORTH", "C000912", 1, "00420", 14, "EA"),
    ]
    assert tables_after("4-deleted") == []
    assert [request.body for request in endpoint.requests] == [
        b'{"order":"NORTH/C000912","variation":1,"total":845.25,"lines":2}',
        b'{"order":"NORTH/C000912","variation":3,"total":610.75,"lines":1}',
        b'{"order":"NORTH/C000912","variation":2,"total":910.75,"lines":2}',
        rb'{"id":"[\"NORTH\",\"C000912\"]","deleted":true}',
    ]
    for request in endpoint.requests:
        assert request.headers["x-webhook-signature"] == digest(request.body)


def test_github(release, project, endpoint):
    def consume():
        command = [sys.executable, project.folder / "builds.py"]
        return subprocess.check_output(command, env=project.environment, text=True)

    with RabbitMq() as broker:
        variables = {"GITHUB_WEBHOOK_SECRET": SECRET, "AMQP_URL": broker.url}
        copy_example(release, "github", project, endpoint.port, **variables)
        consume()  # which declares the exchange
        project.start("receive")
        sent = {}
        for event, sample in [("push", "push"), ("push", "push"), ("issues", "issue")]:
            body = (project.folder / "samples" / f"{sample}.json").read_bytes()
            signature = f"sha256={digest(body)}"
            headers = {
                "X-GitHub-Event": event,
                "X-GitHub-Delivery": f"the-{sample}",
                "X-Hub-Signature-256": signature,
            }
            assert project.request("POST", "/hooks/github", body, headers).status == 200
            sent[event] = (event, signature, body)
        project.run("process", "--once")
        assert consume() == "push example/menu\n"

    relayed = [
        (request.headers["x-github-event"], request.headers["x-hub-signature-256"], request.body)
        for request in endpoint.requests
    ]
    assert sorted(relayed) == sorted(sent.values())


@pytest.fixture
def person_api(release, project):
    """Posts to the example's stand-in for the API, and returns the reply."""
    port = free_port()
    variables = {"API_KEY": "demo-key", "API_SECRET": "demo-secret"}
    copy_example(release, "person-api", project, port, **variables)

    def post(path, body=None, authorization=""):
        headers = {"Authorization": authorization}
        request = Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), headers)
        with urlopen(request, timeout=30) as response:
            return json.load(response)

    with subprocess.Popen([sys.executable, project.folder / "stand_in.py"]) as stand_in:
        try:
            wait_until(lambda: listening(port))
            yield post
        finally:
            stand_in.kill()


@only("0.1.0")
def test_person_api(project, person_api):
    """Its table is in SQLite here, which spares a MariaDB server."""
    client = b64encode(b"demo-key:demo-secret").decode()
    access = person_api("/oauth/token", authorization=f"Basic {client}")["access_token"]
    webhook = {"data": {"attributes": {"url": f"http://127.0.0.1:{project.port}/hooks/people"}}}
    made = person_api("/people/webhooks", webhook, f"Bearer {access}")
    project.environment["WEBHOOK_TOKEN"] = made["data"]["attributes"]["token"]
    project.environment["DIRECTORY_URL"] = "sqlite:///warehouse.db"
    project.start("receive")

    def people_after(changes):
        for _ in range(changes):
            assert person_api("/next").endswith(": sent")
        project.run("process", "--once")
        return query(project, "SELECT pvi, net_id, name FROM people ORDER BY pvi")

    assert people_after(changes=3) == [
        ("UW100A001", "alark", "Ada Lark"),
        ("UW100A002", "alark2", "A. Lark"),
        ("UW100A003", "bwren", "Bo Wren"),
    ]
    # A merge, a new name and a delete.
    assert people_after(changes=3) == [("UW100A001", "alark", "Ada Søndergaard")]


@only("0.2.0")
@pytest.mark.parametrize("name", ["syteline", "stripe", "person-api"])
def test_a_releases_guide_can_still_be_followed(release, tmp_path, mariadb, name):
    mariadb.sql("DROP DATABASE IF EXISTS campus")
    mariadb.sql("CREATE DATABASE campus")
    mariadb.sql("GRANT ALL ON campus.* TO forebay@'127.0.0.1' IDENTIFIED BY 'forebay'")
    folder = shutil.copytree(release.folder / "examples" / name, tmp_path / name)
    # The changelog's step for ids that a pull has never listed, and what is now said in addition.
    upgraded = {"deletes = true": "deletes = true\ncovers = false"} if name == "person-api" else {}
    said = r"pull \w+: (\d+ (added|changed|unchanged|delete)|some ids)|Its records were "
    summaries = rf"(?m)^({said}).*\n"
    follow(folder / "README.md", folder, {"3306": mariadb.port, **upgraded}, summaries)
    mariadb.sql("DROP DATABASE campus")
