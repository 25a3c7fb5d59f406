"""A project whose transform and destinations fail for certain records until it is mended.

An event is written as a record's id and version: "ann 2", or "ann 3 deleted".
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from tests.support.project import SIGNED_SOURCE

# So many that nothing runs out of retries, however slow the machine is.
_RETRY = json.dumps(["2s"] * 50)
_CONFIG = """
[processors.people]
source = "hr"
id = "id"
version = "version"
dedupe = "event"
delete_when = "deleted"
transform = "people.py:shape"
retry = {retry}
to = ["crm", "archive", "directory", "replica"]

[destinations.crm]
type = "http"
url = "{url}"
retry = {retry}

[destinations.archive]
type = "file"
path = "archive.jsonl"

[destinations.directory]
type = "sql"
url = "sqlite:///directory.db"
table = "people"
key = "email"

[destinations.replica]
type = "sql"
url = "sqlite:///replica.db"
table = "people"
key = "id"

[sources.plant]
type = "open"

[processors.readings]  # without an id, so each record is named by its hash
source = "plant"
to = "log"

[processors.relay]
source = "plant"
raw = true
to = "log"

[destinations.log]
type = "file"
path = "log.jsonl"
active = {mended}
"""
_TRANSFORM = """
from pathlib import Path

import forebay

HERE = Path(__file__).parent
(HERE / "transformed-by").write_text(forebay.__file__)


def shape(record, context):
    if not (HERE / "mended").exists():
        if record["event"] == "stalled 1":
            raise TimeoutError("not yet")
        if record["event"] == "unusable 1":
            return {"balance": float("nan")}
    return record
"""
_DIRECTORY = """
CREATE TABLE people (email TEXT PRIMARY KEY, id TEXT, event TEXT);
CREATE TABLE writes (event TEXT);
CREATE TRIGGER inserted AFTER INSERT ON people BEGIN INSERT INTO writes VALUES (new.event); END;
CREATE TRIGGER updated AFTER UPDATE ON people BEGIN INSERT INTO writes VALUES (new.event); END;
CREATE TRIGGER deleted AFTER DELETE ON people
    BEGIN INSERT INTO writes VALUES (old.id || ' deleted'); END;
CREATE TRIGGER refusal BEFORE INSERT ON people WHEN new.event IN ('refused 1', 'overtaken 1')
    BEGIN SELECT RAISE(ABORT, 'not this one'); END;
"""
_CRM_FAULTS = {"refused 1": 400, "overtaken 1": 400, "retrying 1": 503}


def body(event):
    """A delete has no email, so only the store knows which row of the directory it means."""
    id, version, *deleted = event.split()
    record = {"event": event, "id": id, "version": int(version)}
    if deleted:
        return record | {"deleted": True}
    return record | {"email": f"{id}@example.org", "city": "Tromsø", "balance": Decimal("19.90")}


def by_id(events):
    """Order is promised among the events of one id."""
    grouped = defaultdict(list)
    for event in events:
        id, what = event.split(maxsplit=1)
        grouped[id].append(what)
    return {id: ", ".join(whats) for id, whats in grouped.items()}


def _event(output):
    return f"{output['id']} deleted" if output.get("deleted") else output["event"]


class Pipeline:
    def __init__(self, project, endpoint):
        self.project = project
        self.captures = {}  # by event
        self._endpoint = endpoint
        self._mended = False
        self._accepted = []
        endpoint.respond = self._answer
        (project.folder / "people.py").write_text(_TRANSFORM)
        with self._database("directory") as database:
            database.executescript(_DIRECTORY)
        self.configure()

    def configure(self, more=""):
        tables = _CONFIG.format(
            retry=_RETRY, url=self._endpoint.url, mended=json.dumps(self._mended)
        )
        self.project.configure(SIGNED_SOURCE + tables + more)

    def mend(self):
        self._mended = True
        self.configure()
        (self.project.folder / "mended").touch()
        with self._database("directory") as database:
            database.executescript("DROP TRIGGER refusal")

    def post(self, *events):
        for event in events:
            response = self.project.post(body(event))
            assert response.status == 200
            self.captures[event] = json.loads(response.content)["id"]

    def transformed_by(self):
        """The file of the `forebay` package that the transform's process last imported."""
        return Path((self.project.folder / "transformed-by").read_text())

    def crm(self):
        """The events that it accepted, in order."""
        return list(self._accepted)

    def crm_attempts(self):
        """Each request's event, idempotency key and body."""
        return [
            (_event(request.json), request.headers["idempotency-key"], request.body)
            for request in self._endpoint.requests
        ]

    def archive(self):
        return list(map(_event, self.lines_in("archive")))

    def lines_in(self, destination):
        lines = (self.project.folder / f"{destination}.jsonl").read_bytes().splitlines()
        return list(map(json.loads, lines))

    def events_in(self, destination, table="people"):
        with self._database(destination) as database:
            return [event for (event,) in database.execute(f"SELECT event FROM {table}")]

    def _database(self, destination):
        return closing(sqlite3.connect(self.project.folder / f"{destination}.db"))

    def _answer(self, request):
        event = _event(request.json)
        if not self._mended and event in _CRM_FAULTS:
            return _CRM_FAULTS[event]
        self._accepted.append(event)
        return 200
