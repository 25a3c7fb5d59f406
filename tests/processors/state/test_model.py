"""Whatever happens on the way, a table ends as if each event had been applied once, in order."""

import random
from collections import defaultdict
from dataclasses import dataclass

import pytest

from capture.tables import store_captures
from operations.maintenance.audit import audit
from processors.destinations.base import Attempt
from processors.jobs.reprocessing import Selection
from processors.verification.verifier import Verifier
from tests.processors.projects import warehouse

# Shopify's defaults take the version, the event's id and its type from optional headers.
CONFIG = """
[sources]
crm = { type = "shopify", secret = "not used here" }
billing = { type = "shopify", secret = "not used here" }
[sources.hr]
type = "open"

[processors.crm]
source = "crm"
id = "id"
when = "!noise"
delete_when = "gone"
partial = true
batch = 3
to = ["warehouse", "events"]
transform = "stamp.py:stamp"

[processors.billing]
source = "billing"
id = "id"
when = "!noise"
delete_when = "gone"
to = ["warehouse"]

[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
retry = ["1s", "5s"]
events = ["*"]

[destinations.events]
type = "file"
path = "events.jsonl"
"""
STAMP = """
def stamp(record, context):
    return {{**record, "name": record["name"] + " by edit {}"}} if record.get("name") else record
"""
SOFT = 'on_delete = { set = { stage = "left", away = true } }'
# What each variant adds to the table's destination.
VARIANTS = {
    "plain": "",
    "soft": SOFT,
    "ignore": 'on_delete = "ignore"',
    "update": f'mode = "update"\n{SOFT}',
    "versioned": 'version_column = "rev"',
    "versioned and soft": f'version_column = "rev"\n{SOFT}',
    "unmatched": 'unmatched = "delete"\nwhen = "!hidden"',
    "unmatched and soft": f'unmatched = "delete"\nwhen = "!hidden"\n{SOFT}',
}
DEFAULTS = {"stage": "new", "away": 0}
COLUMNS = ("name", "stage", "note", "plan", "away", "rev")
FIELDS = {"crm": ("name", "stage", "note"), "billing": ("stage", "plan")}
FAULTS = ["works", "works", "failed", "unreachable", "refused", "lands, but the answer is lost"]


@dataclass
class Event:
    source: str
    id: int
    version: int | None
    fields: dict | None  # None for a delete
    topic: str = "wanted"
    noise: bool = False
    hidden: bool = False  # it fails the table's `when`
    capture: object = None
    order: tuple = ()  # its place in the model's order, once it has been processed
    edit: int = 0  # of the transform, when it was last run


def history(chance, variant, *, filtered):
    """With a destination's filter every event has a version, and each id begins with a row."""
    events = []
    for id in range(4):
        for source, names in FIELDS.items():
            if filtered:
                events.append(Event(source, id, 0, {names[0]: "first"}))
            for _ in range(chance.randint(1, 6)):
                some = chance.sample(names, chance.randint(1, len(names)))
                fields = {name: chance.choice([None, f"{name} {len(events)}"] * 2) for name in some}
                # An ignored delete's version counts for its own processor alone.
                versioned = filtered or "versioned" in variant or variant == "ignore"
                versioned = versioned or chance.random() < 0.8
                version = chance.randint(1, 6) if versioned else None
                event = Event(source, id, version, None if chance.random() < 0.2 else fields)
                event.topic = "other" if filtered and chance.random() < 0.3 else "wanted"
                event.noise = chance.random() < 0.1
                event.hidden = "unmatched" in variant and chance.random() < 0.25
                events.append(event)
    chance.shuffle(events)
    return events


def apply_in_order(events, variant="plain"):
    soft = SOFT in VARIANTS[variant]
    new = DEFAULTS if soft else {}
    rows = {id: dict(new) for id in range(4) if variant == "update"}
    for event in sorted(events, key=lambda event: event.order):
        version = {"rev": event.version} if "versioned" in variant else {}
        if event.fields is not None and not event.hidden:
            row = rows.setdefault(event.id, dict(new))
            row |= (DEFAULTS if row.get("away") else {}) | event.fields | version
            if event.source == "crm" and event.fields.get("name"):
                row["name"] += f" by edit {event.edit}"
        elif soft and event.id in rows:
            rows[event.id] |= {"stage": "left", "away": 1} | version
        elif variant != "ignore":
            rows.pop(event.id, None)
    return rows


class Story:
    def __init__(self, rig, seed, variant):
        self.rig, self.chance = rig, random.Random(seed)
        self.filtered = seed % 3 == 0 and "unmatched" not in variant
        events = '["wanted"]' if self.filtered else '["*"]'
        self.config = CONFIG.replace('["*"]', f"{events}\n{VARIANTS[variant]}")
        if "unmatched" in variant:
            self.config = self.config.replace("partial = true", "")
        self.table, self.edit = "warehouse", 0
        self.spooled, self.stored, self.processed = [], [], []
        self.highest = defaultdict(lambda: -1)  # by id, the highest version processed so far
        (rig.folder / "stamp.py").write_text(STAMP.format(0))
        self.restart()

    def restart(self):
        self.rig.configure(self.config.replace('"warehouse"', f'"{self.table}"').replace(
            "destinations.warehouse", f"destinations.{self.table}"
        ))  # fmt: skip
        self.faults = FAULTS
        sink = self.rig.worker.dispatchers[self.table].sink
        send = sink.send

        async def unreliable(deliveries):
            outcome = self.chance.choice(self.faults)
            if outcome == "works":
                return await send(deliveries)
            if outcome == "lands, but the answer is lost":
                await send(deliveries)
                outcome = "failed"
            return [Attempt(outcome, "by chance")] * len(deliveries)

        sink.send = unreliable

    def request(self, event):
        body = {"id": event.id, **({"gone": True} if event.fields is None else event.fields)}
        headers = {"x-shopify-webhook-id": f"event {id(event)}", "x-shopify-topic": event.topic}
        if event.version is not None:
            headers["x-shopify-triggered-at"] = str(event.version)
        body |= {flag: True for flag in ("noise", "hidden") if getattr(event, flag)}
        return self.rig.make(body, headers, event.source)

    def receive(self, event):
        event.capture = self.request(event)
        self.spooled.append(event)

    def drain_one(self):
        event = self.spooled.pop(self.chance.randrange(len(self.spooled)))
        store_captures(self.rig.store, [event.capture])
        self.stored.append(event)

    def retained(self):
        ids = {id for (id,) in self.rig.sql("SELECT id FROM forebay_captures")}
        return [event for event in self.processed if event.capture.id in ids]

    def process(self):
        self.rig.process()
        self.stored.sort(key=lambda event: (event.source != "crm", event.capture.id))
        for event in (event for event in self.stored if not event.noise):
            if event.version is None:
                event.order = (self.highest[event.id], 2, event.capture.id)
            else:
                event.order = (event.version, event.fields is None, event.capture.id)
                self.highest[event.id] = max(self.highest[event.id], event.version)
            event.edit = self.edit
            self.processed.append(event)
        self.stored = []

    def deliver(self):
        self.rig.deliver()

    def retry(self):
        self.rig.retry()

    def redeliver(self):
        self.process()
        self.settle()  # or the original might die, and the copy would rightly take its place
        if retained := self.retained():
            store_captures(self.rig.store, [self.request(self.chance.choice(retained))])
            self.process()

    def reprocess(self):
        self.process()
        if retained := self.retained():
            event = self.chance.choice(retained)
            ids = self.chance.choice([(event.capture.id,), (str(event.id),), ()])
            options = {name: self.chance.random() < 0.3 for name in ("resend", "retract")}
            self.rig.reprocess(event.source, Selection(ids=ids), **options)

    def change_transform(self):
        self.process()
        self.edit += 1
        (self.rig.folder / "stamp.py").write_text(STAMP.format(self.edit))
        self.restart()
        self.rig.reprocess("crm")
        for event in self.retained():
            event.edit = self.edit

    def prune(self):
        self.process()
        self.rig.prune(older_than=self.chance.choice([30, 300]))

    def rename(self):
        self.settle()
        self.table += "_again"
        self.restart()

    def settle(self):
        self.faults = ["works"]
        self.rig.retry()
        self.rig.clock.advance(60)
        self.rig.deliver()
        self.faults = FAULTS


@pytest.mark.parametrize("seed", [*range(6), 8, 220])
def test_the_table_ends_as_if_each_event_had_come_once_and_in_order(rig, seed):
    tell(rig, seed, "plain")


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", [11, 24])
@pytest.mark.parametrize("variant", [*VARIANTS][1:])
def test_so_does_a_table_that_others_own(rig, seed, variant):
    tell(rig, seed, variant)


def empty_the_table(rig, variant):
    warehouse(rig, "DELETE FROM people")
    if variant == "update":
        warehouse(rig, "INSERT INTO people (id) VALUES (0), (1), (2), (3)")


def tell(rig, seed, variant):
    defaults = DEFAULTS if SOFT in VARIANTS[variant] else {}
    columns = [f"{n} DEFAULT {defaults[n]!r}" if n in defaults else n for n in COLUMNS]
    warehouse(rig, f"CREATE TABLE people (id INTEGER PRIMARY KEY, {', '.join(columns)})")
    empty_the_table(rig, variant)
    story = Story(rig, seed, variant)
    steps = [story.process] * 5 + [story.deliver] * 5 + [story.retry, story.reprocess] * 2
    steps += [story.redeliver, story.prune, story.prune, story.rename, story.change_transform]
    for event in history(story.chance, variant, filtered=story.filtered):
        story.receive(event)
        while story.spooled and story.chance.random() < 0.6:
            story.drain_one()
        rig.clock.advance(story.chance.choice([0, 1, 5, 60]))
        story.chance.choice(steps)()
    while story.spooled:
        story.drain_one()
    story.process()
    story.settle()

    wanted = [one for one in story.processed if one.topic == "wanted" or one.fields is None]
    rows = apply_in_order(wanted, variant)
    model = [(id, *map(row.get, COLUMNS)) for id, row in sorted(rows.items())]
    everything = "SELECT * FROM people ORDER BY id"
    assert warehouse(rig, everything) == model
    assert (rig.status()["waiting"], rig.dead(), audit(rig.store)["faults"]) == (0, [], [])
    assert Verifier(rig.store, rig.config.plan, story.table).run(lambda count: None).examples == []
    if story.filtered:  # the records table ranks by its own processor's versions alone
        own = apply_in_order([one for one in story.processed if one.source == "crm"])
        assert rig.records("crm") == {str(id): {"id": id, **row} for id, row in own.items()}

    for name in FIELDS:
        rig.reprocess(name)
    story.settle()
    assert warehouse(rig, everything) == model
    for name in FIELDS:
        assert not any(counts["changed"] for counts in rig.reprocess(name).places.values())

    empty_the_table(rig, variant)
    for name in FIELDS:
        rig.reprocess(name, resend=True, to=frozenset({story.table}))
    story.settle()
    assert warehouse(rig, everything) == model
