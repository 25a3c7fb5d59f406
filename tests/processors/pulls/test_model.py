"""Seeded histories of a changing source, with unreliable webhooks, lists, pulls and stores.

The model is the source. At the end a table and an HTTP service both equal it, but for the deletes
that Forebay says it holds. Set FOREBAY_SEEDS for more histories than the few that always run.
"""

import os
import random
import sqlite3
from contextlib import closing, nullcontext, suppress
from functools import partial

import pytest

from forebay.errors import DataError
from operations.maintenance.copying import tables_of
from operations.maintenance.restoring import hold_back
from operations.services.verification import verify
from processors.delivery.outbox.controls import set_paused
from tests.processors.pulls.conftest import AS_STRIPE, STRIPE, query

PAGING = {
    "by key": 'next = { token = "data[-1].id", query = "after", while = "more" }\n',
    "by offset": 'next = { offset = "skip" }\n',
}
PROCESSOR = """
records = "data.object"
delete_when = "event_type() == 'thing.deleted'"
replaces = "absorbed"
"""
SERVICE = '[destinations.service]\ntype = "http"\nurl = "{url}/service"\n{keys}\n'
STEADY = range(21, 27)  # ids to which nothing ever happens


class Killed(BaseException):
    pass


class World:
    def __init__(self, mirror, seed):
        self.mirror, self.rig = mirror, mirror.rig
        self.chance = chance = random.Random(seed)
        self.pulls = chance.choice((["things"], ["things", "shut"]))
        self.by_offset = chance.random() < 0.4
        self.rev, self.restless, self.cap = 1, True, None
        self.delayed, self.absorbed = [], set()
        self.backup, self.since_backup, self.forgotten = None, set(), set()
        self.service, self.destroyed = {}, set()
        mirror.things = {id: self.thing(id, "things") for id in (*range(1, 9), *STEADY)}
        mirror.endpoint.respond = self.respond
        self.configure()

    def configure(self):
        chance, mirror = self.chance, self.mirror
        keys = f'items = "data"\ndeletes = true\n{AS_STRIPE}'
        keys += PAGING["by offset" if self.by_offset else "by key"]
        keys += chance.choice(("", "covers = true\n"))
        second = f'[pulls.shut]\nsource = "hr"\napi = "hr"\nurl = "shut"\n{keys}'
        version = chance.choice(("", 'version = "rev"'))
        mirror.configure(
            f'url = "things"\n{keys}{second * len(self.pulls[1:])}', PROCESSOR + version, STRIPE
        )
        sending = chance.choice(('method = "PUT"', 'method = "POST"'))
        service = SERVICE.format(url=mirror.endpoint.url, keys=sending)
        self.rig.configure(self.rig.text.replace('"log"]', '"service"]') + service)

    def thing(self, id, listed_in):
        return {"id": id, "name": self.chance.choice("abc"), "rev": self.rev, "list": listed_in}

    def change(self):
        chance, things = self.chance, self.mirror.things
        self.rig.clock.advance(chance.choice((0, 0.2, 1, 3)))
        self.rev += 1
        id, other = chance.sample(sorted(set(range(1, 21)) - self.absorbed), 2)
        thing, deleted = self.thing(id, chance.choice(self.pulls)), False
        if id in things and chance.random() < 0.35:
            deleted = things.pop(id)
        else:
            if other in things and len(self.absorbed) < 4 and chance.random() < 0.15:
                thing["absorbed"] = things.pop(other)["id"]
                self.absorbed.add(other)
            things.pop(id, None)  # so that a list by change time has it last
            things[id] = thing
        self.since_backup |= {id, thing.get("absorbed")}
        about = {"id": f"evt_{self.rev}", "created": int(self.rig.clock())}
        about["type"] = "thing.deleted" if deleted else "thing.updated"
        self.delayed += [about | {"data": {"object": thing}}] * chance.choice((0, 1, 1, 2))

    def stir(self):
        for _ in range(self.chance.randint(0, 3)):
            self.change()
        self.chance.shuffle(self.delayed)
        for _ in range(self.chance.randint(0, len(self.delayed))):
            self.rig.capture(self.delayed.pop())
        if self.chance.random() < 0.4:
            self.rig.process()

    def respond(self, request):
        if request.path == "/service":
            return self.receive(request)
        name, asked = request.path.partition("?")[0].split("/")[-1], query(request)
        every = [one for one in self.mirror.things.values() if one["list"] == name]
        if self.by_offset:
            rest = every[: self.cap][int(asked.get("skip", 0)) :]
        else:
            ordered = sorted(every, key=lambda one: one["id"])[: self.cap]
            rest = [one for one in ordered if one["id"] > int(asked.get("after", 0))]
        if self.restless and self.chance.random() < 0.6:
            self.stir()  # while the page is on its way
        return 200, {}, {"data": rest[:5], "more": len(rest) > 5, "total": len(every)}

    def receive(self, request):
        id = int(request.json["id"])
        if request.headers["x-forebay-action"] == "delete":
            self.service.pop(id, None)
            self.destroyed.add(id)
        else:
            self.service[id] = request.json["name"]
        return 200

    def stored(self, items):
        if self.restless and self.chance.random() < 0.1:
            raise Killed

    def pull(self, name, **options):
        self.rig.clock.advance(16)
        self.cap = 4 if self.restless and self.chance.random() < 0.2 else None
        try:
            with suppress(DataError) if self.restless else nullcontext():
                assert self.rig.worker.pullers[name].run(self.stored, **options)
        except Killed:
            dead = f"lease = 'dead', lease_until = {self.rig.clock()}"
            self.rig.sql(f"UPDATE forebay_pulls SET {dead} WHERE name = '{name}'")

    def back_up_or_restore(self):
        self.mirror.settle()
        with self.rig.store.write() as transaction:
            tables = tables_of(transaction)
            if not self.backup:
                self.backup = [transaction.run(one.select()).mappings().all() for one in tables]
                known = self.rig.records()
                self.since_backup = {one["data"]["object"]["id"] for one in self.delayed}
                self.since_backup |= {
                    id
                    for id in range(1, 21)
                    if known.get(str(id), {}).get("name")
                    != self.mirror.things.get(id, {}).get("name")
                }
                return
            for table, rows in zip(tables, self.backup, strict=True):
                transaction.run(table.delete())
                if rows:
                    transaction.connection.execute(table.insert(), list(map(dict, rows)))
        self.backup, self.forgotten = None, self.forgotten | self.since_backup
        self.rig.configure(self.rig.text)
        with self.rig.store.write() as transaction:
            hold_back(transaction, self.rig.config.plan)
        for name in self.rig.config.plan.destinations:
            set_paused(self.rig.store, name, False)

    def read_everything(self, **options):
        """The first round may only finish a killed run, and a delete then waits for each pull."""
        for name in self.pulls * 3:
            self.pull(name, **options)
            self.mirror.settle()
            while self.rig.status()["pulls"][name]["cursor"]:
                self.pull(name)
                self.mirror.settle()

    def assert_in_step(self):
        """A restored store cannot know what it had sent of the ids that are `forgotten`.

        It names their rows in the table, which a person then deletes.
        """
        source = {id: thing["name"] for id, thing in self.mirror.things.items()}
        held = {id for name in self.pulls for id in self.mirror.held(name)}
        assert not held & source.keys() and not self.destroyed & set(STEADY)
        if self.forgotten:
            unseen = lambda *_: nullcontext(lambda count: None)  # noqa: E731
            check = partial(verify, self.rig.config, self.rig.store, "table", unseen)
            with closing(sqlite3.connect(self.rig.folder / "mirror.db")) as database, database:
                for key in check().report.unaccounted_keys:
                    database.execute("DELETE FROM things WHERE id = ?", [int(key)])
            check(repair=True, force=True)
        table = self.mirror.table()
        assert {id: table.get(id) for id in source} == source
        assert table.keys() - source.keys() <= held
        for id in set(range(1, 27)) - held - self.forgotten:
            assert self.service.get(id) == source.get(id), id
        return held


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 8))))
def test_each_destination_ends_as_the_source_or_forebay_says_what_it_holds(mirror, rig, seed):
    world = World(mirror, seed)
    for _ in range(10):
        world.stir()
        world.pull(world.chance.choice(world.pulls))
        if world.chance.random() < 0.6:
            mirror.settle()
        if world.chance.random() < 0.2:
            rig.prune(older_than=world.chance.choice((0, 30)))
        if world.chance.random() < 0.1:
            world.back_up_or_restore()
    world.restless = False
    world.read_everything()
    world.assert_in_step()

    rig.run(*world.delayed)
    rig.reprocess()
    world.read_everything()
    world.assert_in_step()
    world.read_everything(confirm_deletes=True)
    assert not world.assert_in_step()
