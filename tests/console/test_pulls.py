"""How a pull stands shows everywhere, and can be acted on from the console."""

import json
from types import SimpleNamespace

import pytest

from operations.config import load
from operations.monitoring.alerts import Alerter
from operations.monitoring.metrics import _ProcessMetrics
from operations.stores import open_store
from tests.console.conftest import serving
from tests.operations.conftest import PEOPLE, People
from tests.operations.test_alerts import chat, heard

__all__ = ["chat"]


@pytest.fixture
def people(tmp_path, store_url, endpoint, chat):
    """Its pull has read 30 people."""
    with People(tmp_path, store_url) as project:
        project.configure(
            f'{PEOPLE}{chat.tables}[apis.hr]\nbase_url = "{endpoint.url}"\n'
            '[pulls.all]\nsource = "hr"\napi = "hr"\nurl = "people"\nitems = "data"\n'
            'next = { url = "next" }\ndeletes = true\n'
        )
        serve(endpoint, 30)
        project.run("pull", "all")
        yield project


@pytest.fixture
def visitor(people, store_url):
    with serving(people.file, store_url) as visitor:
        yield visitor


def serve(endpoint, count):
    page = {"data": [{"id": id, "name": "Ada"} for id in range(count)]}
    endpoint.respond = lambda request: (200, {}, page)


def standing(people):
    return json.loads(people.run("status", "--json"))["pulls"]["all"]


def alerts(people, chat):
    with open_store(config := load(people.file)) as store:
        Alerter(store).step(config)
    return heard(chat)


def gauges(people):
    with open_store(config := load(people.file)) as store:
        process = SimpleNamespace(store=store, watcher=SimpleNamespace(config=config))
        return {name: value for name, _, value in _ProcessMetrics(process)._queues()}


def test_a_failure_shows_with_its_cursor_until_a_run_gets_through(people, visitor, endpoint):
    first = {"data": [{"id": 1}], "next": "people?after=1"}
    endpoint.respond = lambda got: (400, {}, "<b>no</b>") if "?" in got.path else (200, {}, first)
    people.run("pull", "all", code=1)

    found = standing(people)
    assert (found["state"], found["items"], found["cursor"]["page"]) == ("failed", 1, 2)
    assert found["last_complete"] < found["last_run"]
    assert visitor.call("GET", "/status").json["pulls"] == {"all": found}
    printed = people.run("status")
    assert "The pull all is failing" in printed
    assert "goes on at page 2" in printed
    page = visitor.get("/pulls")
    assert "answered 400 <b>no</b>" in page.text
    assert "Goes on at page 2: after=1" in page.text
    assert endpoint.url not in page.text + printed
    assert gauges(people)["pull_failed"] == 1

    serve(endpoint, 30)
    assert "Nothing is there to run all" in visitor.post("/pulls/all/run").text
    people.process()
    assert standing(people)["state"] == "done"
    assert "is failing" not in visitor.get("/").text


def test_held_deletes_alert_and_only_as_many_go_as_were_confirmed(people, visitor, endpoint, chat):
    serve(endpoint, 15)
    people.run("pull", "all", code=1)
    assert gauges(people)["pull_held_deletes"] == 15
    [alert] = alerts(people, chat)
    assert "The pull all holds 15 deletes" in alert

    seen = visitor.get("/pulls").field("count")
    serve(endpoint, 10)
    visitor.post("/pulls/all/confirm-deletes", count=seen)
    people.call("process", "--once")
    assert (len(people.table()), standing(people)["held_deletes"]) == (30, 20)
    assert "does not hold 15" in visitor.post("/pulls/all/confirm-deletes", count=seen).text

    assert visitor.post("/pulls/all/confirm-deletes", count=20).status == 200
    people.process()
    assert len(people.table()) == 10
    assert alerts(people, chat) == ["[Forebay] Resolved: The pull all no longer holds any deletes."]
