"""Bundles a table's deliveries, keeps what a page listed by the page, and stores values as bytes.

Releases 0.1 and 0.2 do not notice that their store has changed format while they run. So a column
is renamed in each table where their work begins: their statements then fail as in an outage, their
processors wait and their receivers spool.
"""

import json
from base64 import b64decode
from collections.abc import Callable
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0009"
down_revision = "0008"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_PAGE = 100_000

_RENAMED = {
    "captures": ("secret", "verified_by"),
    "totals": ("taken", "taken_count"),
    "processors": ("schedule", "schedule_text"),
    "pulls": ("schedule", "schedule_text"),
    "destinations": ("queued", "last_seq"),
    "turns": ("reached", "swept_to"),
}
_VALUES = {
    "entries": ["data"],
    "records": ["data", "layers"],
    "layers": ["data"],
    "deliveries": ["payload"],
}
# Format 0008 kept a compressed value as "~" or "^", and then its frame in base64.
_AS_BYTES = """CASE left({0}, 1) WHEN '~' THEN decode(substr({0}, 2), 'base64')
  WHEN '^' THEN convert_to('^', 'UTF8') || decode(substr({0}, 2), 'base64')
  ELSE convert_to({0}, 'UTF8') END"""
_HAS_LZ4 = "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
_INSERT_CAPTURES = """
CREATE FUNCTION forebay_insert_captures(heads jsonb, bodies bytea) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$ BEGIN
  INSERT INTO forebay_captures
    (id, source, received_at, method, url, client, headers, verified_by, body, full_size)
  SELECT h ->> 0, h ->> 1, CAST(h ->> 2 AS float8), h ->> 3, h ->> 4, h ->> 5, h ->> 6, h ->> 7,
    substr(bodies, CAST(h ->> 8 AS int), CAST(h ->> 9 AS int)), CAST(h ->> 10 AS int)
  FROM jsonb_array_elements(heads) AS h
  ON CONFLICT DO NOTHING;
END $$
"""
# What earlier formats said only in their sentences.
_REASONS = {
    "turn": "outcome = 'waiting' AND error = 'Waits for an earlier record with its id.'",
    "slow": "outcome = 'waiting' AND error LIKE '%is slow: it has taken over%'",
    "slices": "outcome = 'waiting' AND error LIKE 'This capture is large, and its later%'",
    "stray": "outcome = 'discarded' AND error LIKE 'The processor''s `source` has changed%'",
}
_LOST = """UPDATE forebay_deliveries SET lost = true
WHERE state = 'waiting' AND error = 'The worker stopped before it knew the outcome.'"""
_BULK = """UPDATE forebay_jobs SET bulk = true WHERE state = 'waiting'
AND capture_id IN (SELECT capture_id FROM forebay_pages WHERE kind <> 'events')"""
# A record that waited behind one in a sliced capture had its job marked done.
_STUCK = """UPDATE forebay_jobs SET state = 'waiting', retry_at = 1 WHERE state = 'done'
AND (capture_id, processor) IN
  (SELECT capture_id, processor FROM forebay_entries WHERE outcome = 'waiting')"""
_PULLED = """SELECT processor, seen, pull, id,
  EXISTS (SELECT 1 FROM forebay_captures WHERE forebay_captures.id = seen) AS stored
FROM (SELECT processor, first_seen AS seen, pull, id FROM forebay_pulled
      UNION ALL
      SELECT processor, last_seen, pull, id FROM forebay_pulled
      WHERE last_seen <> first_seen) AS every
ORDER BY processor, seen, pull"""


def upgrade() -> None:
    report: Callable[[str], None] = context.config.attributes["report"]
    on_postgres = op.get_bind().dialect.name == "postgresql"
    for table, (old, new) in _RENAMED.items():
        op.execute(f"ALTER TABLE forebay_{table} RENAME COLUMN {old} TO {new}")
    for table, columns in _VALUES.items():
        convert = _convert_on_postgres if on_postgres else _convert_on_sqlite
        convert(table, columns, report)
    _add_columns()
    _add_bundles()
    _add_sightings()
    report("what is waiting")
    for reason, where in _REASONS.items():
        _run(f"UPDATE forebay_entries SET reason = '{reason}' WHERE {where}")
    for statement in (_LOST, _BULK, _STUCK):
        _run(statement)
    report("what pulls have listed")
    _move_pulled()
    op.drop_table("forebay_pulled")
    if on_postgres:
        op.execute("DROP FUNCTION forebay_store_captures")
        op.execute(_INSERT_CAPTURES)
        _tune_postgres()


def _run(sql: str, **parameters: Any) -> sa.CursorResult[*tuple[Any, ...]]:
    return op.get_bind().execute(sa.text(sql), parameters)


def _convert_on_postgres(table: str, columns: list[str], report: Callable[[str], None]) -> None:
    count = _run(f"SELECT count(*) FROM forebay_{table}").scalar_one()
    report(f"{count:,} {table}")
    changes = (f"ALTER {name} TYPE bytea USING {_AS_BYTES.format(name)}" for name in columns)
    _run(f"ALTER TABLE forebay_{table} {', '.join(changes)}")


def _convert_on_sqlite(table: str, columns: list[str], report: Callable[[str], None]) -> None:
    """SQLite cannot change a column's type, so the rows move to a new table, a page at a time."""
    name, driver = f"forebay_{table}", op.get_bind().connection.driver_connection
    assert driver
    driver.create_function("as_bytes", 1, _as_bytes)
    definitions = "SELECT sql FROM sqlite_master WHERE tbl_name = :name AND sql IS NOT NULL"
    create, *indexes = _run(f"{definitions} ORDER BY type <> 'table'", name=name).scalars()
    names = [row.name for row in _run(f"PRAGMA table_info({name})")]
    values = ", ".join(f"as_bytes({one})" if one in columns else f'"{one}"' for one in names)
    for column in columns:
        create = create.replace(f"{column} TEXT", f"{column} BLOB")
    count, done = _run(f"SELECT count(*) FROM {name}").scalar_one(), 0
    _run(f"ALTER TABLE {name} RENAME TO forebay_old")
    _run(create)
    page = f"SELECT max(rowid) FROM (SELECT rowid FROM forebay_old ORDER BY rowid LIMIT {_PAGE})"
    while (last := _run(page).scalar()) is not None:
        move = f"INSERT INTO {name} SELECT {values} FROM forebay_old WHERE rowid <= :last"
        done += _run(move, last=last).rowcount
        _run("DELETE FROM forebay_old WHERE rowid <= :last", last=last)  # its room is used again
        report(f"{done:,} of {count:,} {table}")
    _run("DROP TABLE forebay_old")
    for index in indexes:  # and a seal's triggers
        op.get_bind().exec_driver_sql(index)


def _as_bytes(stored: str | None) -> bytes | None:
    if stored and stored[0] in "~^":
        return (b"^" if stored[0] == "^" else b"") + b64decode(stored[1:])
    return None if stored is None else stored.encode()


def _add_columns() -> None:
    def flag(name: str) -> sa.Column[bool]:
        return sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)

    added: dict[str, list[sa.Column[Any]]] = {
        "jobs": [flag("bulk")],
        "entries": [sa.Column("reason", sa.Text())],
        "records": [sa.Column("lent_to", sa.Text())],
        "layers": [flag("borrows")],
        "deliveries": [flag("bulk"), flag("lost")],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(f"forebay_{table}", column)
    is_new = "state = 'waiting' AND retry_at IS NULL AND bulk = true"
    _partial_index("jobs", "new_in_bulk", ["processor", "capture_id"], is_new)


def _add_bundles() -> None:
    op.create_table(
        "forebay_bundles",
        sa.Column("id", KEY, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("destination", KEY, nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("replaced", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("history", sa.Text()),
        sa.Column("layout", sa.Text()),
        sa.Column("members", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("capture_id", "id"),
    )
    _partial_index("bundles", "due", ["destination", "due_at", "seq"], "due_at IS NOT NULL")


def _add_sightings() -> None:
    op.create_table(
        "forebay_sightings",
        sa.Column("capture_id", KEY, primary_key=True),
        sa.Column("processor", KEY, primary_key=True),
        sa.Column("generation", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("pull", KEY, nullable=False),
        sa.Column("page", sa.Text(), nullable=False),
        sa.Column("timed", sa.Boolean(), nullable=False),
        sa.Column("unchanged", sa.Integer(), nullable=False),
        sa.Column("ids", sa.LargeBinary(), nullable=False),
        sa.Column("other_ids", sa.LargeBinary(), nullable=False),
        sa.Column("items", sa.LargeBinary()),
    )
    by_pull = ["processor", "pull", "capture_id"]
    op.create_index("forebay_sightings_by_pull", "forebay_sightings", by_pull)
    _partial_index("sightings", "unchanged", ["processor", "capture_id"], "unchanged > 0")
    _partial_index("sightings", "pruned", by_pull, "page = 'pruned'")


def _partial_index(table: str, name: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(
        f"forebay_{table}_{name}",
        f"forebay_{table}",
        columns,
        sqlite_where=condition,
        postgresql_where=condition,
    )


def _move_pulled() -> None:
    """Each id goes under the first and the last page that had it.

    A page's own runs count from 0, so these get generations below that.
    """
    add = """INSERT INTO forebay_sightings VALUES
      (:seen, :processor, :generation, :pull, :page, false, 0, :ids, :none, NULL)"""
    rows = op.get_bind().execute(sa.text(_PULLED).execution_options(stream_results=True))
    pages = groupby(rows, lambda row: (row.processor, row.seen, row.pull, row.stored))
    for number, ((processor, seen, pull, stored), alike) in enumerate(pages, 1):
        ids = json.dumps([row.id for row in alike]).encode()
        page = "stored" if stored else "pruned"
        key = {"seen": seen, "processor": processor, "generation": -number}
        _run(add, **key, pull=pull, page=page, ids=ids, none=b"[]")


def _tune_postgres() -> None:
    """As format 0001 does for the tables that it made. A change of type drops the setting."""
    packed = _VALUES | {"bundles": ["members"], "sightings": ["ids", "other_ids", "items"]}
    for table, columns in packed.items() if _run(_HAS_LZ4).scalar() else ():
        changes = ", ".join(f"ALTER {column} SET COMPRESSION lz4" for column in columns)
        _run(f"ALTER TABLE forebay_{table} {changes}")
    _run(
        "ALTER TABLE forebay_bundles SET (autovacuum_vacuum_scale_factor = 0.01, "
        "autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = true)"
    )
