"""Keeps which captures are pages, how each pull stands, and the ids that it has given."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")


def upgrade() -> None:
    op.create_table(
        "forebay_pages",
        sa.Column("capture_id", KEY, primary_key=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("pull", KEY),
        sa.Column("file", sa.Text()),
        sa.Column("processor", KEY),
        sa.Column("textual", sa.Boolean(), nullable=False),
    )
    op.create_index("forebay_pages_by_pull", "forebay_pages", ["pull", "capture_id"])
    op.create_table(
        "forebay_pulls",
        sa.Column("name", KEY, primary_key=True),
        sa.Column("schedule", sa.Text()),
        sa.Column("next_run_at", sa.Double()),
        sa.Column("lease", sa.Text()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("hold_until", sa.Double()),
        sa.Column("started_at", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("cursor", sa.Text()),
        _counter("pages"),
        _counter("items"),
        sa.Column("error", sa.Text()),
        sa.Column("last_run_at", sa.Double()),
        sa.Column("checkpoint", sa.Text()),
        sa.Column("full_read_at", sa.Double()),
        sa.Column("deletes_due", sa.Boolean(), nullable=False, server_default=sa.text("false")),
        _counter("deleted"),
        _counter("held_deletes"),
        _counter("confirmed_deletes"),
    )
    op.create_table(
        "forebay_pulled",
        sa.Column("pull", KEY, primary_key=True),
        sa.Column("processor", KEY, primary_key=True),
        sa.Column("id", KEY, primary_key=True),
        sa.Column("first_seen", KEY, nullable=False),
        sa.Column("last_seen", KEY, nullable=False),
        sqlite_with_rowid=False,
    )
