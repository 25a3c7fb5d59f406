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
