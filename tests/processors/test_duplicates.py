from sqlalchemy import event

from tests.processors.projects import sent, to_http
from tests.support.rig import Rig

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


def test_finding_a_large_capture_repeated_takes_work_in_step_with_its_size(tmp_path, clock):
    def steps(count):
        with Rig(tmp_path, f"sqlite:///{tmp_path}/{count}.db", clock) as rig:
            rig.configure(f"""
                processors.people = {{ source = "hr", to = ["archive"], {DEDUPED} }}
                destinations.archive = {{ type = "file", path = "all.jsonl" }}
                [sources.hr]
                type = "open"
            """)
            body, ticks = [{"event": n} for n in range(count)], []
            rig.run(body)

            @event.listens_for(rig.store.pool.engine, "before_cursor_execute")
            def count_steps(connection, cursor, *_):
                cursor.connection.set_progress_handler(lambda: ticks.append(1), 1000)

            rig.run(body)
            return len(ticks)

    assert 0 < steps(1000) < 3 * steps(500)
