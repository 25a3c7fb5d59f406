"""Seeded histories of a changing source, with unreliable webhooks and pulls that are killed."""

import random
from contextlib import suppress

import pytest

from tests.processors.pulls.conftest import AS_STRIPE, DELETING, STRIPE

VERSIONS = {
    "the sender's time": (DELETING + AS_STRIPE, "", STRIPE),
    "its own version": (DELETING + AS_STRIPE, 'version = "rev"', STRIPE),
}
PROCESSOR = """
records = "data.object"
delete_when = "event_type() == 'thing.deleted'"
"""


class Killed(BaseException):
    pass


class World:
    def __init__(self, mirror, seed):
        self.mirror, self.rig, self.chance = mirror, mirror.rig, random.Random(seed)
        self.delayed, self.given, self.rev, self.restless = [], set(), 1, True
        mirror.fill(14)
        mirror.endpoint.respond = self.respond

    def change(self):
        self.rig.clock.advance(self.chance.choice((0.2, 1, 3)))
        self.rev += 1
        things, id = self.mirror.things, self.chance.randint(1, 20)
        thing = {"id": id, "name": self.chance.choice("abc"), "rev": self.rev}
        deleted = id in things and self.chance.random() < 0.35
        things.pop(id) if deleted else things.update({id: thing})
        about = {"id": f"evt_{self.rev}", "created": int(self.rig.clock())}
        about["type"] = "thing.deleted" if deleted else "thing.updated"
        # A pull deletes only what it has given, so the delete of anything else must arrive.
        copies = self.chance.choice((0, 1, 1, 2)) or (deleted and id not in self.given)
        self.delayed += [about | {"data": {"object": thing}}] * copies

    def stir(self):
        for _ in range(self.chance.randint(0, 3)):
            self.change()
        self.chance.shuffle(self.delayed)
        for _ in range(self.chance.randint(0, len(self.delayed))):
            self.rig.capture(self.delayed.pop())
        if self.chance.random() < 0.4:
            self.rig.process()

    def respond(self, request):
        reply = self.mirror.listing(request)
        self.listed = {thing["id"] for thing in reply[2]["data"]}
        if self.restless:
            self.stir()  # while the page is on its way
        return reply

    def stored(self, items):
        self.given |= self.listed
        if self.restless and self.chance.random() < 0.3:
            raise Killed

    def pull(self):
        self.rig.clock.advance(16)
        with suppress(Killed):
            assert self.mirror.puller.run(self.stored, confirm_deletes=True)
            return
        self.rig.sql(f"UPDATE forebay_pulls SET lease = 'dead', lease_until = {self.rig.clock()}")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("version", VERSIONS)
def test_after_one_complete_pull_the_table_equals_the_source(mirror, rig, version, seed):
    pull, processor, source = VERSIONS[version]
    mirror.configure(pull, PROCESSOR + processor, source)
    world = World(mirror, seed)
    for _ in range(10):
        world.stir()
        world.pull()
        if world.chance.random() < 0.5:
            mirror.settle()
        if world.chance.random() < 0.2:
            rig.prune(older_than=world.chance.choice((0, 30)))
    world.restless = False
    if mirror.state("cursor"):
        world.pull()
    mirror.settle()
    owed = [one for one in world.delayed if one["data"]["object"]["id"] not in world.given]
    rig.run(*owed)
    world.pull()
    mirror.settle()
    mirror.assert_in_step()

    rig.run(*(one for one in world.delayed if one["data"]["object"]["id"] in mirror.things))
    rig.reprocess()
    rig.deliver()
    mirror.assert_in_step()
