"""A fetch with `items` and `next` gives a record the whole list, or none of it."""

import pytest

from forebay.errors import ConfigError
from forebay.private import without_values
from processors.pipeline import fetched_lists
from tests.processors.projects import to_http
from tests.processors.pulls.conftest import query

BY_KEY = 'items = "data", next = { token = "data[-1].id", query = "skip", while = "has_more" }'
BY_OFFSET = 'items = "data", next = { offset = "skip" }'
ALL = list(range(1, 13))


class Orders:
    """An API with an order's lines, five to a page, and a destination that is sent their ids."""

    def __init__(self, rig, endpoint):
        self.rig, self.endpoint = rig, endpoint
        self.lines = [{"id": id} for id in ALL]
        self.respond = self.page
        endpoint.respond = lambda request: self.respond(request) if not request.body else 200

    def configure(self, keys, map="fetched()[*].id"):
        fetch = f'fetch = {{ api = "shop", url = "orders/${{id}}/lines", {keys} }}'
        api = f'[apis.shop]\nbase_url = "{self.endpoint.url}/v1"\nretry = ["1s"]'
        self.rig.configure(to_http(self.endpoint, f'{fetch}\nmap = {{ lines = "{map}" }}') + api)

    def page(self, request, **fields):
        end = int(query(request).get("skip", 0)) + 5
        more = end < len(self.lines)
        headers = {"link": f'<lines?skip={end}>; rel="next"', "x-next": str(end)} if more else {}
        return 200, headers, {"data": self.lines[end - 5 : end], "has_more": more} | fields

    def fail_second_page(self, *failures):
        left = list(failures)
        self.respond = lambda one: left.pop(0) if left and "=5" in one.path else self.page(one)

    def run(self, keys):
        self.configure(keys)
        self.rig.run({"id": 7})

    @property
    def asked(self):
        return [int(query(one).get("skip", 0)) for one in self.endpoint.requests if not one.body]

    @property
    def sent(self):
        return [one.json["lines"] for one in self.endpoint.requests if one.body]

    @property
    def error(self):
        [letter] = self.rig.dead()
        assert self.sent == []
        return letter["error"]


@pytest.fixture
def orders(rig, endpoint):
    return Orders(rig, endpoint)


@pytest.mark.parametrize(
    ("keys", "reads"),
    [
        (BY_KEY, 1),
        ('items = "data", next = "link-header"', 2),  # its links count off, and may shift
        ("""items = "data", next = { token = "header('X-Next')", query = "skip" }""", 1),
    ],
)
def test_the_pages_make_one_list(orders, keys, reads):
    orders.run(keys)
    assert (orders.sent, orders.asked) == ([ALL], [0, 5, 10] * reads)


def test_an_empty_list_is_an_empty_array(orders):
    orders.lines = []
    orders.run(BY_KEY)
    assert orders.sent == [[]]


def test_reprocessing_reads_the_kept_list_until_its_keys_change(orders, rig):
    orders.run(BY_KEY)
    orders.lines.pop()
    orders.configure(BY_KEY, map="length(fetched())")
    rig.reprocess()
    rig.deliver()
    assert (orders.sent, orders.asked) == ([ALL, 12], [0, 5, 10])
    orders.configure('items = "data", next = "link-header"', map="length(fetched())")
    rig.reprocess()
    rig.deliver()
    orders.lines.pop()
    rig.reprocess(refetch=True)
    rig.deliver()
    assert orders.sent == [ALL, 12, 11, 10]


@pytest.mark.parametrize(
    ("keys", "fields", "error"),
    [
        ('items = "data"', {}, "`has_more` says that there is one"),
        ('items = "data", next = { url = "nxt" }', {"has_more": None}, "`Link` says"),
        ('items = "lines"', {}, "page 1: items: 'lines' found nothing"),
        ('items = "data", next = { offset = "from" }', {}, "the same items"),
        ('items = "data", next = { url = "to" }', {"to": "/v2/lines"}, "not under `base_url`"),
        (BY_KEY, {"total": 13}, "it has 13 items, but 12 were found"),
        (BY_KEY, {"errors": ["Ann is locked"]}, "Ann is locked"),
    ],
)
def test_a_part_of_a_list_is_a_dead_letter(orders, keys, fields, error):
    orders.respond = lambda request: orders.page(request, **fields)
    orders.run(keys)
    assert error in orders.error and "Ann" not in without_values(orders.error)


@pytest.mark.parametrize(
    ("limit", "value", "error"), [("MOST_PAGES", 2, "over 2 pages"), ("LARGEST_REPLY", 100, "MiB")]
)
def test_a_list_over_a_limit_is_a_dead_letter(orders, monkeypatch, limit, value, error):
    monkeypatch.setattr(fetched_lists, limit, value)
    orders.run(BY_KEY)
    assert error in orders.error and orders.asked == [0, 5]


def test_only_the_first_page_can_say_that_the_list_is_not_found(orders, rig):
    orders.fail_second_page(404, 404, 404)
    orders.run(f'{BY_KEY}, not_found = "null"')
    assert "Page 2 was answered with 404" in orders.error
    orders.respond = lambda request: 404
    rig.retry()
    rig.run()
    assert orders.sent == [None]


def test_a_cursor_that_has_expired_starts_the_read_again(orders):
    orders.fail_second_page(410)
    orders.run(BY_KEY)
    assert (orders.sent, orders.asked) == ([ALL], [0, 5, 0, 5, 10])


@pytest.mark.parametrize("status", [401, 500])
def test_a_page_that_fails_has_the_record_retried(orders, rig, status):
    orders.fail_second_page(status)
    orders.run(BY_KEY)
    assert (orders.sent, rig.dead()) == ([], [])
    rig.clock.advance(2)
    rig.run()
    assert orders.sent == [ALL]


def test_a_quota_is_waited_out_without_losing_the_pages_so_far(orders, rig):
    orders.fail_second_page((429, {"retry-after": "1"}, ""))
    orders.run(BY_KEY)
    assert (orders.sent, orders.asked) == ([ALL], [0, 5, 5, 10])


def test_a_removal_between_counted_pages_hides_no_other_item(orders):
    def respond(request):
        if orders.asked == [0, 5]:
            del orders.lines[0]
        return orders.page(request)

    orders.respond = respond
    orders.run(BY_OFFSET)
    assert orders.sent == [ALL[1:]]


def test_counted_pages_with_a_steady_total_are_read_once(orders):
    orders.respond = lambda request: orders.page(request, total=12)
    orders.run(BY_OFFSET)
    assert (orders.sent, orders.asked) == ([ALL], [0, 5, 10, 12])


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ('next = { token = "c", body = "c" }', "a fetch is a GET"),
        ("total = false", "Set items or next"),
        ('items = "data[["', "processors.people.fetch.items"),
    ],
)
def test_keys_that_cannot_work_are_refused(orders, keys, error):
    with pytest.raises(ConfigError, match=error):
        orders.configure(keys)
