"""What one capture, or one batch, may cost."""

import gzip

import pytest

from forebay import bulk, exact_json
from forebay.errors import ConfigError
from processors.jobs import evaluation
from processors.jobs.queue import BATCH_BYTES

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


def test_a_commit_is_bounded_by_its_bytes(rig, monkeypatch):
    monkeypatch.setattr(evaluation, "BATCH_BYTES", 25_000)
    rig.configure(LINES)
    for id in range(7):
        rig.capture(order([id]))
    commits = []
    rig.worker.process_now("lines", commits.append)
    assert commits == [3, 3, 1]


def test_a_large_capture_is_written_whole_in_several_statements(rig, monkeypatch):
    monkeypatch.setattr(bulk, "_STATEMENT_CHARACTERS", 25_000)
    prepare, sizes = bulk.prepare, []

    def noting(verb, table, rows, dialect):
        sizes.append(len(exact_json.encode(rows)))
        return prepare(verb, table, rows, dialect)

    monkeypatch.setattr(bulk, "prepare", noting)
    rig.configure(LINES)
    rig.run(order(range(21)))
    assert len(rig.records()) == 21
    assert max(sizes) < 30_000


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
