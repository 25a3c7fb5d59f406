"""Holds deletes by their ids, and keeps what it takes to notice drift, late events and new keys."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# Earlier formats held deletes as a count. Their latest read is compared again, for the ids.
_COMPARE_AGAIN = (
    "UPDATE forebay_pulls SET deletes_due = true WHERE held_deletes > 0 AND cursor IS NULL"
)


def upgrade() -> None:
    op.execute(_COMPARE_AGAIN)
    for column in ("held_deletes", "confirmed_deletes"):
        op.execute(f"ALTER TABLE forebay_pulls DROP COLUMN {column}")
    _add_columns()
    _add_tables()
    _note_comparisons()
    behind = sa.text("behind = true")
    op.create_index(
        "forebay_marks_behind",
        "forebay_marks",
        ["processor", "destination"],
        sqlite_where=behind,
        postgresql_where=behind,
    )
    older = sa.text("older > 0")
    op.create_index(
        "forebay_sightings_older",
        "forebay_sightings",
        ["pull", "capture_id"],
        sqlite_where=older,
        postgresql_where=older,
    )


def _add_columns() -> None:
    added: dict[str, list[sa.Column[Any]]] = {
        "pages": [_flag("ordered"), _flag("overwrites")],
        "pulls": [_flag("confirming"), sa.Column("list", KEY), sa.Column("list_from", KEY)],
        "processors": [sa.Column("overwritten_at", KEY), sa.Column("not_found", sa.Text())],
        "sightings": list(map(_counter, ("added", "changed", "older", "lagging"))),
        "deliveries": [_flag("late")],
        "marks": [_flag("behind")],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(f"forebay_{table}", column)


def _add_tables() -> None:
    op.create_table(
        "forebay_backdated",
        *_primary_key("capture_id"),
        sa.Column("stored_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "forebay_listings",
        *_primary_key("pull"),
        sa.Column("pass_number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("page_number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("digests", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "forebay_comparisons",
        *_primary_key("processor", "pull"),
        sa.Column("read_from", KEY, nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("feeds", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "forebay_missing",
        *_primary_key("processor", "id"),
        sa.Column("pull", KEY, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("doubt", sa.Text()),
        sa.Column("missed_from", KEY, nullable=False),
        sa.Column("written_by", KEY, nullable=False),
    )
    op.create_index("forebay_missing_by_pull", "forebay_missing", ["pull", "id"])
    op.create_table(
        "forebay_redeliveries",
        *_primary_key("source", "event"),
        sa.Column("header", sa.Text(), nullable=False),
        sa.Column("place", KEY, nullable=False),
        sa.Column("asked_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "forebay_profiles",
        *_primary_key("processor", "event_type"),
        sa.Column("drifted", sa.Boolean(), nullable=False),
        sa.Column("mapped", sa.LargeBinary(), nullable=False),
        sa.Column("fields", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "forebay_left_rows",
        *_primary_key("target", "key"),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("record_id", KEY, nullable=False),
    )
    op.create_table(
        "forebay_row_versions",
        *_primary_key("target", "key"),
        sa.Column("ours", sa.Text(), nullable=False),
        sa.Column("theirs", sa.Text()),
    )


def _note_comparisons() -> None:
    """So that an edit of a pull's address holds its deletes, even if it comes with the upgrade."""
    connection = op.get_bind()
    read = """SELECT DISTINCT processor, name, checkpoint FROM forebay_pulls
      JOIN forebay_sightings ON pull = name WHERE checkpoint IS NOT NULL"""
    add = "INSERT INTO forebay_comparisons VALUES (:processor, :pull, '', :settings, true)"
    for processor, pull, checkpoint in connection.execute(sa.text(read)).all():
        settings = json.loads(checkpoint)["query"]
        connection.execute(
            sa.text(add), {"processor": processor, "pull": pull, "settings": settings}
        )


def _primary_key(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, KEY, primary_key=True) for name in names]


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)
