"""The changelog's upgrade steps mend a table that a release left wrong."""

import sqlite3
from contextlib import closing

from tests.support.project import SIGNED_SOURCE

CONFIG = f"""{SIGNED_SOURCE}
[processors.people]
source = "hr"
id = "id"
version = "v"
delete_when = "gone"
to = ["warehouse"]

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
"""


def test_the_upgrade_steps_write_what_was_lost(release, project):
    def rows():
        with closing(sqlite3.connect(project.folder / "warehouse.db")) as database:
            return database.execute("SELECT id, name, city FROM people ORDER BY id").fetchall()

    def whole(id):
        return {"id": id, "v": 1, "name": "old", "city": "old"}

    with release.running(project):
        project.configure(CONFIG + '[retention]\ncaptures = "1ms"')
        receiver = project.start("receive")
        project.post([whole(1), {"id": 1, "v": 3, "city": "new"}])
        project.run("process", "--once")
        project.configure(CONFIG)
        project.post([whole(2), {"id": 2, "v": 3, "city": "new"}])
        project.post([{"id": id, "v": 2, "name": "late"} for id in (1, 2)])
        project.post([{"id": 3, "v": 1, "gone": True}, whole(3)])
        project.run("process", "--once")
        receiver.terminate()
        receiver.wait()
    assert rows() == [(1, "old", "new"), (2, "old", "new"), (3, "old", "old")]

    project.run("reprocess", "people", "--all")
    project.run("verify", "warehouse", "--repair")
    assert rows() == [(1, "late", "new"), (2, "late", "new")]
