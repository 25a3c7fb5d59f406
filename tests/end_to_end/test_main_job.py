import json
import sqlite3
from contextlib import closing

from forebay import exact_json
from operations.cli import app
from tests.support.project import SIGNED_SOURCE, signature
from tests.support.samples import sample


def test_people_reach_a_table_an_endpoint_and_a_file_and_are_reprocessed(project, endpoint):
    project.configure(f"""{SIGNED_SOURCE}
[processors.people]
source = "hr"
schedule = "continuous"
records = "response"
id = "id"
version = "updatedAt"
schema = "{sample("person.schema.json")}"
when = "age >= `21`"
to = ["warehouse", "crm", "archive"]
map = {{ id = "id", city = "address.city", label = "${{name}} (${{address.country}})" }}

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"

[destinations.crm]
type = "http"
url = "{endpoint.url}/people"
secret = "crm-secret"
when = "city == 'Madison'"

[destinations.archive]
type = "file"
path = "out/people.jsonl"
""")

    def table():
        with closing(sqlite3.connect(project.folder / "warehouse.db")) as database:
            return database.execute("SELECT id, city, label FROM people ORDER BY id").fetchall()

    project.start()
    assert project.run("send", "hr", sample("people.json")).startswith("200 ")
    project.settle()

    people = [(101, "Madison", "Ada Example (US)"), (102, "Malmö", "Zoë Sample (SE)")]
    assert table() == people
    lines = (project.folder / "out/people.jsonl").read_text().splitlines()
    assert [tuple(json.loads(line).values()) for line in lines] == people
    (request,) = endpoint.requests
    assert tuple(request.json.values()) == people[0]
    assert [request.headers["x-webhook-signature"]] == [
        *signature(request.body, "crm-secret").values()
    ]
    assert request.headers["idempotency-key"]

    project.edit("${name} (${address.country})", "${name}, ${address.state}")
    project.run("reprocess", "people", "--all")
    assert [label for *_, label in table()] == ["Ada Example, WI", "Zoë Sample, Skåne"]


def test_every_github_payload_comes_back_byte_for_byte_and_value_for_value(project, capfdbinary):
    files = sorted(sample("github").glob("*/*.json"))
    assert len(files) == 259
    project.configure("""
        [sources.github]
        type = "github"
        secret = "github-secret"

        [processors.events]
        source = "github"
        id = "header('X-GitHub-Delivery')"
    """)
    project.start("receive")
    ids = []
    for number, file in enumerate(files):
        (digest,) = signature(file.read_bytes(), "github-secret").values()
        headers = {"X-GitHub-Event": file.parent.name, "X-GitHub-Delivery": str(number)}
        headers["X-Hub-Signature-256"] = f"sha256={digest}"
        response = project.request("POST", "/hooks/github", file.read_bytes(), headers)
        ids.append(json.loads(response.content)["id"])
    project.run("process", "--once")

    records = {row["id"]: row["data"] for row in project.rows("records", "events")}
    assert records == {str(n): exact_json.loads(file.read_bytes()) for n, file in enumerate(files)}
    for id, file in zip(ids, files, strict=True):
        # In this process, since 259 interpreters would take minutes to start.
        app(["show", id, "--raw", "--config", str(project.file)], standalone_mode=False)
        assert capfdbinary.readouterr().out == file.read_bytes()
