"""A small project for the tests of commands, whose captures are put straight into its store."""

import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from capture.messages import Capture
from capture.tables import store_captures
from forebay import exact_json
from forebay.clock import Ids
from operations.config import load
from operations.stores import open_store
from tests.support.in_process import InProcess
from tests.support.project import SIGNED_SOURCE

PEOPLE = f"""{SIGNED_SOURCE}
[processors.people]
source = "hr"
id = "id"
to = ["warehouse", "archive"]
map = {{ id = "id", name = "name" }}

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"

[destinations.archive]
type = "file"
path = "people.jsonl"
"""


class People(InProcess):
    def capture(self, body, on=None, headers=()):
        """Received now, or `on` that day at noon."""
        at = datetime.fromisoformat(f"{on}T12:00Z").timestamp() if on else time.time()
        body = body if isinstance(body, bytes) else exact_json.encode(body)
        id = Ids().new(at)
        with open_store(load(self.file)) as store:
            url = "http://127.0.0.1/hooks/hr"
            store_captures(store, [Capture("POST", url, dict(headers), body, "::1", at, id, "hr")])
        return id

    def process(self, *bodies):
        ids = [self.capture(body) for body in bodies]
        self.run("process", "--once")
        return ids

    def add(self, tables):
        self.file.write_text(f"{self.file.read_text()}\n{tables}\n")

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def table(self):
        with closing(sqlite3.connect(self.folder / "warehouse.db")) as database:
            return dict(database.execute("SELECT id, name FROM people").fetchall())

    def archived(self):
        lines = (self.folder / "people.jsonl").read_bytes().splitlines()
        return [exact_json.loads(line).get("name") for line in lines]


@pytest.fixture
def people(tmp_path):
    with People(tmp_path) as project:
        project.configure(PEOPLE + '\n[retention]\ncaptures = "forever"')
        yield project
