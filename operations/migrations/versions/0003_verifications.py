"""Keeps each SQL destination's last verification, and when the next is due."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "forebay_verifications",
        sa.Column("destination", KEY, nullable=False),
        sa.Column("schedule", sa.Text()),
        sa.Column("next_run_at", sa.Double()),
        sa.Column("lease_until", sa.Double()),
        sa.Column("target", KEY),
        sa.Column("finished_at", sa.Double()),
        sa.Column("counts", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("destination"),
    )
