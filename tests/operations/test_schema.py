import re
from contextlib import closing

from sqlalchemy import inspect

import operations.maintenance.retention  # noqa: F401 (it imports every package's tables)
from forebay.database import VERSION_TABLE, Store, metadata
from forebay.pools import PoolSettings
from operations.migrations import migrate

POSTGRES = """
SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
UNION ALL
SELECT concat_ws(' ', table_name, rank() OVER (PARTITION BY table_name ORDER BY ordinal_position),
  column_name, data_type, is_nullable,
                 column_default, collation_name)
FROM information_schema.columns WHERE table_schema = 'public'
"""
SQLITE = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'index') AND sql IS NOT NULL"


def schema(store):
    """The database's own account, which has the conditions of partial indexes."""
    with store.read() as transaction:
        lines = transaction.connection.exec_driver_sql(SQLITE if store.file else POSTGRES).scalars()
        lines = [line.replace("(false)", "false") for line in lines if VERSION_TABLE not in line]
    return sorted(re.sub(r"\s+", " ", line) for line in lines)


def test_the_migrated_schema_is_the_declared_one(store_url):
    with closing(Store(store_url, PoolSettings(max_wait_ms=10_000), "test")) as store:
        migrate(store)
        migrated = schema(store)
        with store.write() as transaction:
            connection = transaction.connection
            assert set(inspect(connection).get_table_names()) == {*metadata.tables, VERSION_TABLE}
            metadata.drop_all(connection)
            metadata.create_all(connection)
        assert schema(store) == migrated
    assert any("forebay_deliveries_dead" in line and "'dead'" in line for line in migrated)


def test_every_name_has_the_prefix():
    for table in metadata.tables.values():
        assert all(one.name.startswith("forebay_") for one in (table, *table.indexes))
