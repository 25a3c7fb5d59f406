"""Alembic's entry point. It runs inside the transaction that `migrate` has opened."""

from alembic import context

from forebay.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
