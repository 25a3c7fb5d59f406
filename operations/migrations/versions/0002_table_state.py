"""Keeps each table's state by column and apart from destinations' names, and records policies.

Format 0001 knew only the rank of a row's newest output. Its values are taken from the deliveries
that are still stored. A row without any keeps that rank, as a layer whose values are not known.
"""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_PAGE = 500

# An event destination's keys are PROCESSOR:ID. An id could look like that too.
_IS_OF_TABLE = """(owner IS NOT NULL OR substr(key, 1, length(processor) + 1) <> processor || ':'
  OR EXISTS (SELECT 1 FROM forebay_records AS record
             WHERE record.processor = forebay_marks.processor AND record.id = forebay_marks.key))"""
_MARKS = f"""SELECT * FROM forebay_marks
WHERE destination = :name AND key > :after AND {_IS_OF_TABLE} ORDER BY key LIMIT {_PAGE}"""
_WRITES = """SELECT key, version, capture_id, position, part, processor, record_id, action,
  replaced, payload FROM forebay_deliveries
WHERE destination = :name AND key >= :first AND key <= :last AND state <> 'superseded'
ORDER BY key DESC, seq DESC"""
_ADD_LAYER = """INSERT INTO forebay_layers VALUES (:target, :key, :slot, :version, :capture_id,
  :position, :part, :kind, :processor, :owner, :destination, 0, :data)"""
_OUTPUTS = "forebay_entries WHERE outcome IN ('routed', 'kept')"
_MIXED = f"""SELECT processor, record_id FROM {_OUTPUTS}
GROUP BY processor, record_id HAVING count(version) BETWEEN 1 AND count(*) - 1"""
_OF_RECORD = f"""SELECT version, capture_id, position, part FROM {_OUTPUTS}
AND processor = :processor AND record_id = :id"""
_AT = (
    "processor = :processor AND capture_id = :capture_id AND position = :position AND part = :part"
)


def upgrade() -> None:
    _change_tables()
    _add_subscriptions_and_rechecks()
    _rank_outputs_without_a_version()
    _describe_records()
    op.create_index(
        "forebay_deliveries_by_key", "forebay_deliveries", ["destination", "key", "seq"]
    )
    tables = _run(f"SELECT DISTINCT destination FROM forebay_marks WHERE {_IS_OF_TABLE}")
    for number, name in enumerate(tables.scalars().all()):
        _make_target(name, str(number))
    op.drop_index("forebay_deliveries_by_key")
    _run(f"DELETE FROM forebay_marks WHERE {_IS_OF_TABLE}")
    op.drop_index("forebay_marks_by_owner")
    op.drop_column("forebay_marks", "owner")
    op.drop_column("forebay_marks", "deleted")


def _run(sql: str, **parameters: Any) -> sa.CursorResult[*tuple[Any, ...]]:
    return op.get_bind().execute(sa.text(sql), parameters)


def _add_subscriptions_and_rechecks() -> None:
    op.create_table(
        "forebay_subscriptions",
        sa.Column("source", KEY, nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("missed_from", KEY),
        sa.PrimaryKeyConstraint("source", "processor"),
    )
    _run("""INSERT INTO forebay_subscriptions (source, processor)
SELECT source, processor FROM forebay_registrations UNION
SELECT source, processor FROM forebay_jobs JOIN forebay_captures ON id = capture_id""")
    op.create_table(
        "forebay_rechecked",
        sa.Column("capture_id", KEY, nullable=False),
        sa.PrimaryKeyConstraint("capture_id"),
        sqlite_with_rowid=False,
    )


def _change_tables() -> None:
    def counter(name: str) -> sa.Column[int]:
        return sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)

    def flag(name: str) -> sa.Column[bool]:
        return sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)

    def text(name: str) -> sa.Column[str]:
        return sa.Column(name, sa.Text())

    added: dict[str, list[sa.Column[Any]]] = {
        "processors": [counter("ties"), text("error"), sa.Column("hold_until", sa.Double())],
        "entries": [sa.Column("original", KEY)],
        "records": [flag("deleted"), text("event_type"), text("layers")],
        "destinations": [
            text("policy"),
            sa.Column("target", KEY),
            counter("ties"),
            text("layout"),
            flag("unavailable"),
        ],
        "deliveries": [text("scope"), flag("rebuilt"), text("layout")],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(f"forebay_{table}", column)
    _partial_index("forebay_deliveries_rebuilt", "forebay_deliveries", ["id"], "rebuilt = true")
    op.create_table(
        "forebay_clock",
        sa.Column("id", KEY, nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "forebay_targets",
        sa.Column("id", KEY, nullable=False),
        text("relation"),
        text("database"),
        text("server"),
        text("folding"),
        text("rekeyed_to"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "forebay_targets_by_address",
        "forebay_targets",
        ["relation", "database", "server"],
        unique=True,
    )
    op.create_table(
        "forebay_layers",
        sa.Column("target", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("slot", sa.Integer(), autoincrement=False, nullable=False),
        text("version"),
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("owner", KEY),
        sa.Column("destination", KEY, nullable=False),
        sa.Column("added_at", sa.Double(), nullable=False),
        text("data"),
        sa.PrimaryKeyConstraint("target", "key", "slot"),
    )
    _partial_index("forebay_layers_by_owner", "forebay_layers", ["target", "owner"], "owner <> ''")
    if op.get_bind().dialect.name == "postgresql" and _run(_HAS_LZ4).scalar():
        op.execute("ALTER TABLE forebay_layers ALTER data SET COMPRESSION lz4")
        op.execute("ALTER TABLE forebay_records ALTER layers SET COMPRESSION lz4")


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(
        name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where)
    )


def _rank_outputs_without_a_version() -> None:
    for processor, id in _run(_MIXED).all():
        outputs = [row._asdict() for row in _run(_OF_RECORD, processor=processor, id=id)]
        for output in _follow_versions(outputs):
            for table, where in (
                ("entries", "record_id = :id"),
                ("records", "id = :id"),
                ("deliveries", "record_id = :id"),
            ):
                change = f"UPDATE forebay_{table} SET version = :version WHERE {where} AND {_AT}"
                _run(change, processor=processor, id=id, **output)


def _follow_versions(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Puts each output without a version just above those that came before it. Returns those."""
    highest, moved = None, []
    for output in sorted(
        outputs, key=lambda one: (one["capture_id"], one["position"], one["part"])
    ):
        if output["version"] is not None:
            version = Decimal(output["version"].rstrip("!+"))
            highest = version if highest is None else max(highest, version)
        elif highest is not None:
            output["version"] = f"{highest}+"
            moved.append(output)
    return moved


def _describe_records() -> None:
    # A delete and an erasure looked alike. Both stay as erasures, which never delete a row.
    _run(
        "UPDATE forebay_records SET version = version || '!' "
        "WHERE data IS NULL AND version NOT LIKE '%+'"
    )
    same = " AND ".join(
        f"entry.{name} = forebay_records.{name}"
        for name in ("capture_id", "processor", "position", "part")
    )
    _run(
        "UPDATE forebay_records SET event_type = entry.event_type FROM forebay_entries AS entry "
        f"WHERE {same} AND entry.event_type IS NOT NULL"
    )


def _make_target(name: str, target: str) -> None:
    """Its address is filled in by the first worker that has the destination in its config."""
    _run("INSERT INTO forebay_targets (id) VALUES (:target)", target=target)
    _run(
        "UPDATE forebay_destinations SET policy = 'state', target = :target WHERE name = :name",
        target=target,
        name=name,
    )
    unsent = (
        "UPDATE forebay_deliveries SET {} WHERE destination = :name AND state = 'waiting' AND {}"
    )
    _run(unsent.format("scope = 'row'", "replaced AND action = 'delete'"), name=name)  # retractions
    _run(unsent.format("due_at = 0", "due_at IS NULL"), name=name)  # left by a change of type
    after = ""
    while marks := _run(_MARKS, name=name, after=after).all():
        writes = dict(_live_writes(name, marks[0].key, after := marks[-1].key))
        layers = [
            layer | {"target": target, "key": mark.key, "slot": slot, "destination": name}
            for mark in marks
            if mark.capture_id  # else its row was retracted
            for slot, layer in enumerate(_layers(mark, writes.get(mark.key, [])))
        ]
        if layers:
            op.get_bind().execute(sa.text(_ADD_LAYER), layers)


def _live_writes(name: str, first: str, last: str) -> Iterator[tuple[str, list[Any]]]:
    """For each key, newest first back to a delete, the deliveries that still give it a column."""
    query = sa.text(_WRITES).execution_options(stream_results=True)
    rows = op.get_bind().execute(query, {"name": name, "first": first, "last": last})
    for key, writes in groupby(rows, lambda row: row.key):
        live = []
        taken: set[tuple[str, str]] = set()
        for write in writes:
            if write.action == "delete":
                live += [] if write.replaced else [write]
                break
            if write.payload and not write.replaced:
                fields = {(write.processor, field) for field in json.loads(write.payload)}
                live += [] if fields <= taken else [write]
                taken |= fields
        yield key, live


def _layers(mark: Any, writes: Sequence[Any]) -> list[dict[str, Any]]:
    def layer(row: Any, kind: str, owner: str | None, data: str | None) -> dict[str, Any]:
        own_delete = kind == "delete" and row.version and not row.version.endswith("+")
        return {
            "version": f"{row.version}!" if own_delete else row.version,
            "capture_id": row.capture_id,
            "position": row.position,
            "part": row.part,
            "kind": kind,
            "processor": row.processor,
            "owner": None if owner == mark.key else owner,
            "data": data,
        }

    layers = [
        layer(row, row.action, row.record_id, row.payload if row.action == "upsert" else None)
        for row in writes
    ]
    if not any(
        (row.capture_id, row.position) == (mark.capture_id, mark.position) for row in writes
    ):
        layers.insert(0, layer(mark, "delete" if mark.deleted else "erased", mark.owner, None))
    _follow_versions(layers)
    return layers


_HAS_LZ4 = "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
