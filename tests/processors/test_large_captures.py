"""What one capture, or one batch, may cost."""

import gzip

import pytest

from forebay import exact_json, inserts
from forebay.errors import ConfigError
from operations.maintenance.audit import audit
from processors.jobs import evaluation, runner
from processors.jobs.evaluation import collecting
from processors.jobs.queue import BATCH_BYTES
from tests.processors.projects import sent, to_http

LINES = """
[processors.lines]
source = "hr"
records = "lines"
id = "id"
map = { id = "id", terms = "body().terms" }
"""


def order(ids, terms=10_000):
    return {"terms": "x" * terms, "lines": [{"id": id} for id in ids]}


def test_a_capture_whose_output_is_too_large_is_one_dead_letter(rig):
    rig.configure(LINES)
    rig.run(order(range(30_000)), order(["next"]))
    [letter] = rig.dead()
    assert "limit of 128 MiB at record 13," in letter["error"]
    assert (list(rig.records()), rig.status()["waiting"]) == (["next"], 0)


@pytest.mark.parametrize("call", ["transform", "fetch"])
def test_a_capture_that_grows_too_large_with_calls_under_way_is_dead_alone(
    rig, endpoint, monkeypatch, call
):
    monkeypatch.setattr(collecting, "LARGEST_OUTPUT", 50_000)
    (rig.folder / "same.py").write_text("def same(record, context):\n    return record")
    endpoint.respond = lambda request: (200, {}, {})
    key = {"transform": '"same.py:same"', "fetch": '{ api = "hr", url = "lines/${id}" }'}[call]
    rig.configure(f'{LINES}{call} = {key}\n[apis.hr]\nbase_url = "{endpoint.url}"')
    rig.run(order(["before"]), order(range(1000)), order([999]))
    [letter] = rig.dead()
    assert "pass the limit" in letter["error"] and "of 1,000" in letter["error"]
    assert (sorted(rig.records()), rig.status()["waiting"]) == (["999", "before"], 0)
    assert len(endpoint.requests) < 500

    monkeypatch.setattr(collecting, "LARGEST_OUTPUT", 2**27)
    rig.edit(f"{call} = {key}", "")
    rig.retry()
    rig.run()
    assert (len(rig.records()), rig.dead()) == (1001, [])


def test_a_commit_is_bounded_by_its_bytes(rig, monkeypatch):
    monkeypatch.setattr(evaluation, "BATCH_BYTES", 25_000)
    rig.configure(LINES)
    for id in range(7):
        rig.capture(order([id]))
    commits = []
    rig.worker.process_now("lines", commits.append)
    assert commits == [3, 3, 1]


def test_a_large_capture_is_written_whole_in_several_statements(rig, monkeypatch):
    monkeypatch.setattr(inserts, "_SQLITE_ROWS", 8)
    rig.configure(LINES)
    rig.run(order(range(21), terms=900))
    assert len(rig.records()) == 21


def test_small_captures_keep_their_places_around_a_sliced_one(rig, endpoint, monkeypatch):
    monkeypatch.setattr(runner, "UNSLICED_RECORDS", 5)
    monkeypatch.setattr(runner, "SLICE_RECORDS", 4)
    monkeypatch.setattr(evaluation, "COMMIT_RECORDS", 5)
    rig.configure(to_http(endpoint))
    for numbers in ([0], [1], range(2, 8), [8]):
        rig.capture([{"id": "a", "n": n} for n in numbers])
    commits = []
    rig.worker.process_now("people", commits.append)
    rig.deliver()
    assert (commits, sent(endpoint)) == ([2, 0, 1, 1], [*range(9)])
    assert (rig.status()["waiting"], audit(rig.store)["faults"]) == (0, [])


def test_compressed_bodies_count_as_what_they_inflate_to(rig):
    rig.configure('[processors.p]\nsource = "hr"\nid = "id"\nmap = { id = "id" }\ndedupe = "id"')
    for id in (1, 2, 3, 4, 1):
        body = exact_json.encode({"id": id, "pad": "x" * (BATCH_BYTES // 2)})
        last = rig.capture(gzip.compress(body, 1))
    commits = []
    rig.worker.process_now("p", commits.append)
    assert (commits, rig.outcomes(last)) == ([2, 2, 1], ["duplicate"])


def test_results_that_the_store_refuses_are_that_captures_dead_letter(rig):
    rig.configure(LINES)
    if rig.store.file:
        rig.sql("""CREATE TRIGGER too_big AFTER INSERT ON forebay_records WHEN new.id = 'bad'
            BEGIN SELECT zeroblob(3000000000); END""")
    else:
        rig.sql("""CREATE INDEX too_big ON forebay_records
            (repeat(id, CASE id WHEN 'bad' THEN 1000000000 ELSE 1 END))""")
    rig.run(*(order([id]) for id in ("a", "bad", "b")))
    [letter] = rig.dead()
    assert "The store refused a value" in letter["error"]
    assert (sorted(rig.records()), rig.status()["waiting"]) == (["a", "b"], 0)


def test_status_says_why_a_run_fails_until_one_works(rig):
    (file := rig.folder / "shape.py").write_text("import absent_module")
    rig.configure('[processors.p]\nsource = "hr"\ntransform = "shape.py:shape"')
    with pytest.raises(ConfigError):
        rig.process()
    assert "absent_module" in rig.status()["processors"]["p"]["error"]
    file.write_text("def shape(record, context):\n    return record")
    rig.process()
    assert rig.status()["processors"]["p"]["error"] is None
