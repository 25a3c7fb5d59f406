"""A store is upgraded under processes that are running."""

import json
import re
import time

import pytest

from forebay.errors import StoreError
from tests.support.project import SIGNED_SOURCE
from tests.support.servers import wait_until

RELAY = """
[processors.relay]
source = "hr"
schedule = "continuous"
raw = true
to = "app"

[destinations.app]
type = "http"
url = "{url}"
"""


def body(number):
    """Large enough to be stored compressed."""
    return json.dumps({"number": number, "text": "word " * 1000}).encode()


def let_old_processors_try(project):
    """They log only their first failure, and then try again every second."""
    wait_until(lambda: re.search("processors .*The store cannot be used", project.log()))
    time.sleep(3)


def test_a_releases_processors_stop_and_its_receiver_spools(release, project, endpoint):
    def relayed():
        return [request.body for request in endpoint.requests]

    project.configure(SIGNED_SOURCE + RELAY.format(url=endpoint.url))
    with release.running(project):
        old_receiver, old_processors = project.start("receive"), project.start("process")
        assert project.post(body(1)).status == 200
        project.settle()

    project.run("check")
    assert project.post(body(2)).status == 200
    assert project.status()["spooled"] == 1
    old_receiver.terminate()
    old_receiver.wait()

    project.start("receive")
    assert project.post(body(3)).status == 200
    wait_until(lambda: project.status()["spooled"] == 0)
    let_old_processors_try(project)
    assert old_processors.poll() is None
    assert (relayed(), project.status()["waiting"]) == ([body(1)], 2)

    project.start("process")
    project.settle()
    assert sorted(relayed()) == [body(1), body(2), body(3)]
    assert json.loads(project.run("audit", "--json"))["balanced"]


def test_a_releases_processors_send_nothing_more_of_what_they_had_queued(
    release, project, endpoint
):
    project.configure(SIGNED_SOURCE + RELAY.format(url=endpoint.url))
    with release.running(project):
        project.start("receive")
        project.run("pause", "app")
        project.start("process")
        project.post(body(1))
        wait_until(lambda: project.status()["destinations"]["app"]["waiting"])

    project.run("resume", "app")  # which migrates first
    let_old_processors_try(project)
    assert endpoint.requests == []
    project.run("process", "--once")
    assert [request.body for request in endpoint.requests] == [body(1)]


def test_todays_code_stops_once_a_later_release_has_upgraded_the_store(rig, endpoint):
    rig.configure(RELAY.format(url=endpoint.url))
    rig.capture(body(1))
    rig.process()
    rig.capture(body(2))
    rig.sql("UPDATE forebay_version SET version_num = '9999'")

    for work in (rig.process, rig.deliver):
        with pytest.raises(StoreError, match="newer Forebay has put the store in format 9999"):
            work()
    with pytest.raises(StoreError):
        rig.capture(body(3))
    assert endpoint.requests == []
