"""Seals a store that has been copied, so that nothing is acknowledged or sent from it again.

Triggers refuse the writes, so it holds for processes that are running, on any host. Receivers turn
to their spools, which drain into the new store.
"""

from sqlalchemy import text

from capture.tables import captures
from forebay.database import Store, Transaction, metadata
from operations.tables import actions, figures, heartbeats, tokens, turns, verifications

SEALED = (
    "This store is sealed by `forebay store copy`. If that printed Copied, set store.url to the "
    "copy and restart. If not, the copy is empty: run it again, or `forebay store unseal`."
)
# So that it can be looked at, and a token can be revoked.
_STILL_WRITTEN = (heartbeats, figures, turns, verifications, tokens, actions)
_WRITES = ("insert", "update", "delete")


def seal(store: Store) -> None:
    if store.file:
        action = f"BEGIN SELECT RAISE(ABORT, '{SEALED}'); END"
    else:
        action = "EXECUTE FUNCTION forebay_sealed()"
        _run(
            store,
            "CREATE OR REPLACE FUNCTION forebay_sealed() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION '{SEALED}'; END $$",
        )
    # A table at a time: holding one's lock while waiting for another's could deadlock.
    for table in _tables():
        triggers = [
            f"CREATE TRIGGER {table}_sealed_{write} AFTER {write} ON {table} FOR EACH ROW {action}"
            for write in _WRITES
        ]
        _run(store, *_drops(store, table), *triggers)


def unseal(store: Store) -> None:
    for table in reversed(_tables()):
        _run(store, *_drops(store, table))


def is_sealed(transaction: Transaction) -> bool:
    trigger = f"{captures.name}_sealed_insert"
    query = "SELECT 1 FROM sqlite_master WHERE name = :name"
    if transaction.connection.dialect.name == "postgresql":
        query = "SELECT 1 FROM pg_trigger WHERE tgname = :name AND pg_table_is_visible(tgrelid)"
    return transaction.run(text(query), name=trigger).first() is not None


def _tables() -> list[str]:
    """Captures are sealed first and unsealed last, so they tell of a seal that was cut short."""
    names = [name for name, table in metadata.tables.items() if table not in _STILL_WRITTEN]
    return sorted(names, key=lambda name: name != captures.name)


def _drops(store: Store, table: str) -> list[str]:
    on = "" if store.file else f" ON {table}"
    return [f"DROP TRIGGER IF EXISTS {table}_sealed_{write}{on}" for write in _WRITES]


def _run(store: Store, *statements: str) -> None:
    with store.write() as transaction:
        for statement in statements:
            transaction.run(text(statement))
