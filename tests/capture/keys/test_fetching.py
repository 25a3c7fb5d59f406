"""What the receiver fetches, how often, and what it answers meanwhile."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from capture.keys.cache import CACHE, Cache, Document
from tests.capture.keys import senders
from tests.capture.keys.senders import (
    AUDIENCE,
    EMAIL,
    GOOGLE_KEYS,
    SNS,
    SNS_CERTIFICATE,
    SUBSCRIBE,
    TOPIC,
    as_body,
    google_headers,
    key_set,
    sns_confirmation,
    sns_message,
)
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.slow

SOURCES = f"""
[sources.sns]
type = "amazon-sns"
topics = "{TOPIC}"

[sources.pubsub]
type = "google-pubsub"
audience = "{AUDIENCE}"
email = "{EMAIL}"
"""


@pytest.fixture
def site(hosts, served, clock):
    """The receiver and its cache share the test's clock."""
    served.serve(SOURCES)
    served.app._clock = clock

    def sns(message):
        return served.request("POST", "/hooks/sns", as_body(message)).status

    def pubsub(key="first", kid=None):
        clock.advance(0.001)
        headers = google_headers(clock(), key, kid)
        return served.request("POST", "/hooks/pubsub", b"{}", headers).status

    served.sns, served.pubsub = sns, pubsub
    return served


def held(hosts):
    """The hosts answer nothing until the event is set."""
    release = threading.Event()
    hosts.respond = lambda request: release.wait(60) and hosts.look_up(request)
    return release


def test_requests_that_wait_together_share_one_fetch(site, hosts):
    site.serve(SOURCES, 'budget = "25s"')
    release, message = held(hosts), sns_message()
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(site.sns, [message] * 8)
        wait_until(lambda: site.app._in_memory == 8 * len(as_body(message)))
        release.set()
    assert list(answers) == [200] * 8
    assert hosts.fetched == [SNS_CERTIFICATE]


def test_a_slow_host_means_503_and_the_senders_next_try_finds_the_key(site, hosts):
    site.serve(SOURCES, 'budget = "1s"')
    release = held(hosts)
    response = site.request("POST", "/hooks/sns", as_body(sns_message()))
    assert (response.status, response.headers["retry-after"]) == (503, "5")
    [row] = site.rejections(1)
    assert row.reason == f"{SNS_CERTIFICATE} did not answer within the budget"
    release.set()
    wait_until(lambda: site.sns(sns_message()) == 200)
    assert hosts.fetched == [SNS_CERTIFICATE]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (500, "HTTP 500"),
        (404, "HTTP 404"),
        ((302, {"location": f"{SNS}/moved"}, b""), "redirects are not followed"),
        ((200, {}, b"<html>"), "the answer is not a"),
        ((200, {}, b"[]"), "the answer is not a"),
        ((200, {}, b" " * 300_000), "over 256 KiB"),
        (None, "closed connection"),
    ],
)
def test_a_key_that_cannot_be_had_means_503_until_it_can(site, hosts, clock, answer, reason):
    hosts.respond = lambda request: answer
    assert [site.sns(sns_message()), site.pubsub(), site.pubsub()] == [503] * 3
    assert all(reason in row.reason for row in site.rejections(3))
    assert hosts.fetched == [SNS_CERTIFICATE, GOOGLE_KEYS]
    hosts.respond = hosts.look_up
    clock.advance(2)
    assert [site.sns(sns_message()), site.pubsub()] == [200, 200]


def test_a_host_that_cannot_prove_its_name_is_not_believed(site, hosts):
    hosts.authority = trustme.CA()
    assert site.sns(sns_message()) == 503
    assert "certificate verify failed" in site.rejections(1)[0].reason
    assert hosts.fetched == []


def test_a_proxy_that_is_down_is_named(site, monkeypatch):
    monkeypatch.setenv("https_proxy", address := f"127.0.0.1:{free_port()}")
    assert site.pubsub() == 503
    assert f"through the proxy {address} (https_proxy)" in site.rejections(1)[0].reason


def test_a_new_key_is_taken_at_once_and_one_that_was_never_published_is_refused(site, hosts):
    assert site.pubsub() == 200
    hosts.pages[GOOGLE_KEYS] = key_set("first", "second")
    assert [site.pubsub("second"), site.pubsub("second", kid="first")] == [200, 401]
    assert len(hosts.fetched) == 2
    assert site.pubsub(kid="made-up") == 401


def test_made_up_keys_cause_few_fetches_and_get_no_real_key_a_401(site, hosts, clock):
    assert [site.pubsub(), site.sns(sns_message())] == [200, 200]
    for number in range(15):
        assert site.pubsub(kid=f"k{number}") in (401, 503)
        assert site.sns(sns_message(url=f"{SNS}/SimpleNotificationService-{number}.pem")) == 503
    assert len(hosts.fetched) == 20
    assert [site.pubsub(), site.sns(sns_message())] == [200, 200]

    hosts.pages[GOOGLE_KEYS] = key_set("second")
    url = f"{SNS}/SimpleNotificationService-new.pem"
    hosts.pages[url] = senders.certificate(senders.rsa_key("second"))
    rotated = sns_message(key="second", url=url)
    assert [site.pubsub("second"), site.sns(rotated)] == [503, 503]
    site.rejections(32)
    assert site.run("recheck", "sns").startswith("Admitted 1 of 16")
    clock.advance(5)
    assert [site.pubsub("second"), site.sns(rotated)] == [200, 200]


def test_an_old_key_set_serves_through_an_outage_but_not_for_ever(site, hosts, clock):
    assert site.pubsub() == 200
    hosts.respond = lambda request: 500
    clock.advance(7200)
    assert site.pubsub() == 200
    wait_until(lambda: CACHE._failures)
    clock.advance(86400)
    assert site.pubsub() == 503


def test_a_key_that_is_withdrawn_stops_verifying(site, hosts, clock):
    assert site.pubsub() == 200
    hosts.pages[GOOGLE_KEYS] = key_set("second")
    clock.advance(3601)
    wait_until(lambda: site.pubsub() == 401)


def test_a_subscription_is_confirmed_once_and_only_when_it_verifies(site, hosts, clock):
    assert site.sns(sns_confirmation(key="second")) == 401
    assert site.sns(sns_confirmation(Type="UnsubscribeConfirmation")) == 200
    assert hosts.fetched == [SNS_CERTIFICATE]

    hosts.respond = lambda request: 500
    assert site.sns(sns_confirmation()) == 503
    assert "Token" not in str(site.rejections(2))
    hosts.respond = hosts.look_up
    clock.advance(2)
    assert [site.sns(sns_confirmation()), site.sns(sns_confirmation())] == [200, 200]
    assert hosts.fetched == [SNS_CERTIFICATE, SUBSCRIBE, SUBSCRIBE]
    assert site.captures() == []


@settings(max_examples=30)
@given(st.lists(st.floats(0, 8), max_size=60))
def test_no_order_of_requests_gets_more_than_the_ration(gaps):
    cache, now, taken = Cache(), 0.0, []
    for gap in gaps:
        now += gap
        if cache._take_turn("a", now):
            taken.append(now)
        else:
            assert now - taken[-1] < 5.001
    for first, start in enumerate(taken):
        for count, end in enumerate(taken[first:], 1):
            assert count <= 10.001 + (end - start) / 5


def test_the_cache_is_bounded(endpoint):
    cache = Cache(time.time)
    endpoint.respond = lambda request: 200 if int(request.path[1:]) % 2 else 404
    for number in range(280):
        cache.fetch(Document(f"{endpoint.url}/{number}", bytes), rationed=False).result()
    assert (len(cache._copies), len(cache._failures)) == (128, 128)


def test_a_receiver_without_such_a_source_loads_none_of_their_libraries():
    code = "import sys, capture.server; print({'jwt', 'cryptography'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_operator_sees_an_outage_and_recovers_its_messages(hosts, sqlite_project):
    project = sqlite_project
    project.configure(SOURCES + '[processors.orders]\nsource = "sns"\nschedule = "continuous"')
    (project.folder / "real.json").write_bytes(as_body(sns_message()))
    hosts.respond = lambda request: 502
    failure = "could not be fetched: the answer was HTTP 502"
    assert f"source pubsub: {GOOGLE_KEYS} {failure}" in project.run("check", code=1)

    project.start()
    assert "503" in project.run("send", "sns", "real.json", code=1)
    wait_until(lambda: failure in str(project.status()))

    hosts.respond = hosts.look_up
    assert project.run("recheck", "sns").startswith("Admitted 1 of 1")
    project.settle()
    assert '"order"' in project.run("records", "orders", "--format", "jsonl")
    project.run("check")


def test_a_payload_that_only_its_sender_could_sign_can_be_tested_but_not_sent(hosts, served):
    served.configure(SOURCES + '[processors.orders]\nsource = "pubsub"')
    files = {"sample": senders.pubsub_message(b'{"order": 7}'), "confirm": sns_confirmation()}
    for name, payload in files.items():
        (served.folder / name).write_bytes(as_body(payload))
    shown = served.run("test", "pubsub", "sample")
    assert "taken as verified" in shown and "order" in shown
    assert "Only the sender" in served.run("send", "pubsub", "sample", code=1)
    assert "is missing" in served.run("test", "pubsub", "sample", "--unsigned", code=1)
    assert hosts.tunnels == []
    assert "a handshake" in served.run("test", "sns", "confirm")
    assert hosts.fetched == [SNS_CERTIFICATE]
