"""Notes where the store lacks some of a processor's requests, which an erasure then cannot know.

Earlier formats do not say whether any were pruned, so it is taken that they were.
Also notes the rules by which each processor has given ids to the records that it forgot, the
fields that each pull has listed, the child tables that each destination has had, and what an
erasure needs to take one item out of a page.
"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.text("false"))


def upgrade() -> None:
    for table in ("forebay_processors", "forebay_erased"):
        op.add_column(table, _flag("has_gaps"))
        op.execute(f"UPDATE {table} SET has_gaps = true")
    op.add_column("forebay_processors", sa.Column("restored_at", sa.Double()))
    op.add_column("forebay_processors", sa.Column("listed_fields", sa.Text()))
    op.add_column("forebay_jobs", sa.Column("readings", sa.Text()))
    op.add_column("forebay_jobs", sa.Column("spared", sa.Text()))
    op.add_column("forebay_destinations", sa.Column("child_tables", sa.Text()))
    op.add_column("forebay_erased", _flag("after_restore"))
    op.create_table(
        "forebay_id_rules",
        sa.Column("processor", KEY, primary_key=True),
        sa.Column("rule", KEY, primary_key=True),
        sa.Column("transform", KEY, primary_key=True),
        sa.Column("forgot", sa.Boolean(), primary_key=True),
        sa.Column("source", KEY, nullable=False),
        _flag("has_id"),
        sa.Column("pulls", sa.Text(), nullable=False),
        sa.Column("keeps_ids", sa.Boolean()),
        _flag("carried_over"),
    )
