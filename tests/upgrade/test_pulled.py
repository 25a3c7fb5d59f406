"""What release 0.2 knew of a pull, and the values that it compressed, outlast the upgrade."""

import json
import sqlite3
from contextlib import closing

from tests.processors.pulls.conftest import CONFIG
from tests.upgrade.releases import only


@only("0.2.0")
def test_a_mirror_carries_on_with_its_deletes_and_its_large_values(release, project, endpoint):
    def table():
        with closing(sqlite3.connect(project.folder / "mirror.db")) as database:
            return dict(database.execute("SELECT id, name FROM things"))

    names = {id: f"{id} Tromsø " * 400 for id in range(1, 6)}
    endpoint.respond = lambda request: (200, {}, [{"id": id, "name": names[id]} for id in names])
    keys = {"source": 'type = "open"', "pull": 'url = "things"\ndeletes = true', "processor": ""}
    project.configure(CONFIG.format(url=endpoint.url, **keys))
    with release.running(project):
        project.run("pull", "things")
        project.run("pause", "table")
        names[2] += "changed"
        project.run("pull", "things")

    project.run("resume", "table")
    project.run("process", "--once")
    assert table() == names
    del names[3]
    project.run("pull", "things")
    assert table() == names
    assert len((project.folder / "log.jsonl").read_bytes().splitlines()) == 5 + 2
    project.run("verify", "table")
    assert json.loads(project.run("audit", "--json"))["balanced"]
