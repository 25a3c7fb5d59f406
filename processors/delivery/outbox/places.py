"""Keeps a removed destination's deliveries from going to a new one that has taken its name.

The store knows a destination by its name alone. So it notes where each sends, and when a config
lacks it. One that comes back for another place, while deliveries wait, is paused until a person
resumes it or discards those. A URL that is edited in place takes its deliveries along.
"""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import select, update

from forebay import exact_json
from forebay.database import Transaction
from processors.delivery.outbox import Outbox
from processors.destinations.base import Destination
from processors.destinations.sql import as_table
from processors.tables import destinations

_NOTED = select(*destinations.c["name", "place", "declared_by", "removed", "child_tables"])


def note_removed(
    transaction: Transaction, declared: Collection[str], others: Collection[str]
) -> None:
    """Marks those that a host has not `declared`. The caller has locked every destination.

    One of the running `others` may simply have more in its config, and stays the declarer.
    """
    absent = update(destinations).where(destinations.c.name.not_in(list(declared)))
    transaction.run(absent.where(~destinations.c.removed).values(removed=True))
    dropped = destinations.c.declared_by.is_not(None) & destinations.c.declared_by.not_in(others)
    transaction.run(absent.where(dropped).values(declared_by=None))


def note_places(transaction: Transaction, host: str, declared: Mapping[str, Destination]) -> None:
    """A host calls this before it sends to any of these."""
    rows = _NOTED.where(destinations.c.name.in_(list(declared))).order_by("name")
    for row in transaction.run(rows.with_for_update()).all():
        # Without its secrets it cannot send from this host, so its place can be judged later.
        if not (place := declared[row.name].place()):
            continue
        noted: dict[str, Any] = {"place": place, "declared_by": host, "removed": False}
        if children := _child_tables(declared[row.name]):
            noted["child_tables"] = exact_json.dumps(sorted(children | _noted_children(row)))
        if row.removed and row.declared_by != host and row.place != place:
            (outbox := Outbox.lock(transaction, row.name)).hold_inherited()
            outbox.flush()
        if noted.items() - row._asdict().items():
            transaction.update(destinations, [{"name": row.name, **noted}])


def former_child_tables(
    transaction: Transaction, declared: Mapping[str, Destination]
) -> dict[str, list[str]]:
    """By each of these that has any: the tables that it once wrote lines to, and no longer does."""
    rows = transaction.run(_NOTED.where(destinations.c.name.in_(list(declared)))).all()
    former = {row.name: _noted_children(row) - _child_tables(declared[row.name]) for row in rows}
    return {name: sorted(tables) for name, tables in former.items() if tables}


def _child_tables(destination: Destination) -> set[str]:
    return {child.table for child in table.children} if (table := as_table(destination)) else set()


def _noted_children(row: Any) -> set[str]:
    return set(exact_json.loads(row.child_tables or "[]"))
