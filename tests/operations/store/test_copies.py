"""Backup, restore and copy."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import MetaData, Table

from capture.tables import as_row, captures
from forebay.database import Store, metadata
from forebay.errors import ForebayError, StoreError
from forebay.pools import PoolSettings
from operations.maintenance import copying
from operations.maintenance.audit import audit
from operations.migrations import migrate, revisions
from operations.roles import Role
from operations.services.store import copies
from operations.services.team import tokens
from tests.operations.store.conftest import contents, fill, pause, person, quiet
from tests.support.verifying import counts, verify


def at_each_batch(act):
    @contextmanager
    def progress(label, total):
        yield lambda count: act()

    return progress


def interrupt():
    raise KeyboardInterrupt


def test_every_declared_table_and_column_is_copied(rig):
    with rig.store.read() as transaction:
        copied = {table.name: set(table.c.keys()) for table in copying.tables_of(transaction)}
    declared = {name: set(table.c.keys()) for name, table in metadata.tables.items()}
    del declared["forebay_heartbeats"]
    assert copied == declared


def test_to_postgresql_and_back_nothing_differs(site, postgres, tmp_path, table, monkeypatch):
    monkeypatch.setattr(copying, "_BATCH_ROWS", 3)
    rig = site(f"sqlite:///{tmp_path}/first.db")
    fill(rig)
    books, report = audit(rig.store), counts(verify(rig).report)
    assert books["balanced"] and books["captures"]["waiting"] == 1
    assert all(
        books["deliveries"][state] for state in ("waiting", "delivered", "superseded", "dead")
    )
    for url in (postgres.new_database(), f"sqlite:///{tmp_path}/back.db"):
        copies.copy(rig.config, rig.store, url, quiet)
        with closing(Store(url, PoolSettings(), "copy")) as copy:
            assert contents(copy) == contents(rig.store)
        rig = site(url)
        assert (audit(rig.store), counts(verify(rig).report)) == (books, report)
    pause(rig, False)
    rig.run(person(1, 4))
    assert table.sql("SELECT id, rev FROM t") == [(1, 4), (3, 1), (4, 1)]


def test_a_copied_store_acknowledges_and_sends_nothing_until_it_is_unsealed(rig, other_url, table):
    rig.capture(person(1, 1))
    rig.process()

    def refuses():
        with pytest.raises(StoreError, match="sealed"):
            rig.capture(person(2, 1))

    copies.copy(rig.config, rig.store, other_url, at_each_batch(refuses))
    refuses()
    with pytest.raises(StoreError, match="sealed"):
        rig.deliver()
    assert table.sql("SELECT * FROM t") == [] and "sealed" in rig.status()["remarks"][0]
    assert copies.unseal(rig.config)
    rig.run(person(2, 1))
    assert table.sql("SELECT id FROM t") == [(1,), (2,)]


def test_an_interrupted_copy_leaves_the_target_empty_and_the_source_open(rig, other_url):
    fill(rig)
    with pytest.raises(KeyboardInterrupt):
        copies.copy(rig.config, rig.store, other_url, at_each_batch(interrupt))
    with closing(Store(other_url, PoolSettings(), "copy")) as copy:
        assert {name for name, rows in contents(copy).items() if rows} == {"forebay_keys"}
    rig.capture(person(9, 1))
    assert copies.copy(rig.config, rig.store, other_url, quiet).captures == rig.status()["captures"]


def test_a_target_that_is_in_use_or_holds_data_is_refused(rig, site, other_url, store_url):
    other = site(other_url)
    other.sql("INSERT INTO forebay_heartbeats VALUES ('p', 'receiver', 'web1', 7, 0, 4e9, '{}')")
    with pytest.raises(ForebayError, match="in use by receiver 7 on web1"):
        copies.copy(rig.config, rig.store, other_url, quiet)
    rig.capture(person(1, 1))
    with pytest.raises(ForebayError, match="already holds data"):
        copies.copy(rig.config, rig.store, store_url, quiet)
    rig.capture(person(1, 2))


def test_a_backup_is_one_snapshot_whatever_arrives_meanwhile(rig, tmp_path):
    fill(rig)
    before, file = contents(rig.store), tmp_path / "backups" / "50% ?.db"
    file.parent.mkdir()
    with pytest.raises(KeyboardInterrupt):
        copies.backup(rig.config, file, at_each_batch(interrupt))
    assert list(file.parent.iterdir()) == []
    copies.backup(rig.config, file, at_each_batch(lambda: rig.run(person(7, 1))))
    assert list(file.parent.iterdir()) == [file] and file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ForebayError, match="overwrites nothing"):
        copies.backup(rig.config, file, quiet)
    plain = file.rename(tmp_path / "plain.db")
    with closing(Store(f"sqlite:///{plain}", PoolSettings(), "backup")) as backup:
        assert contents(backup) == before


def test_a_restore_brings_back_no_token(rig, site, other_url, tmp_path):
    tokens.add(rig.store, "ana", Role.admin)
    copies.backup(rig.config, tmp_path / "backup", quiet)
    other = site(other_url)
    assert list(copies.restore(other.config, tmp_path / "backup", quiet).tokens) == ["ana"]
    assert tokens.listing(other.store) == []


@pytest.fixture
def restored(rig, site, other_url, tmp_path):
    """Row 1 waited at the backup, and row 2 was unprocessed. Both then got newer versions."""
    rig.capture(person(1, 1))
    rig.process()
    rig.capture(person(2, 1))
    copies.backup(rig.config, tmp_path / "backup", quiet)
    rig.run(person(1, 2), person(2, 2))
    other = site(other_url)
    done = copies.restore(other.config, tmp_path / "backup", quiet)
    assert (done.captures, done.paused, done.set_aside) == (2, ("crm", "out"), 1)
    return other


def test_a_restore_overwrites_no_newer_row_and_sends_under_the_same_keys(restored, table, endpoint):
    def sent():
        return {(one.headers["idempotency-key"], one.body) for one in endpoint.requests}

    before = sent()
    restored.run()
    assert len(endpoint.requests) == 4
    assert "restore" in restored.status()["destinations"]["crm"]["pause_reason"]
    pause(restored, False)
    restored.run()
    assert len(endpoint.requests) == 6 and sent() == before
    assert restored.status()["destinations"]["crm"]["pause_reason"] is None
    assert ["Set aside" in letter["error"] for letter in restored.dead()] == [True, True]
    assert "--force" in verify(restored, repair=True).obstacle
    assert table.sql("SELECT id, rev FROM t") == [(1, 2), (2, 2)]
    assert audit(restored.store)["balanced"]

    restored.clock.advance(60)
    restored.run(person(1, 2), person(2, 2))
    assert restored.retry() == {"superseded": 2}
    assert counts(verify(restored).report) == {"right": 2}
    table.sql("DELETE FROM t")
    assert counts(verify(restored, repair=True).report) == {"right": 2}


@pytest.mark.parametrize("how", ["retry", "force"])
def test_what_a_restore_set_aside_can_still_be_written(restored, table, how):
    table.sql("DELETE FROM t")
    pause(restored, False)
    restored.run()
    restored.retry() if how == "retry" else verify(restored, repair=True, force=True)
    restored.run()
    assert table.sql("SELECT id, rev FROM t") == [(1, 1), (2, 1)] and restored.dead() == []


@pytest.mark.parametrize("kept", [False, True])
def test_verify_names_the_rows_that_a_restored_store_does_not_know(
    rig, site, other_url, table, tmp_path, kept
):
    rig.run(person(1, 1))
    copies.backup(rig.config, tmp_path / "backup", quiet)
    rig.run(person(2, 1), person(3, 1))
    copies.restore((other := site(other_url)).config, tmp_path / "backup", quiet)
    pause(other, False)
    other.run(person(2, 1))
    for _ in range(2):
        done = verify(other, repair=True)
        assert done.report.unaccounted_keys == ["3"] and "does not know" in done.source.held[0]
    assert "does not know" in str(other.status()["attention"])
    if not kept:
        table.sql("DELETE FROM t WHERE id = 3")
    assert verify(other, repair=kept, force=kept).source.held == []
    table.sql("INSERT INTO t (id) VALUES (4)")
    assert counts(verify(other).report) == {"right": 2, "other_rows": 1 + kept}


@pytest.mark.parametrize("format", revisions()[:-1])
def test_a_file_of_an_older_format_is_restored_and_left_as_it_is(rig, table, tmp_path, format):
    file = tmp_path / "old.db"
    with closing(Store(f"sqlite:///{file}", PoolSettings(), "old")) as old:
        migrate(old, format)
        with old.write() as transaction:
            table_then = Table(captures.name, MetaData(), autoload_with=transaction.connection)
            row = zip(table_then.c.keys(), as_row(rig.make(person(1, 1))), strict=False)
            transaction.run(table_then.insert(), **dict(row))
    assert copies.restore(rig.config, file, quiet).captures == 1
    assert len(contents(rig.store)[captures.name]) == 1 and audit(rig.store)["balanced"]
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT * FROM forebay_version").fetchall() == [(format,)]


def test_the_commands_say_what_they_did_and_what_comes_next(people):
    assert "no store to back up" in people.run("store", "backup", "early.db", code=1)
    people.process({"id": 1, "name": "Ada"})
    assert "spool" in people.run("store", "backup", "backup.db")
    assert "move a SQLite file away" in people.run("store", "restore", "backup.db", code=1)
    assert "as a backup" in people.run("store", "restore", "forebay.toml", code=1)
    for file in people.folder.glob(".forebay/store.db*"):
        file.unlink()
    people.write(".forebay/store.db", "damaged" * 100)
    assert "move a SQLite file away" in people.run("store", "restore", "backup.db", code=3)
    (people.folder / ".forebay/store.db").unlink()
    assert "forebay resume" in people.run("store", "restore", "backup.db")
    assert "Paused by a restore" in people.run("status")

    for url in ("postgresql://me:hunter2-x@/db?host=/nowhere", "mysql://me:hunter2-x@db/db"):
        done = people.call("store", "copy", url)
        assert done.returncode in (2, 3) and b"hunter2" not in done.stdout + done.stderr
    assert "store.url" in people.run("store", "copy", "sqlite:///copy.db")
    assert "sealed" in people.run("check", code=1)
    people.run("store", "unseal")
    people.run("check")
