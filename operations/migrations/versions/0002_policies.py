"""Records each destination's policy."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("forebay_destinations", sa.Column("policy", sa.Text()))
