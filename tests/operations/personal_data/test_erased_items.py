"""Whatever is edited or reprocessed, an erasure takes from pages only a person's items."""

import os
import random

import pytest

from capture.tables import load_captures
from forebay import exact_json
from operations.maintenance.audit import audit
from tests.operations.personal_data.test_erased_and_edited import carry_over, waiting
from tests.operations.personal_data.test_erasure import bodies, mirror

__all__ = ["mirror"]

SELECTORS = ["members", "members[:1]", "members[1:]", "reverse(members)"]
LOG = """
[processors.log]
source = "hr"
records = "{}"
to = "all"

[destinations.all]
type = "file"
path = "all.jsonl"
"""


def team(id, size):
    names = (f"{id}.{at}" for at in range(size))
    return {"id": id, "members": [{"id": name, "name": f"<{name}>"} for name in names]}


def teams_by_page(mirror):
    with mirror.rig.store.read() as transaction:
        pages = load_captures(transaction, mirror.pages())
    return {page.id: {one.get("id") for one in exact_json.loads(page.body)} for page in pages}


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 6))))
def test_only_the_person_s_items_go(mirror, rig, seed):
    chance = random.Random(seed)
    mirror.things = {id: team(id, chance.randint(1, 3)) for id in range(1, 6)}
    selectors = dict.fromkeys(["things", "log"], "members")

    def configure():
        listing = 'url = "things"\nitems = "data"'
        mirror.configure(listing, f'records = "{selectors["things"]}"')
        rig.configure(rig.text + (LOG.format(selectors["log"]) if selectors["log"] else ""))
        for name in waiting(rig)[:1]:
            carry_over(rig, name)

    configure()
    mirror.pull()
    mirror.pull()
    for _ in range(4):
        name = chance.choice(["things", "log"])
        selectors[name] = chance.choice(SELECTORS + [None] * (name == "log"))
        configure()
        for name in rig.config.plan.processors:
            if chance.random() < 0.6:
                rig.reprocess(name, retract=chance.random() < 0.3)
        rig.run()

        person = chance.choice(mirror.things.pop(id := chance.choice([*mirror.things]))["members"])
        before = teams_by_page(mirror)
        rig.forget(person["id"], processor="things", force=True)
        assert teams_by_page(mirror) == {page: ids - {id} | {None} for page, ids in before.items()}
        assert person["name"] not in bodies(rig) + repr([*map(rig.records, selectors)])
        assert audit(rig.store)["faults"] == []
