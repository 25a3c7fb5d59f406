import pytest

from forebay.errors import ForebayError
from processors.jobs.context import Options
from processors.jobs.reprocessing import Selection
from tests.processors.projects import sent, to_http, to_table, warehouse

MAP_A, MAP_B = 'map = { n = "a" }', 'map = { n = "b" }'
NAMED = 'map = { id = "id", name = "name" }'
TABLES = ("jobs", "entries", "records", "deliveries", "bundles", "marks", "destinations", "inbox")


def again(rig, **options):
    stats = rig.reprocess(**options)
    rig.deliver()
    return stats


def test_only_changes_are_sent_also_back_to_an_earlier_map(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    rig.run({"id": 1, "a": "A", "b": "B"})
    rig.run({"id": 2, "a": "same", "b": "same"})
    for old, new in ((MAP_A, MAP_B), (MAP_B, MAP_A)):
        rig.edit(old, new)
        assert again(rig).places["crm"] == {"changed": 1, "unchanged": 1}
        assert again(rig).places["crm"] == {"unchanged": 2}
    assert sent(endpoint) == ["A", "same", "B", "A"]
    assert len({request.headers["idempotency-key"] for request in endpoint.requests}) == 4


def test_the_order_of_a_maps_keys_is_no_change(rig, endpoint):
    rig.configure(to_http(endpoint, 'map = { a = "a", b = "b" }'))
    rig.run({"id": 1, "a": 1, "b": 2})
    rig.edit('a = "a", b = "b"', 'b = "b", a = "a"')
    assert again(rig).places["crm"] == {"unchanged": 1}


def test_a_broken_map_in_between_sends_nothing_twice(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    rig.run({"id": 1, "a": "A"})
    rig.edit('"a"', '"${absent}"')
    assert again(rig, retract=True).records == {"dead": 1}
    assert rig.records() == {"1": {"n": "A"}}
    rig.edit('"${absent}"', '"a"')
    again(rig, selection=Selection(failed=True))
    assert (sent(endpoint), rig.dead()) == (["A"], [])


def test_a_dry_run_shows_the_diff_and_changes_nothing(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    rig.run({"id": 1, "a": "A", "b": "B"})
    rig.capture({"id": 2, "b": "new"})
    rig.edit(MAP_A, MAP_B)
    before = [rig.sql(f"SELECT * FROM forebay_{table}") for table in TABLES]
    changes = []
    assert rig.reprocess(dry_run=True, on_change=changes.append).places["crm"] == {"changed": 2}
    assert [(c.before, c.after) for c in changes if c.place == "crm"] == [
        ('{"n":"A"}', '{"n":"B"}'),
        (None, '{"n":"new"}'),
    ]
    assert [rig.sql(f"SELECT * FROM forebay_{table}") for table in TABLES] == before


def test_an_old_event_is_held_back_unless_resent(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    rig.run({"id": 1, "a": "a1", "b": "b1"}, {"id": 1, "a": "a2", "b": "b2"})
    rig.edit(MAP_A, MAP_B)
    assert again(rig).places["crm"] == {"held back": 1, "changed": 1}
    assert sent(endpoint) == ["a1", "a2", "b2"]
    again(rig, resend=True)
    assert sent(endpoint)[3:] == ["b1", "b2"]


def test_waiting_deliveries_are_replaced_in_their_place(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    first = rig.capture({"id": 1, "a": "a1", "b": "b1"})
    rig.capture({"id": 1, "a": "a2", "b": "b2"})
    rig.process()
    rig.edit(MAP_A, MAP_B)
    again(rig, selection=Selection(ids=(first,)))
    assert sent(endpoint) == ["b1", "a2"]


def test_a_waiting_delivery_that_is_now_filtered_is_not_sent(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    rig.capture([{"id": 1, "a": "secret"}, {"id": 1, "a": "public"}])
    rig.process()
    rig.edit(MAP_A, f"{MAP_A}\nwhen = \"a != 'secret'\"")
    again(rig)
    assert sent(endpoint) == ["public"]


def test_an_unprocessed_capture_does_not_jump_ahead_of_an_older_one(rig, endpoint):
    rig.configure(to_http(endpoint))
    first, _, third = (rig.capture({"id": 1, "n": n}) for n in (1, 2, 3))
    assert again(rig, selection=Selection(ids=(first, third))).captures == 1
    rig.run()
    assert sent(endpoint) == [1, 2, 3]


def test_selectors(rig, endpoint):
    rig.configure(to_http(endpoint))
    start, ids = rig.clock(), []
    for body in ({"id": "a"}, {"id": "b"}, {"no id": 1}, {"id": "a"}):
        ids += rig.run(body)
        rig.clock.advance(10)

    def count(**selectors):
        return rig.reprocess(selection=Selection(**selectors)).captures

    assert count() == 4
    assert count(since=start + 10) == 3
    assert count(since=start + 10, until=start + 30) == 2
    assert count(failed=True) == 1
    assert count(ids=(ids[1],)) == 1
    assert count(ids=("a",)) == 2
    assert count(ids=("a",), until=start + 5) == 1
    with pytest.raises(ForebayError, match="no capture or record with the id 'z'"):
        count(ids=("z",))


def test_rows_no_longer_produced_are_reported_and_retracted_on_request(rig):
    rig.configure(to_table(NAMED))
    rig.run([{"id": 1, "name": "keep"}, {"id": 2, "name": "drop"}], {"id": 1, "name": "drop"})
    rig.edit(NAMED, f"{NAMED}\nwhen = \"name == 'keep'\"")
    assert again(rig).places["warehouse"]["not produced"] == 2
    assert warehouse(rig) == [(1, "drop"), (2, "drop")]

    assert again(rig, retract=True).places["warehouse"]["retracted"] == 2
    assert warehouse(rig) == [(1, "keep")]
    assert list(rig.records()) == ["1"]
    assert set(again(rig, retract=True).places["warehouse"]) == {"unchanged"}

    rig.edit("== 'keep'", "!= ''")
    again(rig)
    assert warehouse(rig) == [(1, "drop"), (2, "drop")]


@pytest.mark.parametrize("wrong", ["", 'version = "wrong"'])
def test_a_mended_version_replaces_the_old_ones(rig, wrong):
    rig.configure(to_table(f"{NAMED}\n{wrong} # the version"))
    rig.run({"id": 1, "name": "newest", "right": 2, "wrong": 100})
    rig.run({"id": 1, "name": "older", "right": 1, "wrong": 900})
    rig.edit(f"{wrong} # the version", 'version = "right"')
    again(rig)
    assert warehouse(rig) == [(1, "newest")]
    assert rig.records()["1"]["name"] == "newest"


def test_to_fills_one_destination_and_loses_nothing_for_the_others(rig, endpoint):
    rig.configure(to_http(endpoint, 'map = { n = "${a}" }'))
    rig.run([{"id": 1, "a": "A", "b": "B"}, {"id": 2, "b": "mended"}])
    rig.configure(
        to_http(endpoint, MAP_B).replace('["crm"]', '["crm", "archive"]')
        + '[destinations.archive]\ntype = "file"\npath = "all.jsonl"\n'
    )
    again(rig, to=frozenset({"archive"}))
    assert (rig.folder / "all.jsonl").read_text() == '{"n":"B"}\n{"n":"mended"}\n'
    assert sent(endpoint) == ["A"]
    assert [(letter["destination"], letter["record"]) for letter in rig.dead()] == [("crm", "2")]
    rig.retry()
    rig.run()
    assert (sent(endpoint), rig.dead()) == (["A", "mended"], [])


def test_an_interrupted_run_is_finished_by_the_next(rig, endpoint):
    rig.configure(to_http(endpoint, f"{MAP_A}\nbatch = 2"))
    rig.run(*({"id": n, "a": "A", "b": n} for n in range(5)))
    rig.edit(MAP_A, MAP_B)

    def interrupt(count):
        raise KeyboardInterrupt

    work = rig.worker.reprocessing("people", Selection(), Options(), dry_run=False)
    with pytest.raises(KeyboardInterrupt):
        work.run(interrupt)
    assert again(rig).places["crm"] == {"unchanged": 2, "changed": 3}
    assert sorted(sent(endpoint)[5:]) == [0, 1, 2, 3, 4]


def test_a_live_run_in_the_middle_of_it_sends_nothing_twice(rig, endpoint):
    rig.configure(to_http(endpoint))
    rig.capture({"id": 1, "n": 1})
    pipeline = rig.worker.runners["people"].pipeline

    def overtake(capture, ask):  # between reading the capture and committing it
        del pipeline.select
        rig.process()
        return pipeline.select(capture, ask)

    pipeline.select = overtake
    rig.reprocess()
    rig.deliver()
    assert sent(endpoint) == [1]


def test_kept_replies_spend_no_quota(rig, endpoint):
    names = {"/people/1": "first", "/people/2": "second"}
    endpoint.respond = lambda r: (200, {}, {"name": names[r.path]}) if r.path in names else 404
    rig.configure(
        to_table("""
            fetch = { api = "directory", url = "people/${id}", not_found = "delete" }
            map = { id = "id", name = "fetched().name" }
        """)
        + f'[apis.directory]\nbase_url = "{endpoint.url}"\n'
    )
    rig.run({"id": 1}, {"id": 2})
    names = {"/people/1": "renamed"}
    rig.run({"id": 2})
    # The 404 has cost two more calls, for its check.
    assert (warehouse(rig), len(endpoint.requests)) == ([(1, "first")], 5)

    rig.edit('"fetched().name"', '"${fetched().name}!"')
    again(rig)
    assert (warehouse(rig), len(endpoint.requests)) == ([(1, "first!")], 5)
    again(rig, refetch=True)
    calls = len(endpoint.requests)
    again(rig)
    assert calls >= 8 and (warehouse(rig), len(endpoint.requests)) == ([(1, "renamed!")], calls)


def test_a_failed_fetch_is_retried_while_other_records_flow(rig, endpoint):
    endpoint.respond = lambda request: 503 if request.path == "/1" else (200, {}, {"name": "ok"})
    rig.configure(
        to_table(
            'fetch = { api = "a", url = "${id}" }\nmap = { id = "id", name = "fetched().name" }'
        )
        + f'[apis.a]\nbase_url = "{endpoint.url}"\n'
    )
    rig.run([{"id": 1}, {"id": 2}])
    assert warehouse(rig) == [(2, "ok")]
    endpoint.respond = lambda request: (200, {}, {"name": "late"})
    rig.later(1)
    assert warehouse(rig) == [(1, "late"), (2, "ok")]


def test_a_waiting_row_that_a_broken_map_cancelled_is_written_once_mended(rig):
    rig.configure(to_table(NAMED))
    rig.capture({"id": 1, "name": "one"})
    rig.process()
    for old, new in (('"name" }', '"${absent}" }'), ('"${absent}" }', '"name" }')):
        rig.edit(old, new)
        again(rig)
    assert warehouse(rig) == [(1, "one")]


def test_waiting_events_that_a_broken_map_cancelled_all_go_once_mended(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    for a in ("a1", "a2"):
        rig.capture({"id": 1, "a": a})
    rig.process()
    for old, new in (('"a"', '"${absent}"'), ('"${absent}"', '"a"')):
        rig.edit(old, new)
        again(rig)
    assert sent(endpoint) == ["a1", "a2"]


def test_a_resend_ends_on_the_newest_even_if_that_was_still_waiting(rig, endpoint):
    rig.configure(to_http(endpoint, MAP_A))
    rig.run({"id": 1, "a": "a1"})
    rig.capture({"id": 1, "a": "a2"})
    rig.process()
    again(rig, resend=True)
    assert sent(endpoint) == ["a1", "a1", "a2"]


@pytest.mark.parametrize("whens", [("a != 'a1'", "a"), ("a", "a != 'a1'")])
def test_a_record_is_compared_with_itself_not_its_neighbour_with_that_id(rig, endpoint, whens):
    rig.configure(to_http(endpoint, f'{MAP_A}\nwhen = "{whens[0]}"'))
    rig.run([{"id": 1, "a": "a1"}, {"id": 1, "a": "a2"}])
    rig.edit(*(f'when = "{when}"' for when in whens))
    endpoint.requests.clear()
    again(rig)
    assert sent(endpoint) == []


def test_an_old_delete_is_unchanged_after_another_id_took_its_row(rig):
    rig.configure(to_table('map = { id = "badge", name = "name" }'))
    rig.run({"id": 1, "badge": 2, "name": "left"}, {"id": 1, "gone": True})
    rig.run({"id": 3, "badge": 2, "name": "joined"})
    warehouse(rig, "INSERT INTO people VALUES (1, 'by hand')")
    assert set(again(rig).places["warehouse"]) == {"unchanged"}
    assert warehouse(rig) == [(1, "by hand"), (2, "joined")]
