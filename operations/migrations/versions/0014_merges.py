"""Adds merges, the time up to which an erased id's events are unwanted, and lists' ends.

It also has PostgreSQL keep a value in its row if that fits in a page. Most compressed events are
just over the 2 KB from which it would move them to a TOAST table, which takes more room.
"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "forebay_merges",
        sa.Column("processor", KEY, primary_key=True),
        sa.Column("id", KEY, primary_key=True),
        sa.Column("survivor", KEY, nullable=False),
    )
    op.create_index("forebay_merges_by_survivor", "forebay_merges", ["survivor"])
    op.add_column("forebay_erased", sa.Column("received_before", sa.Double()))
    op.add_column("forebay_comparisons", sa.Column("ends", sa.Text()))
    if op.get_bind().dialect.name == "postgresql":
        for table in ("captures", "records", "profiles"):
            op.execute(f"ALTER TABLE forebay_{table} SET (toast_tuple_target = 8160)")
