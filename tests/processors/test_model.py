"""Whatever happens on the way, a SQL table ends as a simple model says it should."""

import random
from collections import defaultdict

import pytest

from capture.tables import store_captures
from processors.destinations.base import Attempt
from processors.jobs.reprocess import Selection
from tests.processors.projects import warehouse

CONFIG = """
[processors.people]
source = "hr"
id = "id"
version = "v"
delete_when = "gone"
batch = 3
to = ["warehouse", "events"]
map = { id = "id", name = "${name} as of map 0", v = "v" }

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
retry = ["1s", "5s"]

[destinations.events]
type = "file"
path = "events.jsonl"
retry = ["1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s", "1s"]
"""


def events(chance):
    """Each id's history, some of it sent twice, in any order."""
    history = [
        {"id": id, "v": v, "name": f"{id}.{v}", "gone": chance.random() < 0.25}
        for id in range(6)
        for v in range(chance.randint(1, 7))
    ]
    stream = history + chance.sample(history, len(history) // 3)
    chance.shuffle(stream)
    return stream


def newest(stream):
    return {event["id"]: event for event in sorted(stream, key=lambda event: event["v"])}


def make_unreliable(sink, chance, outcomes):
    send = sink.send

    async def unreliable(deliveries):
        outcome = chance.choice(outcomes)
        if outcome == "works":
            return await send(deliveries)
        if outcome == "lands, but the answer is lost":
            await send(deliveries)
            outcome = "failed"
        return [Attempt(outcome, "by chance")] * len(deliveries)

    sink.send = unreliable


@pytest.mark.parametrize("seed", range(8))
def test_the_table_ends_as_the_model_and_never_goes_backwards(rig, seed):
    chance = random.Random(seed)
    stream = events(chance)
    warehouse(rig, "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, v INTEGER)")
    warehouse(rig, "CREATE TABLE writes (id, v)")
    for verb in ("INSERT", "UPDATE"):
        log = "INSERT INTO writes VALUES (NEW.id, NEW.v)"
        warehouse(rig, f"CREATE TRIGGER on_{verb} AFTER {verb} ON people BEGIN {log}; END")

    def use_map(number, *, faults=True):
        rig.configure(CONFIG.replace("map 0", f"map {number}"))
        if faults:
            ways = ["works", "works", "failed", "unreachable", "lands, but the answer is lost"]
            make_unreliable(rig.worker.dispatchers["warehouse"].sink, chance, [*ways, "refused"])
            make_unreliable(rig.worker.dispatchers["events"].sink, chance, ways)

    use_map(0)
    unsent, spooled, stored = stream[:], [], []
    while unsent or spooled:
        count = chance.randint(1, 3)
        if unsent:
            spooled.append(rig.make(unsent[:count]))
            del unsent[:count]
        if chance.random() < 0.8:
            store_captures(rig.store, [capture := spooled.pop(chance.randrange(len(spooled)))])
            stored.append(capture.id)
        step = chance.choice(["process", "deliver", "both", "both", "edit", "reprocess", "retry"])
        rig.clock.advance(chance.choice([0, 1, 5, 60]))
        if step in ("process", "both"):
            rig.process()
        if step in ("deliver", "both"):
            rig.deliver()
        if step == "edit":
            use_map(chance.randrange(3))
        if step == "reprocess" and stored:
            some = Selection(ids=tuple(chance.sample(stored, min(4, len(stored)))))
            rig.reprocess(
                selection=some, resend=chance.random() < 0.3, retract=chance.random() < 0.3
            )
        if step == "retry":
            rig.retry()

    use_map(1, faults=False)
    rig.reprocess()
    rig.later(60)

    alive = {id: event for id, event in sorted(newest(stream).items()) if not event["gone"]}
    model = [(id, f"{event['name']} as of map 1") for id, event in alive.items()]
    assert warehouse(rig) == model
    assert [(int(id), data["name"]) for id, data in rig.records().items()] == model
    versions = defaultdict(list)
    for id, v in warehouse(rig, "SELECT id, v FROM writes ORDER BY rowid"):
        versions[id].append(v)
    assert all(written == sorted(written) for written in versions.values())
    assert (rig.status()["waiting"], rig.dead()) == (0, [])
    assert not any(counts["changed"] for counts in rig.reprocess().places.values())
