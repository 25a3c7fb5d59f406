"""Keeps idempotency keys, why a destination is paused, how far a restore reached, and renames."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("forebay_deliveries", sa.Column("idempotency_key", sa.Text()))
    op.add_column("forebay_destinations", sa.Column("pause_reason", sa.Text()))
    op.add_column("forebay_destinations", sa.Column("restored_to", KEY))
    op.create_table(
        "forebay_renames",
        sa.Column("kind", KEY, nullable=False),
        sa.Column("old_name", KEY, nullable=False),
        sa.Column("new_name", KEY, nullable=False),
        sa.Column("renamed_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "old_name"),
    )
