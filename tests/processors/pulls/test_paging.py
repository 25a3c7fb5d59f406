"""The page styles, their guards, and runs that fail or resume."""

import pytest

from forebay.errors import ConfigError, DataError
from processors.pulls.puller import request_pull
from processors.results import TransientError
from tests.processors.pulls.conftest import BY_KEY, DELETING, query

STYLES = [
    'next = "link-header"',
    'next = { url = "link" }',
    'next = { token = "cursor", query = "skip" }',
    'next = { token = "cursor", body = "paging.skip" }\nmethod = "POST"\nbody = { all = true }',
    'next = { offset = "skip" }',
    'next = { page = "page" }',
]
PLAIN = 'url = "things?size=5"\nitems = "data"\n'


@pytest.mark.parametrize("style", STYLES)
def test_each_style_reads_every_page(mirror, endpoint, style):
    def respond(request):
        asked = query(request) | (request.json.get("paging", {}) if request.body else {})
        start = int(asked.get("skip", 5 * (int(asked.get("page", 1)) - 1)))
        cursor = start + 5 if start + 5 < 12 else None
        link = cursor and f"/v1/things?size=5&skip={cursor}"
        header = f'</v1/things?a=1,2>; rel="first", <{link}>; rel="next"' if link else ""
        page = {"data": list(mirror.things.values())[start : start + 5]}
        return 200, {"link": header}, page | {"cursor": cursor, "link": link}

    mirror.configure(PLAIN + style)
    mirror.fill(12)
    endpoint.respond = respond
    mirror.pull()
    mirror.assert_in_step()
    assert mirror.state("pages, items, cursor, error") == (3, 12, None, None)
    assert all(query(request)["size"] == "5" for request in endpoint.requests)


ONE = [{"id": 1, "name": "a"}]
TOKEN = 'next = { token = "cursor", query = "c" }'


@pytest.mark.parametrize(
    ("keys", "page", "error"),
    [
        (TOKEN, lambda c: {"data": [{"id": c or 1}], "cursor": "a"}, "leads back"),
        (TOKEN, lambda c: {"data": [{"id": c or 1}], "cursor": "ab"[c == "a"]}, "leads back"),
        ('next = { offset = "x" }', lambda c: {"data": ONE}, "same items"),
        (TOKEN[:-1] + ', while = "more" }', lambda c: {"data": ONE, "more": True}, "not where"),
        ('success = "ok"', lambda c: {"data": [], "ok": False, "why": "locked"}, "locked"),
        ("", lambda c: {"error": "locked"}, "'data' found nothing"),
        ('next = { url = "n" }', lambda c: {"data": ONE, "n": "/v2/things"}, "not under"),
    ],
)
def test_a_read_that_goes_wrong_fails_and_deletes_nothing(mirror, endpoint, keys, page, error):
    mirror.configure()
    mirror.fill(3)
    mirror.pull()
    mirror.configure(f"{PLAIN}deletes = true\n{keys}")
    endpoint.respond = lambda request: (200, {}, page(query(request).get("c")))
    with pytest.raises(DataError, match=error):
        mirror.pull()
    assert mirror.puller.settle_deletes() == 0
    assert error in mirror.state("error")
    assert all(request.path.startswith("/v1/") for request in endpoint.requests)


def test_an_empty_page_ends_the_read_only_if_its_cursor_leads_nowhere_new(mirror, endpoint):
    pages = {None: ([], "a"), "a": (ONE, "b"), "b": ([], "b")}
    mirror.configure(PLAIN + TOKEN)
    endpoint.respond = lambda request: (
        (200, {}, dict(zip(("data", "cursor"), pages[query(request).get("c")], strict=True)))
    )
    mirror.pull()
    assert (mirror.table(), len(endpoint.requests)) == ({1: "a"}, 3)


def test_a_429_waits_and_another_host_resumes_where_it_stopped(mirror, endpoint, clock):
    mirror.configure()
    mirror.fill(12)
    endpoint.respond = lambda request: (
        (429, {"retry-after": "60"}, "") if "after=10" in request.path else mirror.listing(request)
    )
    with pytest.raises(TransientError):
        mirror.pull()
    mirror.configure()
    assert "429" in mirror.state("error") and not mirror.puller.is_due()
    clock.advance(61)
    assert mirror.puller.is_due()
    endpoint.respond, endpoint.requests[:] = mirror.listing, []
    mirror.pull()
    assert [request.path for request in endpoint.requests] == ["/v1/things?after=10"]
    mirror.assert_in_step()
    assert not mirror.puller.is_due() and mirror.state("error") is None


def test_a_patient_run_waits_out_an_outage_but_not_a_long_one(mirror, endpoint, clock, monkeypatch):
    def respond(request):
        failing = failures and "after=5" in request.path
        return failures.pop(0) if failing else mirror.listing(request)

    def wait(seconds):
        waits.append(seconds)
        clock.advance(seconds)

    mirror.configure()
    mirror.fill(12)
    failures, waits = [500] * 3, []
    endpoint.respond = respond
    monkeypatch.setattr(mirror.puller._stopping, "wait", wait)
    mirror.pull(patience=120)
    mirror.assert_in_step()
    assert (waits, len(mirror.pages()), mirror.state("error")) == ([1, 2, 4], 3, None)

    failures += [500] * 10
    with pytest.raises(TransientError):
        mirror.pull(patience=120)
    assert waits[3:] == [1, 2, 4, 8, 16, 32]


def test_a_cursor_that_has_expired_starts_the_read_again(mirror, endpoint):
    mirror.configure()
    mirror.fill(12)
    failures = [503, 400]
    endpoint.respond = lambda request: (
        failures.pop(0) if failures and "after=5" in request.path else mirror.listing(request)
    )
    with pytest.raises(TransientError):
        mirror.pull()
    mirror.pull()
    mirror.assert_in_step()
    assert len(mirror.logged()) == mirror.state("items") == 12


def test_a_host_that_has_lost_its_lease_stores_nothing(mirror, endpoint, rig):
    def respond(request):
        rig.sql("UPDATE forebay_pulls SET lease = 'another'")
        return mirror.listing(request)

    mirror.configure()
    mirror.fill(3)
    endpoint.respond = respond
    assert not mirror.puller.run()
    assert not mirror.puller.run()
    assert (mirror.pages(), len(endpoint.requests)) == ([], 1)


SINCE = BY_KEY + 'since = { query = "from", format = "unix", memory = "1d" }\n'


def test_since_overlaps_the_last_complete_run_and_a_long_gap_is_read_in_full(mirror, clock):
    mirror.configure(SINCE)
    mirror.fill(1)
    mirror.pull()
    began = mirror.state("last_run_at")
    mirror.pull()
    mirror.pull(full=True)
    clock.advance(86400)
    mirror.pull()
    asked = [query(request).get("from") for request in mirror.endpoint.requests]
    assert asked == [None, str(int(began) - 300), None, None]


def test_events_that_the_feed_has_forgotten_are_an_error(mirror, clock):
    mirror.configure(SINCE + 'kind = "events"')
    mirror.pull()
    clock.advance(86400)
    with pytest.raises(DataError, match="no longer has all the events"):
        mirror.pull()
    mirror.pull(full=True)
    assert mirror.state("error") is None


def test_a_delta_link_is_kept_without_the_key_until_it_is_gone(mirror, endpoint, rig):
    mirror.configure(PLAIN + 'since = { url = "delta" }')
    rig.edit('/v1"', '/v1"\nauth = { type = "api-key", query = "k", key = "sesame-123" }')
    page = {"data": ONE, "delta": "things?d=1&k=sesame-123"}
    replies = [(200, {}, page), (200, {}, page), 410, (200, {}, page)]
    endpoint.respond = lambda request: replies.pop(0)
    for _ in range(3):
        mirror.pull()
    assert [query(request).get("d") for request in endpoint.requests] == [None, "1", "1", None]
    assert "sesame" not in mirror.state("checkpoint")


def test_a_pull_is_due_by_its_schedule_or_on_request(mirror, rig, clock):
    mirror.configure(DELETING + 'schedule = "every 1h"')
    assert mirror.puller.is_due()
    mirror.pull()
    assert not mirror.puller.is_due()
    clock.advance(3600)
    assert mirror.puller.is_due()
    mirror.configure()
    assert not mirror.puller.is_due()
    request_pull(rig.store, "things")
    assert mirror.puller.is_due()


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ('deletes = true\nsince = { query = "t" }', "deletes needs a complete read"),
        ('next = { token = "c" }', "a token goes with"),
        ("body = { a = 1 }", "a GET has no body"),
        ('schedule = "continuous"', "pulls.things.schedule"),
        ('success = "a =="', "pulls.things.success"),
        ('type = "nope"', "there is no type"),
    ],
)
def test_keys_that_cannot_work_are_refused(mirror, keys, error):
    with pytest.raises(ConfigError, match=error):
        mirror.configure(PLAIN + keys)
