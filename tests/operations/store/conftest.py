"""A store with work in every state, and ways to look at the whole of it."""

from contextlib import ExitStack, nullcontext

import pytest
from sqlalchemy import select

from forebay.database import metadata
from processors import dead_letters
from processors.delivery.outbox.controls import set_paused
from tests.processors.destinations.warehouse import Warehouse
from tests.support.rig import Rig

PEOPLE = """
[store]
url = "{store}"
[sources.hr]
type = "open"
[processors.people]
source = "hr"
id = "id"
version = "rev"
dedupe = "event"
delete_when = "gone"
to = ["out", "crm"]
[destinations.out]
type = "sql"
url = "{table}"
table = "t"
key = "id"
[destinations.crm]
type = "http"
url = "{crm}"
"""


def quiet(label, total):
    return nullcontext(lambda count: None)


def person(id, rev, name="Ada"):
    return {"id": id, "rev": rev, "name": name, "event": f"{id}.{rev}"}


def contents(store):
    with store.read() as transaction:
        return {
            name: transaction.run(select(table).order_by(*table.primary_key)).all()
            for name, table in metadata.tables.items()
        }


def pause(rig, paused=True, names=("out", "crm")):
    for name in names:
        set_paused(rig.store, name, paused)


def fill(rig):
    rig.run(person(1, 2), person(1, 2), person(1, 1), person(2, 1), b"\xff\0", b"{", b"")
    dead_letters.discard(rig.store, [rig.dead()[0]["id"]])
    rig.run(person(2, 2) | {"gone": True}, person("no number", 1))
    pause(rig)
    rig.run(person(1, 3, "Zoë"), person(1, 4), person(3, 1))
    rig.capture(person(4, 1))


@pytest.fixture
def table(tmp_path):
    table = Warehouse("sqlite", f"sqlite:///{tmp_path}/warehouse.db", ExitStack())
    table.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, rev INTEGER, name TEXT)")
    return table


@pytest.fixture
def site(tmp_path, clock, table, endpoint):
    """Gives a rig on the store at a URL. They all have the same destinations."""
    with ExitStack() as stack:

        def site(url):
            rig = stack.enter_context(Rig(tmp_path, url, clock))
            rig.configure(PEOPLE.format(store=url, table=table.url, crm=endpoint.url))
            return rig

        yield site


@pytest.fixture
def rig(site, store_url):
    return site(store_url)


@pytest.fixture
def other_url(request, store_url, tmp_path):
    if store_url.startswith("sqlite"):
        return f"sqlite:///{tmp_path}/other.db"
    return request.getfixturevalue("postgres").new_database()
