"""A read misses no row, blanks no value, and keeps a feed's order."""

import pytest

from forebay.errors import DataError
from tests.processors.projects import sent, to_http
from tests.processors.pulls.conftest import AS_STRIPE, BY_KEY, STRIPE, query

SINCE = 'url = "things"\nitems = "data"\nnext = { offset = "skip" }\nsince = { query = "since" }'


@pytest.mark.parametrize("total", [{"total": 6}, {}])
def test_a_row_that_slides_into_a_page_that_was_read_is_not_missed(mirror, endpoint, total):
    def respond(request):
        if len(endpoint.requests) == 2:
            mirror.things[1] = mirror.things.pop(1) | {"name": "edited"}
        start = int(query(request).get("skip", 0))
        return 200, {}, {"data": list(mirror.things.values())[start : start + 2], **total}

    mirror.configure(SINCE)
    mirror.fill(6)
    endpoint.respond = respond
    mirror.pull()
    mirror.assert_in_step()


def test_a_row_that_slides_while_the_total_stays_is_not_missed(mirror, endpoint):
    def respond(request):
        if len(endpoint.requests) == 2:
            mirror.things[7] = mirror.things.pop(1) | {"id": 7}
        start = int(query(request).get("skip", 0))
        return 200, {}, {"data": list(mirror.things.values())[start : start + 2], "total": 6}

    mirror.configure(SINCE)
    mirror.fill(6)
    endpoint.respond = respond
    mirror.pull()
    assert mirror.table().keys() >= mirror.things.keys()


@pytest.mark.parametrize("name", ["page", "$skip", "page%5Bnumber%5D", "startIndex"])
def test_a_row_that_slides_behind_a_link_that_counts_off_is_not_missed(mirror, endpoint, name):
    def respond(request):
        if len(endpoint.requests) == 2:
            mirror.things[1] = mirror.things.pop(1) | {"name": "edited"}
        start = int(request.path.partition("=")[2] or 0)
        link = {"link": f"<things?{name}={start + 2}>; rel=next"} if start < 4 else {}
        return 200, link, {"data": list(mirror.things.values())[start : start + 2]}

    mirror.configure(SINCE.replace('{ offset = "skip" }', '"link-header"'))
    mirror.fill(6)
    endpoint.respond = respond
    mirror.pull()
    mirror.assert_in_step()


def test_since_does_not_advance_past_a_short_read(mirror, endpoint):
    mirror.configure(SINCE)
    endpoint.respond = lambda got: (
        200,
        {},
        {"data": [] if query(got) else [{"id": 1}], "total": 2},
    )
    for _ in range(2):
        with pytest.raises(DataError, match="found only 1"):
            mirror.pull()
    assert not any("since" in query(request) for request in endpoint.requests)


def test_syteline_reads_on_where_a_page_does_not_say_whether_there_are_more(mirror, endpoint):
    def respond(request):
        start = int(query(request).get("bookmark", 0))
        items = list(mirror.things.values())[start : start + 2]
        return 200, {}, {"Success": True, "Items": items, "Bookmark": str(start + len(items))}

    mirror.configure('type = "syteline-ido"\nurl = "load/SLItems?recordcap=2"')
    mirror.fill(5)
    endpoint.respond = respond
    mirror.pull()
    mirror.assert_in_step()


def test_a_page_with_errors_clears_nothing_unless_success_allows_it(mirror, endpoint):
    mirror.configure('url = "things"\nitems = "data"')
    mirror.fill(1)
    mirror.pull()
    page = {"data": [{"id": 1, "name": None}], "errors": [{"message": "name timed out"}]}
    endpoint.respond = lambda request: (200, {}, page)
    with pytest.raises(DataError, match=r"It has errors.*name timed out"):
        mirror.pull()
    mirror.settle()
    mirror.assert_in_step()
    mirror.rig.edit('items = "data"', 'items = "data"\nsuccess = "data"')
    mirror.pull()
    assert mirror.table() == {1: None}


def test_stripe_list_has_the_archived_prices(mirror, endpoint):
    def respond(request):
        active = query(request).get("active", "true")
        price = {"id": int(active == "true"), "object": "price", "name": active}
        return 200, {}, {"data": [price], "has_more": False}

    mirror.configure('type = "stripe-list"\nurl = "prices"', 'records = "data.object"', STRIPE)
    endpoint.respond = respond
    mirror.pull()
    assert mirror.table() == {1: "true", 0: "false"}


@pytest.mark.parametrize("per_page", [1, 2, 3])
@pytest.mark.parametrize("by_webhook", [[], [2], [0], [2, 0], [1]])
def test_a_feed_orders_the_events_of_one_second(mirror, rig, endpoint, per_page, by_webhook):
    def respond(request):
        feed, after = events[::-1], query(request).get("starting_after")
        start = next((at + 1 for at, one in enumerate(feed) if one["id"] == after), 0)
        return 200, {}, {"data": feed[start : start + per_page], "has_more": start + per_page < 3}

    about = {"type": "invoice.updated", "created": int(rig.clock())}
    events = [
        about | {"id": f"evt_{name}", "data": {"object": {"id": 1, "name": name}}}
        for name in ("draft", "open", "paid")
    ]
    mirror.configure('type = "stripe-events"', 'records = "data.object"', STRIPE)
    endpoint.respond = respond
    rig.run(*(events[at] for at in by_webhook))
    for _ in range(2):
        mirror.pull()
        assert mirror.table() == {1: "paid"}
    rig.run(events[1])
    rig.reprocess()
    rig.deliver()
    assert mirror.table() == {1: "paid"}


@pytest.mark.parametrize("live", [[], ["closed"], ["opened"]])
def test_what_github_sends_again_keeps_its_place(mirror, rig, endpoint, live):
    def arrive(name):
        rig.clock.advance(1)
        rig.capture(
            {"id": 1, "name": name}, {"x-github-delivery": name, "x-github-event": "issues"}
        )

    def respond(request):
        if request.method == "POST":
            asked.append(names[int(request.path.split("/")[-2])])
            return 202
        codes = {name: 200 if name in live else 502 for name in names}
        listed = [
            {"id": at, "guid": one, "status_code": codes[one]} for at, one in enumerate(names)
        ]
        return 200, {}, listed[::-1]

    names, asked = ["opened", "edited", "closed"], []
    github = 'type = "github"\nsecret = "s3cret"'
    mirror.configure('type = "github-deliveries"\nurl = "deliveries"', source=github)
    endpoint.respond = respond
    for name in live:
        arrive(name)
    mirror.pull()
    assert asked == [name for name in names if name not in live]
    for name in reversed(asked):  # GitHub promises no order
        arrive(name)
        rig.run()
    assert mirror.table() == {1: "closed"}


def test_an_expired_delta_link_starts_a_full_read(mirror, endpoint):
    def respond(request):
        if "token" in request.path:
            return 400, {}, {"error": {"code": "syncStateNotFound"}}
        link = f"{endpoint.url}/v1/delta?token=1"
        return 200, {}, {"value": list(mirror.things.values()), "@odata.deltaLink": link}

    mirror.configure('type = "graph-delta"\nurl = "delta"', "partial = true")
    endpoint.respond = respond
    for count in (4, 3):
        mirror.fill(count)
        mirror.pull()
        mirror.assert_in_step()


@pytest.mark.parametrize("deleted", [False, True])
def test_a_pull_brings_an_event_destination_back_in_step(rig, endpoint, deleted):
    def pull():
        rig.clock.advance(2)
        rig.worker.pullers["all"].run()
        rig.process()
        rig.worker.pullers["all"].settle_deletes()
        rig.run()

    listed = [{"id": 1, "v": 2}, {"id": 2, "v": 1}]
    endpoint.respond = lambda request: (200, {}, listed)
    rig.configure(
        to_http(endpoint, 'version = "v"')
        + f'[apis.hr]\nbase_url = "{endpoint.url}"\n'
        + '[pulls.all]\nsource = "hr"\napi = "hr"\nurl = "all"\ndeletes = true'
    )
    pull()
    if deleted:
        del listed[0]
        pull()
    endpoint.requests.clear()
    rig.run({"id": 1, "v": 1})
    pull()
    pull()
    endpoint.requests[:] = [one for one in endpoint.requests if one.method != "GET"]
    late, current = endpoint.requests
    assert late.headers["x-forebay-late"] and "x-forebay-late" not in current.headers
    assert current.headers["x-forebay-action"] == ("delete" if deleted else "upsert")
    assert deleted or sent(endpoint, "v") == [1, 2]


@pytest.mark.parametrize("together", [False, True])
def test_an_unchanged_item_makes_an_event_from_before_its_read_late(mirror, rig, together):
    mirror.configure(BY_KEY + AS_STRIPE, 'records = "data.object"', STRIPE)
    rig.edit('path = "log.jsonl"', 'path = "log.jsonl"\nsend = "latest"')
    mirror.fill(1)
    mirror.pull()
    about = {"id": "evt_1", "type": "thing.updated", "created": int(rig.clock())}
    rig.clock.advance(5)
    mirror.puller.run() if together else mirror.pull()
    rig.run(about | {"data": {"object": {"id": 1, "name": "undone since"}}})
    mirror.pull()
    assert mirror.logged()[-1]["name"] == "n1"
