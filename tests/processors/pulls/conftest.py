"""A source of things behind an API on loopback, mirrored into a table and a file."""

import sqlite3
from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

import pytest

from forebay import exact_json
from operations.maintenance.audit import audit
from operations.services.pulls.held import list_held

CONFIG = """
[sources.hr]
{source}

[apis.hr]
base_url = "{url}/v1"

[pulls.things]
source = "hr"
api = "hr"
{pull}

[processors.things]
source = "hr"
id = "id"
map = {{ id = "id", name = "name" }}
to = ["table", "log"]
{processor}

[destinations.table]
type = "sql"
url = "sqlite:///mirror.db"
table = "things"
key = "id"

[destinations.log]
type = "file"
path = "log.jsonl"
"""
BY_KEY = """
url = "things"
items = "data"
next = { token = "data[-1].id", query = "after", while = "more" }
"""
DELETING = BY_KEY + "deletes = true\n"
STRIPE = 'type = "stripe"\nsecret = "whsec_0123456789"'
AS_STRIPE = """event = { type = "'thing.updated'", data = { object = "@" } }\n"""


def query(request):
    return dict(parse_qsl(urlsplit(request.path).query))


class Mirror:
    def __init__(self, rig, endpoint):
        self.rig, self.endpoint = rig, endpoint
        self.things = {}
        endpoint.respond = self.listing

    def configure(self, pull=DELETING, processor="", source='type = "open"'):
        keys = {"source": source, "pull": pull, "processor": processor}
        self.rig.configure(CONFIG.format(url=self.endpoint.url, **keys))

    def fill(self, count):
        self.things = {id: {"id": id, "name": f"n{id}", "rev": 1} for id in range(1, count + 1)}

    def listing(self, request):
        after = int(query(request).get("after", 0))
        rest = [thing for id, thing in sorted(self.things.items()) if id > after]
        return 200, {}, {"data": rest[:5], "more": len(rest) > 5}

    @property
    def puller(self):
        return self.rig.worker.pullers["things"]

    def pull(self, name="things", **options):
        self.rig.clock.advance(2)
        assert self.rig.worker.pullers[name].run(**options)
        self.settle()
        if self.rig.sql(f"SELECT cursor FROM forebay_pulls WHERE name = '{name}'") != [(None,)]:
            self.pull(name)  # the second pass, which confirms what is missing

    def settle(self):
        self.rig.process()
        for puller in self.rig.worker.pullers.values():
            puller.settle_deletes()
        self.rig.run()
        self.rig.clock.advance(2)

    def state(self, columns):
        [row] = self.rig.sql(f"SELECT {columns} FROM forebay_pulls")
        return row if row[1:] else row[0]

    def held(self, pull="things"):
        return sorted({int(one["id"]) for one in list_held(self.rig.config, self.rig.store, pull)})

    def why_held(self, pull="things"):
        return " ".join(self.rig.status()["pulls"][pull]["why_held"])

    def pages(self):
        rows = self.rig.sql("SELECT capture_id FROM forebay_pages ORDER BY 1")
        return [id for (id,) in rows]

    def table(self):
        with closing(sqlite3.connect(self.rig.folder / "mirror.db")) as database:
            return dict(database.execute("SELECT id, name FROM things").fetchall())

    def logged(self):
        lines = (self.rig.folder / "log.jsonl").read_bytes().splitlines()
        return [exact_json.loads(line) for line in lines]

    def deliveries(self):
        return sum(audit(self.rig.store)["deliveries"].values())

    def assert_in_step(self):
        assert self.table() == {id: thing["name"] for id, thing in self.things.items()}
        assert not audit(self.rig.store)["faults"]


@pytest.fixture
def mirror(rig, endpoint):
    return Mirror(rig, endpoint)
