"""Notes where the store lacks some of a processor's requests, which an erasure then cannot know.

Earlier formats do not say whether any were pruned, so it is taken that they were.
"""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    for table in ("forebay_processors", "forebay_erased"):
        op.add_column(
            table,
            sa.Column("has_gaps", sa.Boolean(), nullable=False, server_default=sa.text("false")),
        )
        op.execute(f"UPDATE {table} SET has_gaps = true")
