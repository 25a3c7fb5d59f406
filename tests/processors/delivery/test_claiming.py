"""How far ahead of its sends a dispatcher claims."""

import pytest

from tests.processors.projects import to_http


@pytest.mark.parametrize(
    ("more", "paces", "claimed"),
    [
        ("", [10], 128),
        ("", [2000], 500),
        ("", [50_000], 1000),
        ("", [2000, 0], 128),
        ('rate = "5000/s"', [2000], 8),
    ],
)
def test_a_quarter_second_of_sends_within_bounds(rig, endpoint, more, paces, claimed):
    rig.configure(to_http(endpoint, "", f"concurrency = 8\n{more}"))
    dispatcher = rig.worker.dispatchers["crm"]
    for second, delivered in enumerate([0, *paces]):
        dispatcher.outcomes["delivered"] += delivered
        dispatcher._follow_pace(second)
    assert dispatcher._capacity == claimed


def crash(rig):
    """A worker claims all that it can, and is never heard of again."""
    claims = rig.worker.dispatchers["crm"].queue.exchange([], [], 128, None)
    rig.configure(rig.text)
    rig.clock.advance(60)
    return len(claims)


def test_a_crash_costs_a_retry_only_of_what_could_have_been_under_way(rig, endpoint):
    rig.configure(to_http(endpoint, "", "concurrency = 2\nretry = []"))
    rig.capture([{"id": id} for id in range(50)])
    rig.process()
    assert [crash(rig), crash(rig)] == [50, 2]
    rig.deliver()
    assert (len(endpoint.requests), len(rig.dead())) == (48, 2)


@pytest.mark.parametrize(("status", "most"), [(503, 32), (429, 6)])
def test_what_is_claimed_ahead_is_not_sent_to_a_destination_that_has_failed(
    rig, endpoint, caplog, monkeypatch, status, most
):
    rig.configure(to_http(endpoint, "", "concurrency = 1"))
    endpoint.respond = lambda request: 200 if request.json["id"] < 3 else status
    dispatcher = rig.worker.dispatchers["crm"]
    dispatcher._capacity = 1000
    monkeypatch.setattr(dispatcher, "_follow_pace", lambda now: None)
    rig.run([{"id": id} for id in range(50)])
    assert len(endpoint.requests) <= 3 + most
    assert "The breaker of crm has opened" in caplog.text
    endpoint.respond = lambda request: 200
    rig.later(60)
    assert rig.status()["destinations"]["crm"]["delivered"] == 50
