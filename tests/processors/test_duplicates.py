from tests.processors.projects import sent, to_http

DEDUPED = 'dedupe = "event"'


def test_only_another_captures_value_makes_a_duplicate(rig, endpoint):
    rig.configure(to_http(endpoint, DEDUPED))
    first, same_batch = rig.run(
        [{"id": 1, "event": "e1", "n": 1}, {"id": 1, "event": "e1", "n": 2}],
        {"id": 1, "event": "e1", "n": 3},
    )
    rig.configure(rig.text)
    later, *_ = rig.run({"id": 1, "event": "e1", "n": 4}, {"id": 1, "n": 5}, {"id": 1, "n": 6})
    assert sent(endpoint) == [1, 2, 5, 6]
    assert rig.outcomes(same_batch) == rig.outcomes(later) == ["duplicate"]

    assert rig.reprocess().records == {"routed": 4, "duplicate": 2}
    assert rig.outcomes(first) == ["delivered", "delivered"]


def test_an_event_that_ended_dead_may_be_sent_again(rig, endpoint):
    rig.configure(to_http(endpoint, DEDUPED))
    endpoint.respond = lambda request: 422 if request.json["n"] == "refused" else 200
    rig.run({"event": "e1", "n": "no id"}, {"id": 1, "event": "e1", "n": "refused"})
    rig.run({"id": 1, "event": "e1", "n": "good"}, {"id": 1, "event": "e1", "n": "once more"})
    assert sent(endpoint) == ["refused", "good"]

    rig.reprocess()
    rig.deliver()
    assert (sent(endpoint), rig.dead()) == (["refused", "good"], [])


def test_each_processor_has_its_own_duplicates(rig):
    rig.configure(f"""
        [processors]
        one = {{ source = "hr", {DEDUPED} }}
        other = {{ source = "hr", {DEDUPED} }}
    """)
    first, second = rig.run({"event": "e1"}, {"event": "e1"})
    assert (rig.outcomes(first), rig.outcomes(second)) == (["kept"] * 2, ["duplicate"] * 2)
