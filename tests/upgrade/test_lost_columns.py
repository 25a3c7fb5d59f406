"""The changelog's upgrade steps mend a table that a release left wrong."""

import sqlite3
from contextlib import closing

from tests.support.project import SIGNED_SOURCE
from tests.upgrade.releases import only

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
UNVERSIONED = CONFIG.replace('version = "v"', "")


def rows(project):
    with closing(sqlite3.connect(project.folder / "warehouse.db")) as database:
        return database.execute("SELECT id, name, city FROM people ORDER BY id").fetchall()


@only("0.1.0")
def test_the_upgrade_steps_write_what_was_lost(release, project):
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
    assert rows(project) == [(1, "old", "new"), (2, "old", "new"), (3, "old", "old")]

    project.run("reprocess", "people", "--all")
    project.run("verify", "warehouse", "--repair")
    assert rows(project) == [(1, "late", "new"), (2, "late", "new")]


def test_an_output_without_a_version_stays_above_the_versions_before_it(release, project):
    def names():
        records = [row["data"]["name"] for row in project.rows("records", "people")]
        return sorted(records), sorted(name for _, name, _ in rows(project))

    def process(config, *people):
        project.configure(config)
        project.post([{"id": id, "v": v, "name": f"{id} {v}", "city": ""} for id, v in people])
        project.run("process", "--once")

    with release.running(project):
        project.configure(CONFIG)
        receiver = project.start("receive")
        process(CONFIG, ("sent", 5), ("sent", 2), ("waiting", 5), ("passed", 5))
        process(UNVERSIONED, ("sent", None), ("passed", None))
        project.run("pause", "warehouse")
        process(UNVERSIONED, ("waiting", None))
        receiver.terminate()
        receiver.wait()

    project.start("receive")
    project.run("resume", "warehouse")
    process(CONFIG)
    assert names() == (["passed None", "sent None", "waiting None"],) * 2
    process(CONFIG, ("sent", 3), ("waiting", 5), ("passed", 6))
    assert names() == (["passed 6", "sent None", "waiting None"],) * 2
