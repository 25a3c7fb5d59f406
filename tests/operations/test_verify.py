"""Verifying, repairing and scheduling, on both stores."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from forebay.errors import ConfigError, ForebayError
from operations.maintenance import verifications
from operations.monitoring.alerts import Alerter
from operations.services.verification import verify_due
from processors import dead_letters
from processors.delivery.outbox.controls import set_paused
from processors.jobs.schedules import Schedule
from processors.verification import verifier
from processors.verification.reader import TableReader
from tests.processors.destinations.warehouse import Warehouse
from tests.support.servers import free_port, wait_until
from tests.support.verifying import counts, to_table, verify


@pytest.fixture
def table(rig, monkeypatch):
    """People 1 to 5, of whom 5 is deleted, read two at a time."""
    monkeypatch.setattr(verifier, "_PAGE", 2)
    table = Warehouse("sqlite", f"sqlite:///{rig.folder}/warehouse.db", ExitStack())
    table.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, age INTEGER, own TEXT)")
    rig.configure(to_table(table.url))
    rig.run(*({"id": id, "name": f"P{id}", "hobby": "chess"} for id in range(1, 6)))
    rig.run({"id": 2, "age": 30}, {"id": 5, "gone": True})
    return table


def tamper(table):
    table.sql(
        "DELETE FROM t WHERE id = 2",
        "UPDATE t SET name = 'edited', own = 'mine' WHERE id = 3",
        "INSERT INTO t (id, name) VALUES (5, 'revived'), (99, 'theirs')",
    )


@pytest.mark.parametrize("pruned", [False, True])
def test_rows_removed_edited_and_revived_are_caught_and_repaired(rig, table, pruned):
    if pruned:
        rig.prune()
        assert rig.sql("SELECT count(*) FROM forebay_captures") == [(0,)]
    assert counts(verify(rig).report) == {"right": 5}
    tamper(table)
    report = verify(rig).report
    wrong = {"missing": 1, "differing": 1, "should_be_deleted": 1}
    assert counts(report) == {"right": 2, "other_rows": 1, **wrong}
    assert (report.other_columns, report.fields_without_column) == (["own"], ["hobby"])
    edit = report.examples[1]
    assert (edit.key, edit.column, edit.expected, edit.found) == ("3", "name", '"P3"', '"edited"')
    assert rig.status()["destinations"]["out"]["verification"]["wrong"] == 3

    done = verify(rig, repair=True)
    assert (done.before_repair.wrong, counts(done.report)) == (3, {"right": 5, "other_rows": 1})
    assert table.sql("SELECT * FROM t WHERE id IN (2, 3, 5, 99)") == [
        (2, "P2", 30, None),
        (3, "P3", None, "mine"),
        (99, "theirs", None, None),
    ]


def test_no_repair_is_promised_for_a_value_that_the_table_refuses(rig, table):
    tamper(table)
    assert verify(rig).obstacle is None
    rig.run({"id": 1, "age": "007"})
    assert "change the column" in verify(rig).obstacle


def test_a_missing_table_is_missing_rows(rig, table):
    table.sql("DROP TABLE t")
    done = verify(rig, repair=True)
    assert counts(done.before_repair) == {"right": 1, "missing": 4}
    assert counts(done.report) == {"right": 5}


@pytest.mark.parametrize("repair", [False, True])
@pytest.mark.parametrize("delivered", [False, True])
def test_live_traffic_raises_no_false_alarm(rig, table, monkeypatch, repair, delivered):
    compare = TableReader.compare

    def compare_amid_traffic(reader, expected):
        if "3" in expected:
            rig.run({"id": 3, "name": "newer"})
            rig.capture({"id": 3, "name": "P3"})  # back to what the page expects
            rig.process()
        findings = compare(reader, expected)
        if delivered and "3" in expected:
            rig.deliver()
        return findings

    rig.capture({"id": 1, "name": "waits"})
    rig.process()
    monkeypatch.setattr(TableReader, "compare", compare_amid_traffic)
    assert counts(verify(rig, repair=repair).report) == {"right": 3, "skipped": 2}


def test_a_delivery_that_waits_at_another_destination_of_the_table_is_skipped(rig, table):
    twin = rig.text.partition("[destinations.out]")[2]
    other = '[processors.other]\nsource = "hr"\nid = "id"\nmap = { id = "id", own = "name" }\n'
    rig.configure(f'{rig.text}{other}to = "twin"\n[destinations.twin]{twin}')
    set_paused(rig.store, "twin", True)
    rig.run({"id": 6, "name": "P6"})
    report = verify(rig).report
    assert not report.wrong and report.skipped


def test_an_erased_row_is_unknown_and_left_alone(rig, table):
    rig.sql("UPDATE forebay_layers SET kind = 'erased', data = NULL WHERE key = '1'")
    assert counts(verify(rig, repair=True).report) == {"right": 4, "unknown": 1}


def test_a_repair_that_waits_is_not_called_mended(rig, table):
    tamper(table)
    set_paused(rig.store, "out", True)
    done = verify(rig, repair=True)
    assert (done.report.wrong, done.report.repairs_waiting) == (3, 3)
    assert "paused" in done.obstacle
    assert verify(rig, repair=True).report.wrong == 3
    set_paused(rig.store, "out", False)
    assert counts(verify(rig, repair=True).report) == {"right": 5, "other_rows": 1}


def test_a_repair_supersedes_the_dead_letters_of_its_row(rig, table):
    rig.run({"id": 1, "age": "old"})
    done = verify(rig, repair=True)
    assert done.report.differing == 1 and "is not a number" in done.report.examples[0].found
    assert len(rig.dead()) == 1
    table.sql("ALTER TABLE t DROP age", "ALTER TABLE t ADD age TEXT")
    assert not verify(rig, repair=True).report.wrong
    assert rig.dead() == []


def test_errors_name_their_cause(rig, table):
    table.sql("ALTER TABLE t RENAME id TO number")
    with pytest.raises(ForebayError, match="no column 'id' for the key"):
        verify(rig)
    assert "no column 'id'" in rig.status()["destinations"]["out"]["verification"]["error"]
    for line in ("continuous", "0 3 * *"):
        with pytest.raises(ConfigError, match=r"destinations\.out\.verify: .* is no schedule"):
            rig.configure(to_table(table.url, f'verify = "{line}"'))


def test_a_schedule_runs_once_with_an_alert_that_fires_and_clears(rig, table, endpoint):
    chat = f'[destinations.chat]\ntype = "http"\nurl = "{endpoint.url}"\n[alerts]\nto = "chat"'
    rig.configure(to_table(table.url, f'verify = "0 3 * * *"\ntimezone = "Asia/Tokyo"\n{chat}'))

    def told(days):
        rig.clock.advance(days * 86400)
        verify_due(rig.config, rig.store)
        Alerter(rig.store).step(rig.config)
        return endpoint.requests.pop().json["text"] if endpoint.requests else None

    tamper(table)
    assert told(0) is None
    assert rig.sql("SELECT next_run_at FROM forebay_verifications")[0][0] % 86400 == 18 * 3600
    assert "has 3 wrong rows" in told(5)
    table.sql("ALTER TABLE t RENAME id TO number")
    assert told(0) is None
    assert rig.status()["destinations"]["out"]["verification"]["error"] is None
    table.sql("ALTER TABLE t RENAME number TO id")
    verify(rig, repair=True)
    assert "no longer fails" in told(0)
    table.sql("ALTER TABLE t RENAME id TO number")
    assert "could not be verified" in told(1)
    table.sql("ALTER TABLE t RENAME number TO id")
    assert "no longer fails" in told(1)


def test_one_host_makes_a_run_and_another_takes_over_if_it_dies(rig, table):
    rig.configure(to_table(table.url, 'verify = "every 1d"'))
    schedule = Schedule("out", rig.config.plan.destinations["out"])
    assert verifications.claim_run(rig.store, "out", schedule)
    assert not verifications.claim_run(rig.store, "out", schedule)
    rig.clock.advance(verifications.LEASE_SECONDS)
    assert verifications.claim_run(rig.store, "out", schedule)


def test_the_command(people):
    people.process({"id": 1, "name": "Ada"}, {"id": 2, "name": "Bo"})
    assert "No wrong rows, 2 right" in people.run("verify", "warehouse")
    table = Warehouse("sqlite", f"sqlite:///{people.folder}/warehouse.db", ExitStack())
    table.sql("UPDATE people SET name = 'ADA' WHERE id = 1")
    assert '"ADA"' in people.run("verify", "warehouse", code=1)
    assert json.loads(people.run("verify", "warehouse", "--json", code=1))["differing"] == 1
    assert "1 wrong row (1 differing)" in people.run("status")
    assert "After the repair: No wrong rows" in people.run("verify", "warehouse", "--repair")
    assert people.table() == {1: "Ada", 2: "Bo"}
    assert "Only a SQL destination" in people.run("verify", "archive", code=2)
    people.run("audit")


def test_the_running_processors_verify_on_schedule_and_export_the_result(people):
    people.process({"id": 1, "name": "Ada"})
    table = Warehouse("sqlite", f"sqlite:///{people.folder}/warehouse.db", ExitStack())
    table.sql("DELETE FROM people")
    people.edit('table = "people"', 'table = "people"\nverify = "every 1d"')
    people.add(f'[metrics]\nprocessors = "127.0.0.1:{(port := free_port())}"')
    people.start("process")
    wait_until(lambda: "Verified warehouse: 1 wrong row" in people.log(), 60)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        metrics = connection.getresponse().read().decode()
    assert 'forebay_verify_wrong_rows{destination="warehouse"} 1.0' in metrics
    assert 'forebay_verify_failed{destination="warehouse"} 0.0' in metrics


def test_no_repair_is_promised_for_a_row_that_a_constraint_has_refused(rig):
    table = Warehouse("sqlite", f"sqlite:///{rig.folder}/warehouse.db", ExitStack())
    table.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, age INTEGER CHECK (age > 0))")
    rig.configure(to_table(table.url))
    rig.run({"id": 1, "age": -1})
    assert "CHECK" in verify(rig).obstacle
    dead_letters.discard(rig.store, [letter["id"] for letter in rig.dead()])
    assert "CHECK" in verify(rig).obstacle
