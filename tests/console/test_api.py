"""The JSON API. Each answer is also checked against the OpenAPI document."""

import time
from decimal import Decimal

import jsonschema_rs
import pytest
from starlette.routing import compile_path

from operations.console.api.routes import ENDPOINTS
from operations.services import search
from tests.support.samples import ROOT

TABLES = """
[sources.later]
type = "open"
draft = true
[processors.people]
source = "hr"
id = "id"
to = ["crm", "table"]
map = { id = "id", pay = "pay" }
[destinations.crm]
type = "http"
url = "URL/people"
[destinations.table]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
"""


@pytest.fixture
def visitor(with_rig, endpoint, clock):
    clock.now = time.time() - 60
    return with_rig(TABLES.replace("URL", endpoint.url))


@pytest.fixture
def api(visitor):
    document = visitor.request("GET", "/api/v1/openapi.json").json

    def call(address, body=None, status=200):
        method, path = address.split()
        answer = visitor.call(method, path, body)
        assert answer.status == status, answer.html
        (operations,) = (
            found
            for pattern, found in document["paths"].items()
            if compile_path(pattern)[0].match("/api/v1" + path.partition("?")[0])
        )
        response = operations[method.lower()]["responses"]["200" if status == 200 else "default"]
        schema = response["content"]["application/json"]["schema"]
        jsonschema_rs.validate(schema | {"components": document["components"]}, answer.json)
        return answer.json

    return call


def pages(api, address):
    found = [api(address)]
    while found[-1]["next"]:
        found.append(api(f"{address}&after={found[-1]['next']}"))
    return [page["items"] for page in found]


def test_lists_come_in_pages_with_exact_numbers(api, rig, monkeypatch):
    pay = "12345678901234567890.10000000000000000001"
    rig.run(*(f'{{"id": {id}, "pay": {pay}}}'.encode() for id in range(5)))
    records = pages(api, "GET /records/people?limit=2")
    assert [[row["id"] for row in page] for page in records] == [["0", "1"], ["2", "3"], ["4"]]
    assert records[0][0]["data"]["pay"] == Decimal(pay)
    (captures,) = pages(api, "GET /captures?limit=5")
    assert captures[0]["id"] == records[-1][0]["capture"]
    assert api(f"GET /captures/{captures[0]['id']}")["processors"]["people"]["state"] == "done"
    assert api("GET /status")["captures"] == 5 and api("GET /audit")["spooled"] == 0
    assert api("GET /rejected") == {"items": [], "next": None}

    monkeypatch.setattr(search, "SEARCHED_CAPTURES", 2)
    assert pages(api, "GET /captures?text=:%200,") == [[], [], [captures[-1]]]


def test_a_row_is_explained_by_its_key(api, rig):
    [capture] = rig.run(b'{"id": "a/b &c ", "pay": 1.10}')
    pay = api("GET /destinations/table/row?key=a%2Fb+%26c+")["columns"]["pay"]
    assert (str(pay["value"]), pay["capture"]) == ("1.10", capture)
    api("GET /destinations/table/row?key=a", status=404)
    api("GET /destinations/table/row", status=400)
    api("GET /destinations/crm/row?key=a", status=400)


def test_an_operators_actions_take_effect_and_are_logged(api, rig, visitor):
    rig.run({"id": 1, "pay": 2}, {"no": "id"}, {"nor": "here"})
    first, second = (letter["id"] for letter in api("GET /dead")["items"])
    api("POST /dead/discard", {"ids": [first, "unknown"]}, 400)
    assert api("POST /dead/discard", {"ids": [first]}) == {"discarded": 1}
    assert api("POST /dead/retry", {"ids": [second]}) == {"outcomes": {"queued": 1}}
    for action, state in (("pause", "paused"), ("resume", "active")):
        api(f"POST /destinations/crm/{action}")
        assert api("GET /status")["destinations"]["crm"]["state"] == state
    assert api("POST /destinations/table/verify")["wrong"] == 0
    assert api("POST /processors/people/run") == {"worker_running": False}
    assert api("POST /sources/hr/recheck") == {"admitted": 0, "kept": 0}

    visitor.file.write_text(visitor.file.read_text().replace('pay = "pay"', 'pay = "id"'))
    preview = api("POST /processors/people/reprocess", {"ids": ["1"], "dry_run": True})
    assert preview["changes"][0]["fields"] == [{"field": "pay", "before": "2", "after": "1"}]
    assert api("GET /records/people?id=1")["items"][0]["data"]["pay"] == 2
    assert api("POST /processors/people/reprocess", {"ids": ["1"]})["places"] == preview["places"]
    assert api("GET /records/people?id=1")["items"][0]["data"]["pay"] == 1
    assert [row["action"] for row in reversed(api("GET /actions")["items"])] == [
        *("dead discard", "dead retry", "pause", "resume", "verify", "run", "recheck", "reprocess")
    ]


def test_a_preview_is_applied_once_to_what_it_showed_under_its_own_config(api, rig, visitor):
    rig.run({"id": 1})
    dry_run = "POST /processors/people/reprocess", {"all": True, "dry_run": True}
    first, second = (f"POST /previews/{api(*dry_run)['preview']}/apply" for _ in range(2))
    rig.run({"id": 2})
    assert api(first)["captures"] == 1
    api(first, status=404)
    visitor.file.write_text(visitor.file.read_text().replace('pay = "pay"', 'pay = "id"'))
    assert "has changed" in api(second, status=400)["error"]


def test_a_pull_is_logged_as_it_ended(api, visitor, endpoint):
    pull = '[pulls.all]\nsource = "hr"\napi = "hr"\nurl = "people"\n'
    with visitor.file.open("a") as file:
        file.write(f'{pull}[apis.hr]\nbase_url = "{endpoint.url}/"\n')
    assert api("POST /pulls/all/run")["error"]  # the endpoint's reply is no list of items
    (entry,) = api("GET /actions")["items"]
    assert (entry["action"], entry["subject"], entry["outcome"]) == ("pull", "all", "failed")
    api("POST /pulls/none/run", status=400)


def test_an_admins_actions_take_effect(api, rig, visitor):
    rig.run({"id": 1})
    api("POST /sources/later/publish")
    assert "draft" not in visitor.tables["sources"]["later"]
    for action, state in (("deactivate", "inactive"), ("activate", "active")):
        api(f"POST /destinations/crm/{action}")
        assert api("GET /status")["destinations"]["crm"]["state"] == state
    assert api("POST /forget", {"ids": ["1"], "processor": "people"})["captures"] == 1
    assert api("GET /captures")["items"] == []
    api("POST /retire", {"name": "crm"}, 400)
    assert api("POST /rename", {"kind": "destination", "old": "crm", "new": "app"}) == {
        "in_config": False,
        "forgotten": [],
    }

    token = api("POST /tokens", {"name": "ci", "role": "viewer"})["token"]
    assert [(row["name"], row["role"]) for row in api("GET /tokens")["items"]] == [("ci", "viewer")]
    as_ci = {"authorization": f"bearer {token}"}
    assert visitor.request("GET", "/api/v1/status", **as_ci).status == 200
    api("DELETE /tokens/ci")
    assert visitor.request("GET", "/api/v1/status", **as_ci).status == 401


def test_what_is_wrong_is_refused_in_json_and_does_nothing(api, visitor):
    for address, body, said in (
        ("GET /captures?limit=0", None, "limit"),
        ("GET /captures?sorce=hr", None, "sorce"),
        ("GET /captures?source=he", None, "no source 'he'"),
        ("GET /captures?since=whenever", None, "whenever"),
        ("GET /dead?after=%00", None, "NUL"),
        ("GET /records/nobody", None, "nobody"),
        ("POST /dead/discard", None, "ids"),
        ("POST /dead/discard", {"ids": []}, "ids"),
        ("POST /dead/discard", {"ids": ["\0"]}, "NUL"),
        ("POST /dead/discard", {"ids": ["\ud800"]}, "cannot be read"),
        ("POST /processors/people/reprocess", {}, "Choose captures"),
        ("POST /processors/people/reprocess", {"all": True, "dryrun": True}, "dryrun"),
        ("POST /processors/people/reprocess?dry_run=true", {"all": True}, "JSON body"),
        ("POST /tokens", {"name": "a", "role": "root"}, "role"),
    ):
        assert said in api(address, body, 400)["error"], address
    api("GET /captures/none", status=404)
    for answer, status in (
        (visitor.call("GET", "/nowhere"), 404),
        (visitor.call("GET", "/forget"), 405),
        (visitor.call("POST", "/forget", {"ids": ["x" * 4 * 2**20]}), 413),
        (visitor.request("GET", "/api/v1/status"), 401),  # with the session's cookie
        (visitor.request("GET", "/api/v1/status", host="other.test"), 421),
    ):
        assert answer.status == status and answer.json["error"]
    assert api("GET /actions")["items"] == []


def test_the_manual_names_every_endpoint():
    manual = (ROOT / "docs/api.md").read_text()
    assert [one for one in ENDPOINTS if f"{one.partition(' /')[2]}`" not in manual] == []
